#include "import/onnx/interface.h"

#include <algorithm>
#include <unordered_map>

#include "import/onnx/operators.h"
#include "import/onnx/tensor_proto.h"

namespace tw::onnx {
namespace {

/// Finds the node that computes a value, looking through Identity and into local functions.
class Producers {
 public:
  Producers(const ModelProto& model, const GraphProto& graph, int depth = 0)
      : model_(model), depth_(depth) {
    for (const NodeProto& node : graph.nodes) {
      for (const std::string_view name : node.outputs) nodes_.emplace(name, &node);
    }
  }

  /// Null for an input or an initializer, and for a cycle, which importing refuses.
  [[nodiscard]] const NodeProto* of(std::string_view name) const {
    for (size_t steps = 0; steps < nodes_.size(); ++steps) {
      const auto found = nodes_.find(name);
      if (found == nodes_.end()) return nullptr;
      const NodeProto& node = *found->second;
      if (const FunctionProto* function = model_.function_of(node)) {
        const auto position = std::ranges::find(node.outputs, name) - node.outputs.begin();
        const GraphProto& body = function->body;
        if (position >= std::ssize(body.outputs) || depth_ >= kMaxNesting) return nullptr;
        return Producers(model_, body, depth_ + 1).of(body.outputs[position].name);
      }
      if (!node.is_identity()) return &node;
      name = node.inputs[0];
    }
    return nullptr;
  }

 private:
  const ModelProto& model_;
  int depth_;
  std::unordered_map<std::string_view, const NodeProto*> nodes_;
};

DeclaredValue describe_value(const ValueInfo& info) {
  DeclaredValue value{.tensor = as_declared(info), .is_sequence = info.item_element_type != 0};
  if (value.is_sequence) value.tensor.dtype = dtype_of(info.item_element_type);
  for (const Dimension& dimension : info.shape.value_or(std::vector<Dimension>())) {
    value.size_names.emplace_back(dimension.name);
    value.size_denotations.emplace_back(dimension.denotation);
  }
  return value;
}

/// A file need not declare an output's type, and never declares the keys of a map.
DeclaredValue describe_output(const ValueInfo& info, const NodeProto* producer) {
  DeclaredValue value = describe_value(info);
  if (producer == nullptr) return value;
  const Converter* const converter = find_converter(producer->domain, producer->op);
  if (converter != nullptr && std::holds_alternative<Sequence (*)(Call&)>(*converter))
    value.is_sequence = true;
  if (qualified_name(producer->domain, producer->op) != "ai.onnx.ml.ZipMap") return value;
  for (const Attribute& attribute : producer->attributes) {
    if (attribute.name == "classlabels_int64s") value.integer_keys = attribute.ints;
    if (attribute.name == "classlabels_strings")
      value.string_keys.assign(attribute.strings.begin(), attribute.strings.end());
  }
  return value;
}

}  // namespace

DeclaredTensor as_declared(const ValueInfo& info) {
  DeclaredTensor tensor{std::string(info.name), dtype_of(info.element_type)};
  if (!info.shape) return tensor;
  Dims& dims = tensor.dims.emplace();
  for (const Dimension& dimension : *info.shape) dims.push_back(dimension.size);
  return tensor;
}

std::vector<const ValueInfo*> required_inputs(const ModelProto& model) {
  std::vector<const ValueInfo*> inputs;
  for (const ValueInfo& input : model.graph.inputs) {
    if (!input.is_optional && !model.graph.initializers.contains(input.name))
      inputs.push_back(&input);
  }
  return inputs;
}

OnnxInterface describe_interface(const ModelProto& model,
                                 const std::vector<const ValueInfo*>& inputs,
                                 const std::vector<const ValueInfo*>& outputs) {
  // Before this version every initializer had to be listed as an input.
  constexpr int64_t kFirstIrWithOptionalInputs = 4;
  const GraphProto& graph = model.graph;
  OnnxInterface result{.producer_name = std::string(model.producer_name),
                       .domain = std::string(model.domain),
                       .description = std::string(model.doc_string),
                       .graph_name = std::string(graph.name),
                       .graph_description = std::string(graph.doc_string),
                       .version = model.model_version};
  for (const auto& [key, value] : model.metadata_props) result.properties.emplace(key, value);
  for (const ValueInfo* input : inputs) result.inputs.push_back(describe_value(*input));
  for (const ValueInfo& input : graph.inputs) {
    if (input.is_optional ||
        (model.ir_version >= kFirstIrWithOptionalInputs && graph.initializers.contains(input.name)))
      result.optional_inputs.push_back(describe_value(input));
  }
  const Producers producers(model, graph);
  for (const ValueInfo* output : outputs)
    result.outputs.push_back(describe_output(*output, producers.of(output->name)));
  return result;
}

}  // namespace tw::onnx
