#pragma once

#include <vector>

#include "base/tensor.h"

namespace tw {

/// Collects one slice from each iteration of a loop whose count is not known. They are kept where
/// the first of them is: on the host, or on a device.
class Stack {
 public:
  void clear() { bytes_ = 0; }
  void push(const Tensor& slice);
  /// Makes `whole` all the slices. Requires that many elements in `dims`.
  void take(DType dtype, std::span<const int64_t> dims, Tensor& whole);

 private:
  std::vector<std::byte> on_host_;
  Tensor on_device_;  ///< Has room to spare. Unset if the slices are on the host.
  int64_t bytes_ = 0;
};

}  // namespace tw
