#pragma once

#include <map>
#include <span>
#include <vector>

#include "plan/segment.h"

namespace tw {

/// Where a program's weights lie in the one buffer that holds them on the device.
class DeviceConstants {
 public:
  /// Adds the segment's constants that have no place yet.
  void add(const Segment& segment);

  [[nodiscard]] int64_t offset_of(const Tensor& tensor) const;
  [[nodiscard]] const std::vector<Tensor>& tensors() const { return tensors_; }
  [[nodiscard]] int64_t bytes() const { return bytes_; }

 private:
  std::vector<Tensor> tensors_;
  std::map<std::pair<const std::byte*, int64_t>, int64_t> offsets_;
  int64_t bytes_ = 0;
};

/// A device reports its first failed check as five int64: the check's number from 1 (or 0 if none
/// has failed), the value, the lowest value allowed, the extent and the position.
inline constexpr int64_t kFaultBytes = 40;

/// If the record at `fault` names one of `checks`, throws the error that the CPU gives for it.
void throw_if_faulted(std::span<const Expr> checks, const void* fault);

}  // namespace tw
