#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "base/tensor.h"

namespace tw::tf {

// The parts of TensorFlow's protobuf messages that inference needs. All text points into the file.

/// An attribute's contents: one element, or with `is_list` any number.
struct AttrValue {
  enum class Kind : uint8_t { None, String, Int, Float, Bool, Type, Shape, Tensor, Function };

  Kind kind = Kind::None;  ///< None for an empty list.
  bool is_list = false;
  std::vector<int64_t> ints;  ///< Also Bools and Types.
  std::vector<float> floats;
  /// Strings, the names of Functions, and encoded Shapes and Tensors.
  std::vector<std::string_view> bytes;
};

struct Attribute {
  std::string_view name;
  std::string_view encoded;

  [[nodiscard]] AttrValue decode() const;
};

struct NodeDef {
  std::string_view name;
  std::string_view op;
  std::vector<std::string_view> inputs;
  std::vector<Attribute> attributes;

  [[nodiscard]] const Attribute* find(std::string_view attribute) const;
  /// The attribute's contents, or an empty value if it is absent or of another kind.
  [[nodiscard]] AttrValue value_of(std::string_view attribute, AttrValue::Kind kind) const;
};

/// An operator's name as it is, or in quotes if it holds anything that needs escaping.
[[nodiscard]] std::string printable(std::string_view op);

/// How errors name a node: `MatMul 'tower/dense'`.
[[nodiscard]] std::string describe(const NodeDef& node);

/// Nodes in the file's order, which means nothing.
struct NodeSet {
  std::vector<NodeDef> all;
  std::unordered_map<std::string_view, int> positions;

  [[nodiscard]] const NodeDef* find(std::string_view name) const;
};

struct FunctionDef {
  std::string_view name;
  std::vector<std::string_view> arguments;
  std::vector<std::string_view> result_names;
  std::vector<std::string_view> results;  ///< The tensor behind each of `result_names`.
  std::vector<std::string_view> effects;  ///< Nodes that run although no result needs them.
  NodeSet nodes;
};

struct GraphDef {
  NodeSet nodes;
  std::map<std::string_view, FunctionDef> functions;
  int version = 0;

  [[nodiscard]] const FunctionDef* function(std::string_view name) const;
};

struct TensorInfo {
  std::string_view tensor;  ///< Empty for a sparse or ragged tensor.
  std::optional<DType> dtype;
  std::optional<Dims> dims;
};

struct Signature {
  std::map<std::string_view, TensorInfo> inputs;
  std::map<std::string_view, TensorInfo> outputs;
};

/// A file that comes with the model, and the tensor through which the graph learns its path.
struct Asset {
  std::string_view tensor;
  std::string_view filename;
};

/// A graph and the instructions for loading it. A bare GraphDef has none of those.
struct MetaGraph {
  std::string_view format;
  GraphDef graph;
  std::map<std::string_view, Signature> signatures;
  std::string_view checkpoint_path_tensor;
  std::string_view restore_node;
  std::string_view init_node;
  std::vector<Asset> assets;
};

/// Reads a GraphDef, a MetaGraphDef, or the graph that a SavedModel tags for serving.
/// Call this and everything that decodes parts of the result inside `read_protobuf`.
[[nodiscard]] MetaGraph read_meta_graph(std::string_view bytes);

/// One output of a node, as in `split:1`, or with kControlPort the fact that it has run.
struct TensorName {
  static constexpr int kControlPort = -1;

  std::string_view node;
  int port = 0;

  auto operator<=>(const TensorName&) const = default;
};

/// Reads `name`, `name:1` and `^name`.
[[nodiscard]] TensorName parse_tensor_name(std::string_view text);

}  // namespace tw::tf
