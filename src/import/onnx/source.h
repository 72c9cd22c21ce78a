#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "import/request.h"
#include "io/mapped_file.h"

namespace tw::onnx {

/// Whether `bytes` start the way an ONNX model does. True of a truncated one too.
[[nodiscard]] bool looks_like_model(std::string_view bytes);

/// Parses an ONNX model. External data is read from the folder of `file.path`, and nowhere else.
/// Throws UserError if the file is damaged.
[[nodiscard]] std::unique_ptr<ModelSource> open_model(const MappedFile& file);

/// Every operator that can be imported, sorted. Those of other domains are `domain.Name`.
[[nodiscard]] std::vector<std::string> supported_operators();

struct NamedTensor {
  std::string name;  ///< May be empty.
  Tensor tensor;
};

/// Reads a file that holds one TensorProto, as ONNX's test data does.
[[nodiscard]] NamedTensor read_tensor_file(const MappedFile& file);

}  // namespace tw::onnx
