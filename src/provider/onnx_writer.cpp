#include "provider/onnx_writer.h"

#include <map>
#include <protozero/pbf_writer.hpp>

#include "base/error.h"

// The field numbers are those of onnx.proto.

namespace tw::provider {
namespace {

using Message = protozero::pbf_writer;
using OrtNodes = std::vector<Ort::ConstNode>;
using OrtValueInfos = std::vector<Ort::ConstValueInfo>;
using ValuesByName = std::map<std::string, Ort::ConstValueInfo>;

/// A message's length has 32 bits. This leaves room for what is not a constant.
constexpr size_t kMostConstantBytes = size_t{4000} << 20;

enum GraphField : uint8_t {
  kNode = 1,
  kInitializer = 5,
  kInput = 11,
  kOutput = 12,
  kIntermediate = 13
};

void throw_if_failed(const Ort::Status& status) {
  if (!status.IsOK()) throw Ort::Exception(status.GetErrorMessage(), status.GetErrorCode());
}

void write_tensor(Message tensor, Ort::ConstValue value, const std::string& name) {
  const auto type = value.GetTensorTypeAndShapeInfo();
  for (const int64_t size : type.GetShape()) tensor.add_int64(1, size);
  tensor.add_int32(2, type.GetElementType());
  tensor.add_string(8, name);
  if (type.GetElementType() == ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING) {
    for (size_t i = 0; i < type.GetElementCount(); ++i)
      tensor.add_bytes(6, value.GetStringTensorElement(i));
  } else if (type.GetElementCount() > 0) {
    tensor.add_bytes(9, static_cast<const char*>(value.GetTensorRawData()),
                     value.GetTensorSizeInBytes());
  }
}

Ort::ConstValue value_of_constant(Ort::ConstValueInfo info) {
  Ort::ConstValue value{nullptr};
  throw_if_failed(info.GetInitializer(value));
  TW_ASSERT(value != nullptr, "the constant ", info.GetName(), " has no value");
  return value;
}

/// Empty messages have a meaning here, and a nested writer would drop them.
std::string tensor_type(Ort::ConstTensorTypeAndShapeInfo type, const std::string& own_prefix) {
  std::string bytes;
  Message message(bytes);
  message.add_int32(1, type.GetElementType());
  if (!type.HasShape()) return bytes;
  const std::vector<int64_t> sizes = type.GetShape();
  const std::vector<const char*> names = type.GetSymbolicDimensions();
  std::string shape;
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    Message axes(shape);
    Message dimension(axes, 1);
    const std::string name = names[axis] != nullptr ? names[axis] : "";
    if (sizes[axis] >= 0) {
      dimension.add_int64(1, sizes[axis]);
    } else if (own_prefix.empty() || !(name.empty() || name.starts_with("unk__"))) {
      dimension.add_string(2, name);
    } else {
      dimension.add_string(2, name.empty() ? cat(own_prefix, '_', axis) : "size" + name.substr(3));
    }
  }
  message.add_message(2, shape);
  return bytes;
}

/// The importer takes a leading size with no real name for the batch. That is a fair guess for a
/// model's input, but not for a value `from_inside`, whose sizes so get names of their own.
void write_value_info(Message message, Ort::ConstValueInfo info, bool from_inside = false) {
  message.add_string(1, info.GetName());
  const OrtTypeInfo* known = nullptr;
  if (!Ort::Status(Ort::GetApi().GetValueInfoTypeInfo(info, &known)).IsOK() || known == nullptr)
    return;
  const Ort::ConstTypeInfo type{known};
  Message written(message, 2);
  if (type.GetONNXType() == ONNX_TYPE_TENSOR) {
    written.add_message(
        1, tensor_type(type.GetTensorTypeAndShapeInfo(), from_inside ? info.GetName() : ""));
    return;
  }
  if (type.GetONNXType() == ONNX_TYPE_SEQUENCE) {
    const Ort::TypeInfo item = type.GetSequenceTypeInfo().GetSequenceElementType();
    if (item.GetONNXType() == ONNX_TYPE_TENSOR) {
      Message sequence(written, 4);
      Message(sequence, 1).add_message(1, tensor_type(item.GetTensorTypeAndShapeInfo(), ""));
      return;
    }
  }
  written.add_message(7, std::string());  // Opaque: the importer tells no more kinds apart.
}

template <typename T>
T one_value(Ort::ConstOpAttr attribute) {
  T value{};
  throw_if_failed(attribute.GetValue(value));
  return value;
}

template <typename T>
std::vector<T> all_values(Ort::ConstOpAttr attribute) {
  std::vector<T> values;
  throw_if_failed(attribute.GetValueArray(values));
  return values;
}

void write_attribute(Message message, Ort::ConstOpAttr attribute) {
  message.add_string(1, attribute.GetName());
  // A kind is numbered like the field that holds its value, less one.
  const auto field = [&](int number) {
    message.add_int32(20, number - 1);
    return number;
  };
  switch (attribute.GetType()) {
    case ORT_OP_ATTR_FLOAT: message.add_float(field(2), one_value<float>(attribute)); break;
    case ORT_OP_ATTR_INT: message.add_int64(field(3), one_value<int64_t>(attribute)); break;
    case ORT_OP_ATTR_STRING: message.add_bytes(field(4), one_value<std::string>(attribute)); break;
    case ORT_OP_ATTR_TENSOR: {
      Ort::Value tensor{nullptr};
      throw_if_failed(attribute.GetTensorAttributeAsOrtValue(tensor));
      write_tensor(Message(message, field(5)), tensor.GetConst(), "");
      break;
    }
    case ORT_OP_ATTR_FLOATS: {
      const auto values = all_values<float>(attribute);
      message.add_packed_float(field(7), values.begin(), values.end());
      break;
    }
    case ORT_OP_ATTR_INTS: {
      const auto values = all_values<int64_t>(attribute);
      message.add_packed_int64(field(8), values.begin(), values.end());
      break;
    }
    case ORT_OP_ATTR_STRINGS: {
      const int number = field(9);
      for (const auto& text : all_values<std::string>(attribute)) message.add_bytes(number, text);
      break;
    }
    default:
      throw Ort::Exception(cat("the attribute ", quote(attribute.GetName()), " cannot be read"),
                           ORT_NOT_IMPLEMENTED);
  }
}

void write_names(Message& node, int field, const OrtValueInfos& values) {
  for (const auto& value : values) node.add_string(field, value != nullptr ? value.GetName() : "");
}

std::string node_edges(Ort::ConstNode node) {
  std::string bytes;
  Message message(bytes);
  write_names(message, 1, node.GetInputs());
  write_names(message, 2, node.GetOutputs());
  message.add_string(3, node.GetName());
  message.add_string(4, node.GetOperatorType());
  message.add_string(7, node.GetDomain());
  return bytes;
}

void write_subgraph(Message message, Ort::ConstGraph graph);

std::string whole_node(Ort::ConstNode node) {
  std::string bytes = node_edges(node);
  Message message(bytes);
  for (const auto& attribute : node.GetAttributes()) {
    if (attribute.GetType() != ORT_OP_ATTR_GRAPH) write_attribute(Message(message, 5), attribute);
  }
  for (const auto& [name, graph] : node.GetSubgraphs()) {
    Message attribute(message, 5);
    attribute.add_string(1, name);
    write_subgraph(Message(attribute, 6), graph);
  }
  return bytes;
}

void write_subgraph(Message message, Ort::ConstGraph graph) {
  for (const auto& node : graph.GetNodes()) message.add_message(kNode, whole_node(node));
  for (const auto& info : graph.GetInitializers())
    write_tensor(Message(message, kInitializer), value_of_constant(info), info.GetName());
  for (const auto& info : graph.GetInputs()) write_value_info(Message(message, kInput), info);
  for (const auto& info : graph.GetOutputs()) write_value_info(Message(message, kOutput), info);
}

/// All that the nodes, or their subgraphs, read or write.
ValuesByName values_around(const OrtNodes& nodes) {
  ValuesByName values;
  for (const auto& node : nodes) {
    for (const auto& list : {node.GetInputs(), node.GetImplicitInputs(), node.GetOutputs()}) {
      for (const auto& info : list) {
        if (info != nullptr) values.emplace(info.GetName(), info);
      }
    }
  }
  return values;
}

/// A model that lacks only its graph, with room for the constants among `values`.
std::string start_model(Ort::ConstGraph graph, const ValuesByName& values) {
  size_t constant_bytes = 0;
  for (const auto& [name, info] : values) {
    if (!info.IsConstantInitializer()) continue;
    const Ort::ConstValue value = value_of_constant(info);
    if (value.GetTensorTypeAndShapeInfo().GetElementType() != ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING)
      constant_bytes += value.GetTensorSizeInBytes();
  }
  if (constant_bytes > kMostConstantBytes) {
    throw UserError(cat("the model has ", constant_bytes >> 20, " MB of weights, and the provider",
                        " takes at most ", kMostConstantBytes >> 20),
                    "run it with tilewright.InferenceSession");
  }
  constexpr size_t kBytesForValue = 1024;  // A guess. Too few only cost a copy.
  std::string bytes;
  bytes.reserve(constant_bytes + kBytesForValue * values.size());
  Message model(bytes);
  model.add_int64(1, graph.GetOnnxIRVersion());
  for (const auto& [domain, version] : graph.GetOperatorSets()) {
    Message opset(model, 8);
    opset.add_string(1, domain);
    opset.add_int64(2, version);
  }
  return bytes;
}

void write_constants(Message& graph, const ValuesByName& values) {
  for (const auto& [name, info] : values) {
    if (info.IsConstantInitializer())
      write_tensor(Message(graph, kInitializer), value_of_constant(info), name);
  }
}

/// Sets `refusal` if the node cannot be ours whatever it computes.
std::string node_or_edges(Ort::ConstNode node, std::string& refusal) {
  try {
    const char* owner = nullptr;
    Ort::ThrowOnError(Ort::GetApi().Node_GetEpName(node, &owner));
    if (owner == nullptr || *owner == '\0') return whole_node(node);
    refusal = cat(owner, " has it");
  } catch (const Ort::Exception& error) {
    refusal = error.what();
  }
  std::string bytes = node_edges(node);
  Message message(bytes);
  write_names(message, 1, node.GetImplicitInputs());
  return bytes;
}

void check_length(const std::string& model) {
  if (model.size() <= UINT32_MAX) return;
  throw UserError("the model is larger than the provider's limit of 4 GB",
                  "run it with tilewright.InferenceSession");
}

}  // namespace

