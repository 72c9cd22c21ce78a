#include "backends/source/device_data.h"

#include <array>
#include <cstring>

#include "base/error.h"
#include "expr/sizes.h"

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

void throw_if_faulted(std::span<const Expr> checks, const void* fault) {
  std::array<int64_t, kFaultBytes / sizeof(int64_t)> fields{};
  std::memcpy(fields.data(), fault, kFaultBytes);
  const auto [number, value, lowest, extent, position] = fields;
  if (number == 0) return;
  TW_ASSERT(number > 0 && number <= std::ssize(checks));
  const Expr check = checks[number - 1];
  throw check_failure(check.op(), check.name(), value, lowest, extent, position);
}

}  // namespace tw
