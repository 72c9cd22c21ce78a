#include "backends/source/device_constants.h"

namespace tw {

void DeviceConstants::add(const Segment& segment) {
  constexpr int64_t kWidestAccess = 128;
  for (const SegmentTensor& tensor : segment.tensors) {
    if (tensor.home != SegmentTensor::Home::Constant) continue;
    const Tensor& constant = tensor.constant;
    const auto [entry, added] = offsets_.try_emplace({constant.data(), constant.bytes()});
    if (!added) continue;
    entry->second = bytes_;
    bytes_ += (constant.bytes() + kWidestAccess - 1) / kWidestAccess * kWidestAccess;
    tensors_.push_back(constant);
  }
}

int64_t DeviceConstants::offset_of(const Tensor& tensor) const {
  return offsets_.at({tensor.data(), tensor.bytes()});
}

}  // namespace tw
