#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/function_ref.h"

namespace tw {

// What the runtime needs of a GPU, whoever made it. Every call checks the driver's status, and
// throws UserError with the device, the call and the driver's own word for what went wrong.
// A Device and its modules may be used from many threads, a queue from one at a time. Whatever a
// Device makes keeps the device open.

struct DeviceInfo {
  std::string api;  ///< `cuda`, `musa` or `opencl`.
  int index = 0;    ///< Among the devices of that API.
  std::string name;
  std::string architecture;  ///< As in `sm_90`, `mp_21` or, for OpenCL, `cl_1_2`.
  int compute_units = 1;
  int warp_size = 1;
  int max_block_threads = 1;
  int64_t shared_bytes = 0;  ///< That one block may declare.
  int64_t memory_bytes = 0;
  bool has_doubles = true;
  /// Whether a block that has started keeps running while another waits for it.
  bool blocks_may_wait = false;

  /// As `--device` takes it: `cuda:0`.
  [[nodiscard]] std::string id() const;
  /// As `--target` takes it: `cuda:sm_90`.
  [[nodiscard]] std::string target() const;
};

/// Memory on the device.
class DeviceBuffer {
 public:
  virtual ~DeviceBuffer() = default;
};

/// A kernel of a module, which owns it.
class DeviceKernel {
 public:
  virtual ~DeviceKernel() = default;
  /// How many blocks of this shape the whole device holds at once.
  [[nodiscard]] virtual int resident_blocks(int threads) const = 0;
};

class DeviceModule {
 public:
  virtual ~DeviceModule() = default;
  [[nodiscard]] virtual const DeviceKernel& kernel(const std::string& name) = 0;
};

/// A kernel takes the buffers, and then the scalar.
struct KernelLaunch {
  const DeviceKernel* kernel = nullptr;
  int64_t blocks = 1;
  int threads = 1;
  std::array<const DeviceBuffer*, 3> buffers{};
  int64_t scalar = 0;
};

/// Commands that were recorded once, to be submitted together.
class CommandGraph {
 public:
  virtual ~CommandGraph() = default;
};

/// Commands run in order, and later than the call that adds them: all that they name must stay
/// alive, and host memory untouched, until `finish` returns. Destroying a queue waits for it.
class DeviceQueue {
 public:
  virtual ~DeviceQueue() = default;

  virtual void upload(const DeviceBuffer& to, int64_t offset, std::span<const std::byte> from) = 0;
  virtual void download(std::span<std::byte> to, const DeviceBuffer& from, int64_t offset) = 0;
  virtual void launch(const KernelLaunch& launch) = 0;
  virtual void finish() = 0;

  /// Waits for the queue, launches, waits again, and returns the device's own nanoseconds.
  [[nodiscard]] virtual int64_t time(const KernelLaunch& launch) = 0;

  /// Records what `add_commands` adds to this queue, and runs none of it. Copies must be of pinned
  /// memory. Returns null if the device cannot record these commands.
  [[nodiscard]] virtual std::unique_ptr<CommandGraph> record(FunctionRef<void()> add_commands) = 0;
  virtual void replay(const CommandGraph& recording) = 0;
};

class Device {
 public:
  virtual ~Device() = default;

  [[nodiscard]] virtual const DeviceInfo& info() const = 0;

  /// `code` comes from `compile_for_gpu`.
  [[nodiscard]] virtual std::unique_ptr<DeviceModule> load(const std::string& code) = 0;

  /// Uninitialised, and aligned for any vector.
  [[nodiscard]] virtual std::unique_ptr<DeviceBuffer> allocate(int64_t bytes) = 0;
  /// Host memory that the device copies to and from without the host's help.
  [[nodiscard]] virtual std::shared_ptr<std::byte> allocate_pinned(int64_t bytes) = 0;
  [[nodiscard]] virtual std::unique_ptr<DeviceQueue> make_queue() = 0;
};

/// Whether `name` starts with one of the APIs, as `cuda` and `opencl:1` do.
[[nodiscard]] bool names_gpu(std::string_view name);

/// Opens `API[:INDEX]`. Callers that name the same device share it.
[[nodiscard]] std::shared_ptr<Device> open_device(std::string_view name);

/// Throws UserError, with both names, unless code for `target` runs on this device.
void require_target(const DeviceInfo& device, std::string_view target);

struct CompiledSource {
  std::string code;
  std::string log;  ///< For CUDA: the registers and spills of each kernel.
};

/// Compiles for a target such as `cuda:sm_90`, and needs no device. OpenCL's binaries are good for
/// one version of one driver, so its source stays source. Throws UserError.
[[nodiscard]] CompiledSource compile_for_gpu(std::string_view target, const std::string& source);

/// What one API offers on this machine.
struct ApiStatus {
  std::string api;
  std::vector<DeviceInfo> devices;
  /// If there are no devices, or kernels cannot be compiled for them: why, and what to do.
  std::string problem;
  std::string fix;
};

[[nodiscard]] std::vector<ApiStatus> survey_devices();

}  // namespace tw
