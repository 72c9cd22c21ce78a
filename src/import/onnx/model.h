#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "import/onnx/model_file.h"

/// The parts of onnx.proto that inference needs. All text and tensor data point into the file.
namespace tw::onnx {

/// How deep subgraphs and calls of local functions may nest.
inline constexpr int kMaxNesting = 64;

/// A TensorProto or SparseTensorProto, not yet decoded.
struct TensorMessage {
  std::string_view bytes;
  bool sparse = false;
};

struct GraphProto;

struct Attribute {
  /// The numbers of AttributeProto.AttributeType.
  enum class Kind : uint8_t { Other, Float, Int, String, Tensor, Graph, Floats, Ints, Strings };

  std::string_view name;
  Kind kind = Kind::Other;
  /// Within a function: the attribute of the calling node that this one stands for.
  std::string_view reference;
  // A single number or string is a list of one.
  std::vector<float> floats;
  std::vector<int64_t> ints;
  std::vector<std::string_view> strings;
  TensorMessage tensor;
  std::shared_ptr<const GraphProto> graph;
};

struct NodeProto {
  std::string_view name;
  std::string_view op;
  std::string_view domain;  ///< Empty for ONNX's own operators.
  std::string_view overload;
  /// An empty name is an optional input or output that is left out.
  std::vector<std::string_view> inputs;
  std::vector<std::string_view> outputs;
  std::vector<Attribute> attributes;
  /// The names that its subgraphs read from outside themselves.
  std::vector<std::string_view> captures;

  /// What errors call it: its name, or else its first output's.
  [[nodiscard]] std::string_view label() const;
  /// Whether it is an Identity that is well formed.
  [[nodiscard]] bool is_identity() const;
};

struct Dimension {
  int64_t size = -1;  ///< Negative: open.
  std::string_view name;
  std::string_view denotation;
};

struct ValueInfo {
  std::string_view name;
  bool is_tensor = true;     ///< And not a sequence, map or sparse tensor.
  bool is_optional = false;  ///< The other fields then describe its value.
  int64_t element_type = 0;
  std::optional<std::vector<Dimension>> shape;
  int64_t item_element_type = 0;  ///< Of a sequence of tensors.
};

struct GraphProto {
  std::string_view name;
  std::string_view doc_string;
  std::vector<NodeProto> nodes;
  std::map<std::string_view, TensorMessage> initializers;
  std::vector<ValueInfo> inputs;
  std::vector<ValueInfo> outputs;
  std::vector<ValueInfo> intermediates;
};

/// The version of each domain's operator set.
using Opsets = std::map<std::string_view, int64_t>;

struct FunctionProto {
  std::string_view name;
  std::string_view domain;
  std::string_view overload;
  GraphProto body;
  std::vector<Attribute> defaults;
  Opsets opsets;
};

struct ModelProto {
  ModelFile file;
  int64_t ir_version = 0;
  std::string_view producer_name;
  std::string_view domain;
  std::optional<int64_t> model_version;
  std::string_view doc_string;
  std::map<std::string_view, std::string_view> metadata_props;
  GraphProto graph;
  Opsets opsets;
  /// By domain, name and overload.
  std::map<std::vector<std::string_view>, FunctionProto> functions;

  /// The local function that `node` calls, or null.
  [[nodiscard]] const FunctionProto* function_of(const NodeProto& node) const;
};

/// Throws UserError if the file is damaged or has no graph.
[[nodiscard]] ModelProto parse_model(const MappedFile& file);

}  // namespace tw::onnx
