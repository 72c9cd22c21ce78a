#include "runtime/stack.h"

#include <algorithm>
#include <utility>

#include "runtime/device_tensor.h"

namespace tw {

void Stack::push(const Tensor& slice) {
  if (bytes_ == 0) {
    on_host_.clear();
    on_device_ = is_on_device(slice) ? tensor_beside(slice, {0}) : Tensor();
  }
  if (is_on_device(on_device_)) {
    const Tensor next = to_device(slice, *block_of(on_device_).memory);
    const Tensor earlier = on_device_;
    TensorCopies copies;
    if (bytes_ + next.bytes() > earlier.bytes()) {
      on_device_ = tensor_beside(earlier, {2 * (earlier.size() + next.size())});
      copies.copy(earlier, {}, on_device_, {}, bytes_);
    }
    copies.copy(next, {}, on_device_, {bytes_}, next.bytes());
    copies.finish();
  } else {
    const auto append = [&](const Tensor& next) {
      on_host_.insert(on_host_.end(), next.data(), next.data() + next.bytes());
    };
    is_on_device(slice) ? append(host_view(slice)) : append(slice);
  }
  bytes_ += slice.bytes();
}

void Stack::take(DType dtype, std::span<const int64_t> dims, Tensor& whole) {
  if (bytes_ > 0 && is_on_device(on_device_)) {
    const auto owner = std::make_shared<const Tensor>(std::exchange(on_device_, {}));
    whole = Tensor::borrow(dtype, Dims(dims.begin(), dims.end()), owner->data(), owner);
    return;
  }
  whole.reset(dtype, dims);
  std::copy_n(on_host_.begin(), bytes_, whole.data());
}

}  // namespace tw
