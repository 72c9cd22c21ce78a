#include "runtime/device_tensor.h"

#include <algorithm>
#include <utility>

#include "base/error.h"

namespace tw {
namespace {

thread_local int64_t caller_stream = 0;

const void* handle_of(const DeviceBlock* block) {
  return reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(block) | kDeviceHandleBit);
}

Tensor allocate_on(DeviceMemory& memory, DType dtype, Dims dims) {
  const int64_t bytes = element_count(dims) * byte_size(dtype);
  return device_tensor(dtype, std::move(dims), memory.allocate(bytes));
}

}  // namespace

CallerStream::CallerStream(int64_t stream) : enclosing_(std::exchange(caller_stream, stream)) {}

CallerStream::~CallerStream() { caller_stream = enclosing_; }

int64_t CallerStream::current() { return caller_stream; }

DeviceBlock& block_of(const Tensor& tensor) {
  const uintptr_t address = reinterpret_cast<uintptr_t>(tensor.data()) & ~kDeviceHandleBit;
  TW_ASSERT(is_on_device(tensor) && address != 0);
  return *reinterpret_cast<DeviceBlock*>(address);
}

Tensor device_tensor(DType dtype, Dims dims, std::shared_ptr<DeviceBlock> block) {
  const void* const handle = handle_of(block.get());
  return Tensor::borrow(dtype, std::move(dims), handle, std::move(block));
}

Tensor device_placeholder() { return Tensor::borrow(DType::F32, {}, handle_of(nullptr)); }

Tensor tensor_beside(const Tensor& other, Dims dims) {
  if (!is_on_device(other)) return {other.dtype(), std::move(dims)};
  return allocate_on(*block_of(other).memory, other.dtype(), std::move(dims));
}

Tensor clone_beside(const Tensor& tensor) {
  Tensor clone = tensor_beside(tensor, tensor.dims());
  TensorCopies copies;
  copies.copy(tensor, {}, clone, {}, tensor.bytes());
  copies.finish();
  return clone;
}

Tensor to_host(const Tensor& tensor) {
  if (!is_on_device(tensor)) return tensor;
  Tensor copy(tensor.dtype(), tensor.dims());
  const DeviceBlock& block = block_of(tensor);
  block.memory->download({copy.data(), copy.data() + copy.bytes()}, block);
  return copy;
}

Tensor host_view(const Tensor& tensor) {
  if (!is_on_device(tensor)) return tensor;
  DeviceBlock& block = block_of(tensor);
  const std::scoped_lock lock(block.mutex);
  if (!block.host_copy || block.host_copy->dims() != tensor.dims())
    block.host_copy = to_host(tensor);
  return *block.host_copy;
}

Tensor to_device(const Tensor& tensor, DeviceMemory& memory) {
  if (is_on_device(tensor) || tensor.dtype() == DType::String) return tensor;
  Tensor copy = allocate_on(memory, tensor.dtype(), tensor.dims());
  memory.upload(block_of(copy), {tensor.data(), tensor.data() + tensor.bytes()});
  return copy;
}

void TensorCopies::copy(const Tensor& from, StridedBytes source, Tensor& to, StridedBytes target,
                        int64_t width, int64_t count) {
  if (width == 0 || count == 0) return;
  TW_ASSERT(is_on_device(from) == is_on_device(to));
  if (is_on_device(to))
    return waiting_.push_back({&block_of(from), source, &block_of(to), target, width, count});
  for (int64_t run = 0; run < count; ++run) {
    std::copy_n(from.data() + source.offset + run * source.pitch, width,
                to.data() + target.offset + run * target.pitch);
  }
}

void TensorCopies::zero(Tensor& to, StridedBytes target, int64_t width, int64_t count) {
  if (width == 0 || count == 0) return;
  if (is_on_device(to))
    return waiting_.push_back({nullptr, {}, &block_of(to), target, width, count});
  for (int64_t run = 0; run < count; ++run)
    std::fill_n(to.data() + target.offset + run * target.pitch, width, std::byte{0});
}

void TensorCopies::finish() {
  if (waiting_.empty()) return;
  for (const BlockCopy& copy : waiting_) {
    const std::scoped_lock lock(copy.to->mutex);
    copy.to->host_copy.reset();
  }
  waiting_[0].to->memory->copy(waiting_);
  waiting_.clear();
}

}  // namespace tw
