#pragma once

#include <functional>
#include <optional>
#include <string>

#include "base/tensor.h"

namespace tw {

struct NamedTensor {
  std::string name;  ///< Empty if the file gives none.
  Tensor tensor;
};

/// What a model expects of a tensor. Text files need it: they do not say whether `007` is a number,
/// or how a row's values nest. A size of -1 is open.
struct TensorHint {
  std::string name;
  std::optional<DType> dtype;
  std::optional<Dims> dims;
};

/// Receives remarks for the user that are not errors.
using NoticeSink = std::function<void(const std::string&)>;

}  // namespace tw
