#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "base/function_ref.h"

namespace tw {

// What the runtime needs of a GPU, whoever made it. Every call checks the driver's status, and
// throws UserError with the device, the call and the driver's own word for what went wrong.
// A Device and its kernels may be used from many threads, a queue from one at a time. Whatever a
// Device makes keeps the device open.

/// Freeing memory may help.
class OutOfDeviceMemory : public UserError {
 public:
  using UserError::UserError;
};

/// The driver will not take compiled kernels. Compiling them again may help.
class RejectedKernels : public UserError {
 public:
  using UserError::UserError;
};

/// What the status of a failed call means, whichever driver gave it.
enum class DeviceFailure : uint8_t { OutOfMemory, Lost, WrongArchitecture, BadBinary, Other };

/// `device` is as in `cuda:0`, and `failure` names the call and its status.
[[noreturn]] void throw_device_failure(DeviceFailure kind, const std::string& device,
                                       const std::string& failure);

struct DeviceInfo {
  std::string api;  ///< `cuda`, `musa` or `opencl`.
  int index = 0;    ///< Among the devices of that API.
  std::string name;
  std::string architecture;  ///< As in `sm_90`, `mp_21` or, for OpenCL, `cl_1_2`.
  int compute_units = 1;
  int warp_size = 1;
  int max_block_threads = 1;
  int64_t shared_bytes = 0;  ///< The shared memory that one block may declare.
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
  /// Requires `Device::has_addresses`.
  [[nodiscard]] virtual uint64_t address() const { TW_UNREACHABLE("a buffer has no address"); }
};

/// An entry point, with the code that it was loaded from.
class DeviceKernel {
 public:
  virtual ~DeviceKernel() = default;
  /// How many blocks of this shape the whole device holds at once.
  [[nodiscard]] virtual int resident_blocks(int threads) const = 0;
  /// What a driver that has a compiler of its own made of the source. It may be empty.
  [[nodiscard]] virtual std::string binary() const { return ""; }
};

/// Runs of bytes in a buffer, at equal distances.
struct BufferRows {
  const DeviceBuffer* buffer = nullptr;
  int64_t offset = 0;
  int64_t pitch = 0;
};

/// A kernel takes the buffers, and then the scalar.
struct KernelLaunch {
  const DeviceKernel* kernel = nullptr;
  int64_t blocks = 1;
  int threads = 1;
  std::array<const DeviceBuffer*, 3> buffers{};
  int64_t scalar = 0;
};

/// A stream. Commands run in order, and later than the call that adds them: all that they name must
/// stay alive, and host memory untouched, until `finish` returns. Destroying a queue waits for it.
/// While the thread has a CallerStream, every queue stands for that stream.
class DeviceQueue {
 public:
  virtual ~DeviceQueue() = default;

  virtual void upload(const DeviceBuffer& to, int64_t offset, std::span<const std::byte> from) = 0;
  virtual void download(std::span<std::byte> to, const DeviceBuffer& from, int64_t offset) = 0;
  /// Copies `count` runs of `width` bytes from one buffer to another.
  virtual void copy(BufferRows to, BufferRows from, int64_t width, int64_t count) = 0;
  virtual void zero(const DeviceBuffer& to, int64_t offset, int64_t bytes) = 0;
  virtual void launch(const KernelLaunch& launch) = 0;
  /// Has another library of the vendor add commands. It is given the driver's stream, and the
  /// device's context is current. Requires `Device::has_addresses`.
  virtual void call_library(FunctionRef<void(void* stream)> /*add_commands*/) {
    TW_UNREACHABLE("no library can use this queue");
  }
  virtual void finish() = 0;

  /// Waits for the queue, runs what `add_launches` adds, and returns the device's own nanoseconds.
  [[nodiscard]] virtual int64_t time(FunctionRef<void()> add_launches) = 0;

  /// Records what `add_commands` adds to this queue, and runs none of it. Copies must be of pinned
  /// memory. Returns a function that submits them all as one graph, or null if the device cannot.
  /// It must not be called once the queue is gone.
  [[nodiscard]] virtual std::function<void()> record(FunctionRef<void()> /*add_commands*/) {
    return nullptr;
  }
};

class Device {
 public:
  virtual ~Device() = default;

  [[nodiscard]] virtual const DeviceInfo& info() const = 0;

  /// `code` comes from `compile_for_gpu`, and `name` is its entry point. Every launch of it gets
  /// `dynamic_shared_bytes`, which must be 0 with OpenCL.
  [[nodiscard]] virtual std::unique_ptr<DeviceKernel> load(const std::string& code,
                                                           const char* name,
                                                           int64_t dynamic_shared_bytes) = 0;

  /// For a driver that compiles source itself: all that its binaries depend on. Otherwise empty.
  [[nodiscard]] virtual std::string own_compiler() const { return ""; }
  /// As `load`, but for such a driver `binary` comes from `DeviceKernel::binary`.
  [[nodiscard]] virtual std::unique_ptr<DeviceKernel> load_binary(const std::string& binary,
                                                                  const char* name,
                                                                  int64_t dynamic_shared_bytes) {
    return load(binary, name, dynamic_shared_bytes);
  }

  /// Uninitialised, and aligned for any vector.
  [[nodiscard]] virtual std::unique_ptr<DeviceBuffer> allocate(int64_t bytes) = 0;
  /// Host memory that the device copies to and from without the host's help.
  [[nodiscard]] virtual std::shared_ptr<std::byte> allocate_pinned(int64_t bytes) = 0;
  [[nodiscard]] virtual std::unique_ptr<DeviceQueue> make_queue() = 0;

  /// Whether all buffers lie in one address space, so that a kernel reaches any from any other.
  [[nodiscard]] virtual bool has_addresses() const { return false; }
  /// Memory that something else keeps alive. Requires `has_addresses`.
  [[nodiscard]] virtual std::unique_ptr<DeviceBuffer> buffer_at(uint64_t /*address*/) {
    TW_UNREACHABLE("a buffer has no address");
  }

  // For sharing memory and streams with other libraries, which only CUDA does.

  /// Throws UserError unless the address is one of this device.
  virtual void check_address(uint64_t /*address*/) {}
  /// Throws UserError if the stream is being captured into a graph.
  virtual void check_stream(int64_t /*stream*/) {}
  /// Waits for every stream, whichever library made it.
  virtual void synchronize() {}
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

/// The compiler that `compile_for_gpu` would use, with its version. Throws UserError.
[[nodiscard]] std::string gpu_compiler(std::string_view target);
/// What it tells that compiler, besides the architecture.
[[nodiscard]] std::vector<std::string> gpu_compiler_options(std::string_view target);

/// Compiles for a target such as `cuda:sm_90`, and needs no device. OpenCL's driver is its
/// compiler, so its source stays source. Throws UserError.
[[nodiscard]] CompiledSource compile_for_gpu(std::string_view target, const std::string& source);

}  // namespace tw
