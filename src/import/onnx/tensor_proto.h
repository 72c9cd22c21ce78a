#pragma once

#include <optional>
#include <string>

#include "base/error.h"
#include "base/tensor.h"
#include "import/onnx/model.h"
#include "import/onnx/narrow_types.h"
#include "import/onnx/source.h"

namespace tw::onnx {

/// The type with this TensorProto.DataType number, unless it is a NarrowType or unknown.
[[nodiscard]] std::optional<DType> dtype_of(int64_t element_type);

/// The error for a type that `dtype_of` lacks. `subject` is what has it, as in `the input 'x'`.
[[nodiscard]] UserError unsupported_type(const std::string& subject, int64_t element_type);

/// Decodes a tensor that lies in `file`. Raw data is borrowed, not copied. External data must be in
/// the folder of `file` or below it.
[[nodiscard]] StoredTensor decode_tensor(const TensorMessage& message, const ModelFile& file);

/// Opens every file of weights that the model names, so that all its imports see them as they are
/// now. A file that cannot be opened is reported by the import that needs it.
void open_weights_files(const ModelProto& model);

}  // namespace tw::onnx
