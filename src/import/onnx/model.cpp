#include "import/onnx/model.h"

#include <set>

#include "base/error.h"
#include "io/protobuf.h"

// The field numbers are those of onnx.proto.

namespace tw::onnx {
namespace {

GraphProto parse_graph(std::string_view bytes, int depth);

std::string_view canonical_domain(std::string_view domain) {
  return domain == "ai.onnx" ? "" : domain;
}

void parse_opset(std::string_view bytes, Opsets& opsets) {
  for (ProtoReader field(bytes); field.next();) {
    if (field.number() == 2) opsets[canonical_domain(one_field(bytes, 1))] = field.integer();
  }
}

Dimension parse_dimension(std::string_view bytes) {
  Dimension dimension;
  for (ProtoReader field(bytes); field.next();) {
    if (field.number() == 1) dimension.size = std::max<int64_t>(field.integer(), -1);
    if (field.number() == 2) dimension.name = field.bytes();
    if (field.number() == 3) dimension.denotation = field.bytes();
  }
  return dimension;
}

void parse_tensor_type(std::string_view bytes, ValueInfo& info) {
  for (ProtoReader field(bytes); field.next();) {
    if (field.number() == 1) info.element_type = field.integer();
    if (field.number() != 2) continue;
    std::vector<Dimension>& shape = info.shape.emplace();
    for (ProtoReader axis(field.bytes()); axis.next();) {
      if (axis.number() == 1) shape.push_back(parse_dimension(axis.bytes()));
    }
  }
}

ValueInfo parse_value_info(std::string_view bytes) {
  constexpr uint32_t kSequenceType = 4;
  constexpr uint32_t kDenotation = 6;
  constexpr uint32_t kOptionalType = 9;
  ValueInfo info{.name = one_field(bytes, 1)};
  std::string_view type_bytes = one_field(bytes, 2);
  if (const std::string_view optional = one_field(type_bytes, kOptionalType); !optional.empty()) {
    info.is_optional = true;
    type_bytes = one_field(optional, 1);
  }
  for (ProtoReader type(type_bytes); type.next();) {
    if (type.number() == 1) {
      parse_tensor_type(type.bytes(), info);
    } else if (type.number() == kSequenceType) {
      ValueInfo item;
      parse_tensor_type(one_field(one_field(type.bytes(), 1), 1), item);
      info.is_tensor = false;
      info.item_element_type = item.element_type;
    } else if (type.number() != kDenotation) {
      info.is_tensor = false;
    }
  }
  return info;
}

Attribute parse_attribute(std::string_view bytes, int depth) {
  using Kind = Attribute::Kind;
  Attribute attribute;
  int64_t declared = 0;
  for (ProtoReader field(bytes); field.next();) {
    const uint32_t number = field.number();
    switch (number) {
      case 1: attribute.name = field.bytes(); break;
      case 2:
      case 7: field.reals32(attribute.floats); break;
      case 3:
      case 8: field.integers(attribute.ints); break;
      case 4:
      case 9: attribute.strings.push_back(field.bytes()); break;
      case 5: attribute.tensor = {field.bytes()}; break;
      case 6:
        attribute.graph = std::make_shared<GraphProto>(parse_graph(field.bytes(), depth + 1));
        break;
      case 20: declared = field.integer(); break;
      case 21: attribute.reference = field.bytes(); break;
      case 22: attribute.tensor = {field.bytes(), true}; break;
      default: break;
    }
    // The fields that hold values are numbered like the kinds, plus one.
    if (number >= 2 && number <= 9) attribute.kind = static_cast<Kind>(number - 1);
  }
  if (attribute.tensor.sparse) attribute.kind = Kind::Tensor;
  if (declared > 0 && declared <= static_cast<int>(Kind::Strings)) {
    attribute.kind = static_cast<Kind>(declared);
  }
  // Writers may leave out a value that is zero or empty.
  if (attribute.kind == Kind::Float) attribute.floats.resize(1);
  if (attribute.kind == Kind::Int) attribute.ints.resize(1);
  if (attribute.kind == Kind::String) attribute.strings.resize(1);
  if (attribute.kind == Kind::Graph && !attribute.graph) attribute.kind = Kind::Other;
  return attribute;
}

void add_free_names(const GraphProto& graph, std::set<std::string_view>& free) {
  std::set<std::string_view> bound = {""};
  for (const ValueInfo& input : graph.inputs) bound.insert(input.name);
  for (const NodeProto& node : graph.nodes) bound.insert(node.outputs.begin(), node.outputs.end());
  const auto read = [&](std::string_view name) {
    if (!bound.contains(name) && !graph.initializers.contains(name)) free.insert(name);
  };
  for (const NodeProto& node : graph.nodes) {
    for (const std::string_view name : node.inputs) read(name);
    for (const std::string_view name : node.captures) read(name);
  }
  for (const ValueInfo& output : graph.outputs) read(output.name);
}

NodeProto parse_node(std::string_view bytes, int depth) {
  NodeProto node;
  for (ProtoReader field(bytes); field.next();) {
    switch (field.number()) {
      case 1: node.inputs.push_back(field.bytes()); break;
      case 2: node.outputs.push_back(field.bytes()); break;
      case 3: node.name = field.bytes(); break;
      case 4: node.op = field.bytes(); break;
      case 5: node.attributes.push_back(parse_attribute(field.bytes(), depth)); break;
      case 7: node.domain = canonical_domain(field.bytes()); break;
      case 8: node.overload = field.bytes(); break;
      default: break;
    }
  }
  std::set<std::string_view> captures;
  for (const Attribute& attribute : node.attributes) {
    if (attribute.graph) add_free_names(*attribute.graph, captures);
  }
  node.captures.assign(captures.begin(), captures.end());
  return node;
}

GraphProto parse_graph(std::string_view bytes, int depth) {
  constexpr uint32_t kTensorName = 8;
  if (depth > kMaxNesting) {
    throw UserError(cat("the model's subgraphs nest deeper than the limit of ", kMaxNesting),
                    "flatten its control flow");
  }
  GraphProto graph;
  for (ProtoReader field(bytes); field.next();) {
    switch (field.number()) {
      case 1: graph.nodes.push_back(parse_node(field.bytes(), depth)); break;
      case 2: graph.name = field.bytes(); break;
      case 5: {
        const std::string_view tensor = field.bytes();
        graph.initializers[one_field(tensor, kTensorName)] = {tensor};
        break;
      }
      case 10: graph.doc_string = field.bytes(); break;
      case 11: graph.inputs.push_back(parse_value_info(field.bytes())); break;
      case 12: graph.outputs.push_back(parse_value_info(field.bytes())); break;
      case 13: graph.intermediates.push_back(parse_value_info(field.bytes())); break;
      case 15: {
        const std::string_view tensor = field.bytes();
        graph.initializers[one_field(one_field(tensor, 1), kTensorName)] = {tensor, true};
        break;
      }
      default: break;
    }
  }
  return graph;
}

void parse_function(std::string_view bytes, ModelProto& model) {
  FunctionProto function;
  for (ProtoReader field(bytes); field.next();) {
    switch (field.number()) {
      case 1: function.name = field.bytes(); break;
      case 4: function.body.inputs.push_back({.name = field.bytes()}); break;
      case 5: function.body.outputs.push_back({.name = field.bytes()}); break;
      case 7: function.body.nodes.push_back(parse_node(field.bytes(), 0)); break;
      case 9: parse_opset(field.bytes(), function.opsets); break;
      case 10: function.domain = canonical_domain(field.bytes()); break;
      case 11: function.defaults.push_back(parse_attribute(field.bytes(), 0)); break;
      case 13: function.overload = field.bytes(); break;
      default: break;
    }
  }
  const std::vector key = {function.domain, function.name, function.overload};
  model.functions[key] = std::move(function);
}

}  // namespace

std::string_view NodeProto::label() const {
  return name.empty() && !outputs.empty() ? outputs[0] : name;
}

bool NodeProto::is_identity() const {
  return op == "Identity" && domain.empty() && inputs.size() == 1 && attributes.empty();
}

const FunctionProto* ModelProto::function_of(const NodeProto& node) const {
  if (functions.empty()) return nullptr;
  const auto found = functions.find({node.domain, node.op, node.overload});
  return found == functions.end() ? nullptr : &found->second;
}

ModelProto parse_model(const MappedFile& file) {
  constexpr int64_t kFirstIrWithOpsets = 3;
  ModelProto model{.file = ModelFile(file)};
  bool has_graph = false;
  read_protobuf(file, "an ONNX model", [&] {
    for (ProtoReader field(file.bytes); field.next();) {
      switch (field.number()) {
        case 1: model.ir_version = field.integer(); break;
        case 2: model.producer_name = field.bytes(); break;
        case 4: model.domain = field.bytes(); break;
        case 5: model.model_version = field.integer(); break;
        case 6: model.doc_string = field.bytes(); break;
        case 7:
          model.graph = parse_graph(field.bytes(), 0);
          has_graph = true;
          break;
        case 8: parse_opset(field.bytes(), model.opsets); break;
        case 14: {
          const std::string_view entry = field.bytes();
          model.metadata_props[one_field(entry, 1)] = one_field(entry, 2);
          break;
        }
        case 25: parse_function(field.bytes(), model); break;
        default: break;
      }
    }
  });
  if (model.opsets.empty() && model.ir_version < kFirstIrWithOpsets) model.opsets[""] = 1;
  if (!has_graph || model.opsets.empty()) {
    throw UserError(cat(quote(file.path), " has no ", has_graph ? "opset" : "graph",
                        ", so it may be cut short after ", file.bytes.size(), " bytes"),
                    "download or export the model again");
  }
  for (auto& [key, function] : model.functions) {
    function.opsets.insert(model.opsets.begin(), model.opsets.end());
  }
  return model;
}

}  // namespace tw::onnx
