#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

namespace tw {

/// Memory of a CUDA device that is shared by address with other libraries in the process. A copy
/// starts after the work on CUDA's default stream, and has ended when its call returns.
class CudaMemory {
 public:
  virtual ~CudaMemory() = default;

  [[nodiscard]] virtual uint64_t address() const = 0;
  virtual void read(std::span<std::byte> to) = 0;
  virtual void write(std::span<const std::byte> from) = 0;
  /// Waits for every stream of the device, whichever library made it.
  virtual void wait_for_device() = 0;
};

/// The memory at `borrowed`, which its owner keeps alive, or new memory if that is 0. Throws
/// UserError.
[[nodiscard]] std::unique_ptr<CudaMemory> cuda_memory(int device_index, int64_t bytes,
                                                      uint64_t borrowed);

}  // namespace tw
