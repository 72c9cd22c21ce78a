#pragma once

#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "import/onnx/call.h"

namespace tw::onnx {

/// The newest version of ONNX's own operator set whose meaning the converters follow.
inline constexpr int64_t kNewestOpset = 29;

/// Builds a node's outputs. An optional output that it cannot give is left undefined.
using Converter = std::variant<Value (*)(Call&), Values (*)(Call&), Sequence (*)(Call&),
                               std::vector<Binding> (*)(Call&)>;

struct Operator {
  /// As `qualified_name` writes it.
  std::string_view name;
  Converter converter;
};
using OperatorTable = std::vector<Operator>;

// One table for each file in operators/.
[[nodiscard]] OperatorTable elementwise_operators();
[[nodiscard]] OperatorTable shape_operators();
[[nodiscard]] OperatorTable indexing_operators();
[[nodiscard]] OperatorTable reduction_operators();
[[nodiscard]] OperatorTable linear_operators();
[[nodiscard]] OperatorTable normalization_operators();
[[nodiscard]] OperatorTable convolution_operators();
[[nodiscard]] OperatorTable image_operators();
[[nodiscard]] OperatorTable signal_operators();
[[nodiscard]] OperatorTable random_operators();
[[nodiscard]] OperatorTable optional_operators();
[[nodiscard]] OperatorTable quantized_operators();
[[nodiscard]] OperatorTable block_quantized_operators();
[[nodiscard]] OperatorTable attention_operators();
[[nodiscard]] OperatorTable recurrent_operators();
[[nodiscard]] OperatorTable control_flow_operators();
[[nodiscard]] OperatorTable sequence_operators();
[[nodiscard]] OperatorTable classical_operators();
[[nodiscard]] OperatorTable encoder_operators();
[[nodiscard]] OperatorTable support_vector_operators();
[[nodiscard]] OperatorTable string_operators();

/// `Relu` for ONNX's own operators, and `com.microsoft.FastGelu` for others.
[[nodiscard]] std::string qualified_name(std::string_view domain, std::string_view op);

/// Null if the operator is not supported.
[[nodiscard]] const Converter* find_converter(std::string_view domain, std::string_view op);

}  // namespace tw::onnx
