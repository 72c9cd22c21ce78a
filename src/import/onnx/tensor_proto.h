#pragma once

#include <optional>
#include <string>

#include "base/error.h"
#include "base/tensor.h"
#include "import/onnx/model.h"
#include "import/onnx/source.h"

namespace tw::onnx {

/// The type with this TensorProto.DataType number, unless it is float8, sub-byte or unknown.
[[nodiscard]] std::optional<DType> dtype_of(int64_t element_type);

/// The error for a type that `dtype_of` lacks. `subject` is what has it, as in `the input 'x'`.
[[nodiscard]] UserError unsupported_type(const std::string& subject, int64_t element_type);

/// Decodes a tensor that lies in `file`. Raw data is borrowed, not copied. External data must be in
/// the folder of `file` or below it.
[[nodiscard]] NamedTensor decode_tensor(const TensorMessage& message, const ModelFile& file);

}  // namespace tw::onnx
