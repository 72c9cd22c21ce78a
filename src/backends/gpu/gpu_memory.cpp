#include "backends/gpu/gpu_memory.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace tw {
namespace {

constexpr int64_t kAnyStream = -1;

/// Eight capacities to each power of two (a guess), so that similar sizes reuse each other's
/// buffers.
int64_t capacity_for(int64_t bytes) {
  constexpr int64_t kSmallestStep = 512;
  const int64_t step =
      std::max(static_cast<int64_t>(std::bit_floor<uint64_t>(bytes) / 8), kSmallestStep);
  return std::max((bytes + step - 1) / step * step, step);
}

/// Whether what this thread adds to a queue now runs after all that is on `stream`.
bool follows_stream(int64_t stream) { return stream == 0 || stream == CallerStream::current(); }

}  // namespace

class GpuMemory::Block final : public DeviceBlock {
 public:
  /// Borrowed memory has no capacity.
  Block(GpuMemory& owner, Storage held, int64_t capacity)
      : DeviceBlock(owner.shared_from_this()),
        storage(std::move(held)),
        owner_(owner),
        capacity_(capacity) {
    const std::scoped_lock lock(owner_.mutex_);
    owner_.used_bytes_ += capacity_;
  }
  ~Block() override {
    if (capacity_ == 0) return;
    const std::scoped_lock lock(owner_.mutex_);
    owner_.used_bytes_ -= capacity_;
    owner_.kept_bytes_ += capacity_;
    owner_.kept_[capacity_].push_back(std::move(storage));
  }

  Storage storage;

 private:
  GpuMemory& owner_;
  int64_t capacity_;
};

std::shared_ptr<GpuMemory> GpuMemory::of(const std::shared_ptr<Device>& device) {
  static std::mutex mutex;
  static std::map<std::string, std::weak_ptr<GpuMemory>> opened;
  const std::scoped_lock lock(mutex);
  std::weak_ptr<GpuMemory>& known = opened[device->info().id()];
  std::shared_ptr<GpuMemory> memory = known.lock();
  if (memory == nullptr) known = memory = std::make_shared<GpuMemory>(device);
  return memory;
}

GpuMemory::~GpuMemory() {
  try {
    free_kept();
  } catch (const UserError&) {
    return;  // The device is lost, or this is a forked child.
  }
}

const GpuMemory::Storage& GpuMemory::storage_of(const DeviceBlock& block) {
  return static_cast<const Block&>(block).storage;
}

const DeviceBuffer& GpuMemory::buffer_of(const Tensor& tensor) {
  return *storage_of(block_of(tensor)).buffer;
}

void GpuMemory::free_kept() {
  std::map<int64_t, std::vector<Storage>> freed;
  {
    const std::scoped_lock lock(mutex_);
    freed.swap(kept_);
    kept_bytes_ = 0;
  }
  for (const auto& [capacity, storages] : freed) {
    if (std::ranges::any_of(storages, &Storage::shared_on)) return device_->synchronize();
  }
}

std::unique_ptr<DeviceBuffer> GpuMemory::allocate_buffer(int64_t bytes) {
  try {
    return device_->allocate(bytes);
  } catch (const OutOfDeviceMemory&) {
    free_kept();
  }
  return device_->allocate(bytes);
}

/// The latest that needs no wait, or else the latest, or else none.
GpuMemory::Storage GpuMemory::take_kept(int64_t capacity) {
  const std::scoped_lock lock(mutex_);
  std::vector<Storage>& kept = kept_[capacity];
  if (kept.empty()) return {};
  auto best = std::find_if(kept.rbegin(), kept.rend(),
                           [](const Storage& one) { return follows_stream(one.shared_on); });
  if (best == kept.rend()) best = kept.rbegin();
  Storage taken = std::move(*best);
  kept.erase(std::next(best).base());
  kept_bytes_ -= capacity;
  return taken;
}

