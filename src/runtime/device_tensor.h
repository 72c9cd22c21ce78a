#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "base/tensor.h"

namespace tw {

// A device tensor is a Tensor whose elements lie in a device's own memory. Its `data()` is a handle
// to a DeviceBlock, and no address: reading through it faults. So it passes unchanged through all
// that only looks at types and shapes, or makes a view of the whole. Strings are never on a device.

class DeviceMemory;

/// The elements of one device tensor.
class DeviceBlock {
 public:
  explicit DeviceBlock(std::shared_ptr<DeviceMemory> owner) : memory(std::move(owner)) {}
  virtual ~DeviceBlock() = default;

  const std::shared_ptr<DeviceMemory> memory;
  std::mutex mutex;                 ///< Guards `host_copy`.
  std::optional<Tensor> host_copy;  ///< See `host_view`.
};

/// Runs of bytes at equal distances.
struct StridedBytes {
  int64_t offset = 0;
  int64_t pitch = 0;
};

/// Copies `count` runs of `width` bytes within a device.
struct BlockCopy {
  const DeviceBlock* from = nullptr;  ///< Null: writes zeros.
  StridedBytes source;
  DeviceBlock* to = nullptr;
  StridedBytes target;
  int64_t width = 0;
  int64_t count = 1;
};

/// A device's memory for tensors. Safe to call from many threads. Every call has finished its work
/// when it returns, and may throw UserError.
class DeviceMemory {
 public:
  virtual ~DeviceMemory() = default;

  /// Uninitialised. The memory of dropped blocks is used again.
  [[nodiscard]] virtual std::shared_ptr<DeviceBlock> allocate(int64_t bytes) = 0;
  virtual void upload(DeviceBlock& to, std::span<const std::byte> from) = 0;
  virtual void download(std::span<std::byte> to, const DeviceBlock& from) = 0;
  virtual void copy(std::span<const BlockCopy> copies) = 0;

  // These require the memory to come from `Backend::shared_memory`. Streams are numbered as in
  // DLPack's Python protocol.

  /// DLPack's numbers for the device: its type, and its ordinal.
  [[nodiscard]] virtual std::pair<int, int> dlpack_device() const = 0;
  /// Throws UserError unless a request can run on this stream now.
  virtual void check_stream(int64_t stream) = 0;
  /// Another library's memory, which the caller keeps alive, and which is never written.
  [[nodiscard]] virtual std::shared_ptr<DeviceBlock> borrow(uint64_t address, int64_t bytes) = 0;
  /// The address, for a library that will use it on `stream`. The block's memory is not used again
  /// before what that library has put there has run.
  [[nodiscard]] virtual uint64_t share(DeviceBlock& block, int64_t stream) = 0;
};

/// While it is alive, this thread's work on a device goes to the caller's stream, and its requests
/// leave their results on the device where they can.
class CallerStream {
 public:
  explicit CallerStream(int64_t stream);
  CallerStream(const CallerStream&) = delete;
  CallerStream& operator=(const CallerStream&) = delete;
  ~CallerStream();

  /// 0 if there is none.
  [[nodiscard]] static int64_t current();

 private:
  int64_t enclosing_;
};

/// Set in a handle. No address has it, on x86-64 or on AArch64, which ignores only higher bits.
inline constexpr uintptr_t kDeviceHandleBit = uintptr_t{1} << 55;

[[nodiscard]] inline bool is_on_device(const Tensor& tensor) {
  return (reinterpret_cast<uintptr_t>(tensor.data()) & kDeviceHandleBit) != 0;
}

/// Requires a device tensor that is no placeholder.
[[nodiscard]] DeviceBlock& block_of(const Tensor& tensor);
[[nodiscard]] Tensor device_tensor(DType dtype, Dims dims, std::shared_ptr<DeviceBlock> block);
/// Among the outputs that a program is given, it asks for that result to stay on the device.
[[nodiscard]] Tensor device_placeholder();

/// Uninitialised, and where `other` is.
[[nodiscard]] Tensor tensor_beside(const Tensor& other, Dims dims);
/// A copy, where `tensor` is.
[[nodiscard]] Tensor clone_beside(const Tensor& tensor);

// Each of these gives the tensor itself if it is there already.

[[nodiscard]] Tensor to_host(const Tensor& tensor);
/// Only for reading. However often it is asked for, the elements are downloaded once.
[[nodiscard]] Tensor host_view(const Tensor& tensor);
/// Leaves strings where they are.
[[nodiscard]] Tensor to_device(const Tensor& tensor, DeviceMemory& memory);

/// Copies between tensors that are both on the host, or both on one device. The latter wait for
/// `finish`, so that the host waits for the device only once. The tensors must last until then.
class TensorCopies {
 public:
  void copy(const Tensor& from, StridedBytes source, Tensor& to, StridedBytes target, int64_t width,
            int64_t count = 1);
  void zero(Tensor& to, StridedBytes target, int64_t width, int64_t count = 1);
  void finish();

 private:
  std::vector<BlockCopy> waiting_;
};

}  // namespace tw
