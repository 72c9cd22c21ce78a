#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "backends/gpu/drivers/device.h"
#include "runtime/device_tensor.h"

namespace tw {

/// The device tensors of one GPU, for all the models on it. The driver takes long to allocate and
/// free, so the buffers of dropped tensors are kept for later ones.
class GpuMemory final : public DeviceMemory, public std::enable_shared_from_this<GpuMemory> {
 public:
  /// Callers that give the same device share it.
  [[nodiscard]] static std::shared_ptr<GpuMemory> of(const std::shared_ptr<Device>& device);
  explicit GpuMemory(std::shared_ptr<Device> device) : device_(std::move(device)) {}
  ~GpuMemory() override;

  /// As `Device::allocate`, but if there is no room it first frees the buffers that are kept.
  [[nodiscard]] std::unique_ptr<DeviceBuffer> allocate_buffer(int64_t bytes);
  /// Of a device tensor.
  [[nodiscard]] static const DeviceBuffer& buffer_of(const Tensor& tensor);

  [[nodiscard]] std::shared_ptr<DeviceBlock> allocate(int64_t bytes) override;
  void upload(DeviceBlock& to, std::span<const std::byte> from) override;
  void download(std::span<std::byte> to, const DeviceBlock& from) override;
  void copy(std::span<const BlockCopy> copies) override;

  [[nodiscard]] std::pair<int, int> dlpack_device() const override;
  void check_stream(int64_t stream) override { device_->check_stream(stream); }
  [[nodiscard]] std::shared_ptr<DeviceBlock> borrow(uint64_t address, int64_t bytes) override;
  [[nodiscard]] uint64_t share(DeviceBlock& block, int64_t stream) override;

 private:
  struct Storage {
    std::unique_ptr<DeviceBuffer> buffer;
    /// Where another library may still have work that uses it: 0 for nowhere, and -1 for anywhere.
    int64_t shared_on = 0;
  };
  class Block;

  [[nodiscard]] static const Storage& storage_of(const DeviceBlock& block);
  [[nodiscard]] Storage take_kept(int64_t capacity);
  void free_kept();
  /// Has `add_commands` use a queue, and waits for it.
  void run(FunctionRef<void(DeviceQueue&)> add_commands);

  const std::shared_ptr<Device> device_;
  std::mutex mutex_;                              ///< Guards all that follows, and `shared_on`.
  std::map<int64_t, std::vector<Storage>> kept_;  ///< By capacity, latest last.
  int64_t kept_bytes_ = 0;
  int64_t used_bytes_ = 0;
  std::vector<std::unique_ptr<DeviceQueue>> idle_queues_;
};

}  // namespace tw