std::shared_ptr<DeviceBlock> GpuMemory::allocate(int64_t bytes) {
  constexpr int64_t kAlwaysKeptBytes = int64_t{256} << 20;  // A guess.
  const int64_t capacity = capacity_for(bytes);
  Storage storage = take_kept(capacity);
  // The other library's stream may be gone by now, so no event can be put on it.
  if (!follows_stream(storage.shared_on)) {
    device_->synchronize();
    storage.shared_on = 0;
  }
  if (storage.buffer == nullptr) {
    std::unique_lock lock(mutex_);
    const bool keeps_too_much = kept_bytes_ > std::max(kAlwaysKeptBytes, used_bytes_);
    lock.unlock();
    if (keeps_too_much) free_kept();
    storage.buffer = allocate_buffer(capacity);
  }
  return std::make_shared<Block>(*this, std::move(storage), capacity);
}

void GpuMemory::run(FunctionRef<void(DeviceQueue&)> add_commands) {
  std::unique_ptr<DeviceQueue> queue;
  if (const std::scoped_lock lock(mutex_); !idle_queues_.empty()) {
    queue = std::move(idle_queues_.back());
    idle_queues_.pop_back();
  }
  if (queue == nullptr) queue = device_->make_queue();
  add_commands(*queue);
  queue->finish();
  const std::scoped_lock lock(mutex_);
  idle_queues_.push_back(std::move(queue));
}

void GpuMemory::upload(DeviceBlock& to, std::span<const std::byte> from) {
  if (from.empty()) return;
  run([&](DeviceQueue& queue) { queue.upload(*storage_of(to).buffer, 0, from); });
}

void GpuMemory::download(std::span<std::byte> to, const DeviceBlock& from) {
  if (to.empty()) return;
  std::unique_lock lock(mutex_);
  const int64_t shared_on = storage_of(from).shared_on;
  lock.unlock();
  if (!follows_stream(shared_on)) device_->synchronize();
  run([&](DeviceQueue& queue) { queue.download(to, *storage_of(from).buffer, 0); });
}

void GpuMemory::copy(std::span<const BlockCopy> copies) {
  run([&](DeviceQueue& queue) {
    for (const auto& [from, source, to, target, width, count] : copies) {
      const DeviceBuffer& buffer = *storage_of(*to).buffer;
      if (from != nullptr) {
        queue.copy({&buffer, target.offset, target.pitch},
                   {storage_of(*from).buffer.get(), source.offset, source.pitch}, width, count);
      }
      for (int64_t run = 0; from == nullptr && run < count; ++run)
        queue.zero(buffer, target.offset + run * target.pitch, width);
    }
  });
}

std::pair<int, int> GpuMemory::dlpack_device() const {
  constexpr int kDlpackCuda = 2;
  return {kDlpackCuda, device_->info().index};
}

std::shared_ptr<DeviceBlock> GpuMemory::borrow(uint64_t address, int64_t bytes) {
  constexpr uint64_t kVectorBytes = 16;
  if (bytes == 0) return allocate(0);
  device_->check_address(address);
  auto borrowed = std::make_shared<Block>(*this, Storage{device_->buffer_at(address)}, 0);
  if (address % kVectorBytes == 0) return borrowed;
  // Kernels read whole vectors.
  std::shared_ptr<DeviceBlock> aligned = allocate(bytes);
  const BlockCopy whole{.from = borrowed.get(), .to = aligned.get(), .width = bytes};
  copy({&whole, 1});
  return aligned;
}

uint64_t GpuMemory::share(DeviceBlock& block, int64_t stream) {
  constexpr int64_t kPerThreadStream = 2;  // It names another stream in every thread.
  Storage& storage = static_cast<Block&>(block).storage;
  const std::scoped_lock lock(mutex_);
  const bool is_only_stream = storage.shared_on == 0 || storage.shared_on == stream;
  storage.shared_on = is_only_stream && stream != kPerThreadStream ? stream : kAnyStream;
  return storage.buffer->address();
}

}  // namespace tw