WrittenGraph write_graph(Ort::ConstGraph graph) {
  const OrtNodes nodes = graph.GetNodes();
  const ValuesByName values = values_around(nodes);
  WrittenGraph written{start_model(graph, values)};
  {
    Message model(written.model);
    Message body(model, 7);
    for (const auto& node : nodes)
      body.add_message(kNode, node_or_edges(node, written.refusals.emplace_back()));
    for (const auto& [name, info] : values) write_value_info(Message(body, kIntermediate), info);
    for (const auto& info : graph.GetOutputs()) write_value_info(Message(body, kOutput), info);
    write_constants(body, values);
  }
  check_length(written.model);
  return written;
}

std::string write_partition(Ort::ConstGraph graph, Ort::ConstNode fused,
                            const std::set<std::string>& model_inputs) {
  const OrtNodes nodes = graph.GetNodes();
  const ValuesByName values = values_around(nodes);
  std::string bytes = start_model(graph, values);
  {
    Message model(bytes);
    Message body(model, 7);
    for (const auto& node : nodes) body.add_message(kNode, whole_node(node));
    for (const auto& input : fused.GetInputs()) {
      const auto found = values.find(input.GetName());
      if (found == values.end() || found->second.IsConstantInitializer()) continue;
      write_value_info(Message(body, kInput), found->second, !model_inputs.contains(found->first));
    }
    for (const auto& info : fused.GetOutputs()) write_value_info(Message(body, kOutput), info);
    write_constants(body, values);
  }
  check_length(bytes);
  return bytes;
}

}  // namespace tw::provider
