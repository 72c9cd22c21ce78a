#pragma once

#include <map>
#include <vector>

#include "plan/segment.h"

namespace tw {

/// Where a program's weights lie in the one buffer that holds them on the device.
class DeviceConstants {
 public:
  /// Takes in those of a segment's that are new.
  void add(const Segment& segment);

  [[nodiscard]] int64_t offset_of(const Tensor& tensor) const;
  [[nodiscard]] const std::vector<Tensor>& tensors() const { return tensors_; }
  [[nodiscard]] int64_t bytes() const { return bytes_; }

 private:
  std::vector<Tensor> tensors_;
  std::map<std::pair<const std::byte*, int64_t>, int64_t> offsets_;
  int64_t bytes_ = 0;
};

}  // namespace tw
