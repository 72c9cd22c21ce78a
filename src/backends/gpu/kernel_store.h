#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "backends/gpu/drivers/device.h"
#include "backends/gpu/gpu_code.h"

namespace tw {

/// The machine code of one entry point.
struct KernelBinary {
  std::string source_digest;
  std::string compiler;  ///< With its version.
  std::string code;
  std::string log;  ///< The compiler's.
};

/// The entry points of one program, compiled and loaded when they are first needed. Machine code
/// comes from the program's .twm file, or else from the compile cache, or else from the vendor's
/// compiler. Code that the driver rejects is compiled again. Safe to call from many threads.
class KernelStore {
 public:
  struct Loaded {
    std::unique_ptr<DeviceKernel> kernel;
    int resident_blocks = 0;
  };

  explicit KernelStore(std::string target) : target_(std::move(target)) {}

  // These must come before any other call.
  void use_cache() { uses_cache_ = true; }
  void add_saved(std::vector<KernelBinary> binaries);

  /// `entry` must outlive the store. Throws UserError.
  [[nodiscard]] const Loaded& load(Device& device, const GpuEntry& entry);

  /// Nothing for OpenCL without a `device`, since its driver is the compiler. Throws UserError.
  [[nodiscard]] std::optional<KernelBinary> binary(Device* device, const GpuEntry& entry);

 private:
  [[nodiscard]] bool driver_compiles() const { return target_.starts_with("opencl:"); }
  [[nodiscard]] const std::string& compiler(Device* device);
  [[nodiscard]] std::string cache_key(const std::string& digest, const std::string& compiler) const;
  [[nodiscard]] std::optional<KernelBinary> read_cache(Device* device, const std::string& digest);
  const KernelBinary& keep(KernelBinary binary);
  const KernelBinary& compile(const GpuEntry& entry, const std::string& digest);
  [[nodiscard]] std::unique_ptr<DeviceKernel> make_kernel(Device& device, const GpuEntry& entry,
                                                          const std::string& digest);

  const std::string target_;
  bool uses_cache_ = false;
  std::recursive_mutex mutex_;  ///< Guards all that follows.
  std::optional<std::string> compiler_;
  std::map<std::string, KernelBinary> binaries_;  ///< By the digest of their source.
  std::map<std::string, Loaded> loaded_;          ///< The same.
  std::map<const GpuEntry*, const Loaded*> by_entry_;
};

}  // namespace tw
