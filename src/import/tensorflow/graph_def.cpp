#include "import/tensorflow/graph_def.h"

#include <algorithm>
#include <charconv>
#include <utility>

#include "base/error.h"
#include "import/tensorflow/tensor_proto.h"
#include "io/protobuf.h"

namespace tw::tf {
namespace {

std::pair<std::string_view, std::string_view> map_entry(std::string_view entry) {
  return {one_field(entry, 1), one_field(entry, 2)};
}

/// AttrValue and its ListValue number their fields alike, but for `func`.
void read_attr_element(ProtoReader& field, AttrValue& value) {
  const uint32_t function_field = value.is_list ? 9 : 10;
  if (field.number() == function_field) {
    value.kind = AttrValue::Kind::Function;
    value.bytes.push_back(one_field(field.bytes(), 1));
    return;
  }
  if (field.number() < 2 || field.number() > 8) return;
  value.kind = static_cast<AttrValue::Kind>(field.number() - 1);
  switch (value.kind) {
    case AttrValue::Kind::Float: field.reals32(value.floats); break;
    case AttrValue::Kind::Int:
    case AttrValue::Kind::Bool:
    case AttrValue::Kind::Type: field.integers(value.ints); break;
    default: value.bytes.push_back(field.bytes());
  }
}

NodeDef read_node(std::string_view message) {
  NodeDef node;
  for (ProtoReader field(message); field.next();) {
    switch (field.number()) {
      case 1: node.name = field.bytes(); break;
      case 2: node.op = field.bytes(); break;
      case 3: node.inputs.push_back(field.bytes()); break;
      case 5: {
        const auto [name, encoded] = map_entry(field.bytes());
        node.attributes.push_back({name, encoded});
        break;
      }
      default: break;
    }
  }
  return node;
}

NodeSet read_nodes(const std::vector<std::string_view>& messages) {
  NodeSet nodes;
  nodes.positions.reserve(messages.size());
  for (const std::string_view message : messages) {
    const NodeDef& node = nodes.all.emplace_back(read_node(message));
    if (!nodes.positions.emplace(node.name, nodes.all.size() - 1).second) {
      throw UserError(cat("the model has two nodes named ", quote(node.name)),
                      "export the model again");
    }
  }
  return nodes;
}

FunctionDef read_function(std::string_view message) {
  const std::string_view signature = one_field(message, 1);
  FunctionDef function{.name = one_field(signature, 1),
                       .nodes = read_nodes(all_fields(message, 3))};
  for (const std::string_view argument : all_fields(signature, 2)) {
    function.arguments.push_back(one_field(argument, 1));
  }
  std::map<std::string_view, std::string_view> returned;
  for (const std::string_view entry : all_fields(message, 4)) returned.insert(map_entry(entry));
  for (const std::string_view result : all_fields(signature, 3)) {
    function.result_names.push_back(one_field(result, 1));
    function.results.push_back(returned[function.result_names.back()]);
  }
  for (const std::string_view entry : all_fields(message, 6)) {
    function.effects.push_back(map_entry(entry).second);
  }
  // A map's order in the file is arbitrary; ours should not be.
  std::ranges::sort(function.effects);
  return function;
}

GraphDef read_graph(std::string_view message) {
  GraphDef graph{.nodes = read_nodes(all_fields(message, 1))};
  for (const std::string_view library : all_fields(message, 2)) {
    for (const std::string_view encoded : all_fields(library, 1)) {
      FunctionDef function = read_function(encoded);
      const std::string_view name = function.name;
      graph.functions.emplace(name, std::move(function));
    }
  }
  for (ProtoReader field(one_field(message, 4)); field.next();) {
    if (field.number() == 1) graph.version = static_cast<int>(field.integer());
  }
  return graph;
}

std::map<std::string_view, TensorInfo> read_tensor_infos(std::string_view signature,
                                                         uint32_t number) {
  std::map<std::string_view, TensorInfo> infos;
  for (const std::string_view entry : all_fields(signature, number)) {
    const auto [key, message] = map_entry(entry);
    TensorInfo& info = infos[key];
    for (ProtoReader field(message); field.next();) {
      if (field.number() == 1) info.tensor = field.bytes();
      if (field.number() == 2) info.dtype = dtype_of(field.integer());
      if (field.number() == 3) info.dims = read_shape(field.bytes());
    }
  }
  return infos;
}

Asset read_asset(std::string_view message) {
  return {.tensor = one_field(one_field(message, 1), 1), .filename = one_field(message, 2)};
}

/// TensorFlow 1 keeps the initialiser and the assets in collections.
void read_collection(std::string_view name, std::string_view collection, MetaGraph& meta) {
  if (name == "saved_model_main_op" || (name == "legacy_init_op" && meta.init_node.empty())) {
    meta.init_node = one_field(one_field(collection, 1), 1);
  } else if (name == "saved_model_assets" && meta.assets.empty()) {
    for (const std::string_view any : all_fields(one_field(collection, 5), 1)) {
      meta.assets.push_back(read_asset(one_field(any, 2)));
    }
  }
}

MetaGraph read_meta(std::string_view message, std::string_view format) {
  const std::string_view saver = one_field(message, 3);
  MetaGraph meta{.format = format,
                 .graph = read_graph(one_field(message, 2)),
                 .checkpoint_path_tensor = one_field(saver, 1),
                 .restore_node = one_field(saver, 3)};
  for (const std::string_view asset : all_fields(message, 6)) {
    meta.assets.push_back(read_asset(asset));
  }
  for (const std::string_view entry : all_fields(message, 4)) {
    const auto [name, collection] = map_entry(entry);
    read_collection(name, collection, meta);
  }
  for (const std::string_view entry : all_fields(message, 5)) {
    const auto [name, encoded] = map_entry(entry);
    Signature signature{read_tensor_infos(encoded, 1), read_tensor_infos(encoded, 2)};
    if (name == "__saved_model_init_op") {
      meta.init_node = signature.outputs[name].tensor;
    } else if (name != "__saved_model_train_op") {
      meta.signatures[name] = std::move(signature);
    }
  }
  return meta;
}

/// The graph tagged `serve` and least else (`gpu`, `tpu`), or the only one.
std::string_view serving_graph(std::string_view saved_model) {
  const std::vector<std::string_view> graphs = all_fields(saved_model, 2);
  if (graphs.size() == 1) return graphs.front();
  std::optional<std::string_view> best;
  size_t fewest_tags = SIZE_MAX;
  for (const std::string_view graph : graphs) {
    const std::vector<std::string_view> tags = all_fields(one_field(graph, 1), 4);
    if (std::ranges::count(tags, "serve") > 0 && tags.size() < fewest_tags) {
      best = graph;
      fewest_tags = tags.size();
    }
  }
  if (!best) {
    throw UserError("the SavedModel has no graph with the tag 'serve'",
                    "export the model for serving");
  }
  return *best;
}

}  // namespace

AttrValue Attribute::decode() const {
  AttrValue value;
  for (ProtoReader field(encoded); field.next();) {
    value = {.is_list = field.number() == 1};
    if (value.is_list) {
      for (ProtoReader element(field.bytes()); element.next();) read_attr_element(element, value);
    } else {
      read_attr_element(field, value);
    }
  }
  if (value.ints.empty() && value.floats.empty() && value.bytes.empty()) {
    value.kind = AttrValue::Kind::None;
  }
  return value;
}

const Attribute* NodeDef::find(std::string_view attribute) const {
  const auto found = std::ranges::find(attributes, attribute, &Attribute::name);
  return found == attributes.end() ? nullptr : &*found;
}

AttrValue NodeDef::value_of(std::string_view attribute, AttrValue::Kind kind) const {
  const Attribute* found = find(attribute);
  AttrValue value = found == nullptr ? AttrValue() : found->decode();
  return value.kind == kind ? value : AttrValue();
}

std::string describe(const NodeDef& node) { return cat(printable(node.op), ' ', quote(node.name)); }

const NodeDef* NodeSet::find(std::string_view name) const {
  const auto found = positions.find(name);
  return found == positions.end() ? nullptr : &all[found->second];
}

const FunctionDef* GraphDef::function(std::string_view name) const {
  const auto found = functions.find(name);
  return found == functions.end() ? nullptr : &found->second;
}

MetaGraph read_meta_graph(std::string_view bytes) {
  // Only a SavedModel starts with a number, the version of its schema.
  if (ProtoReader first(bytes); first.next() && first.number() == 1 && first.holds_integer()) {
    return read_meta(serving_graph(bytes), "TensorFlow SavedModel");
  }
  // Field 2 holds nodes in a MetaGraphDef, and functions in a GraphDef. Only nodes have a field 2.
  const std::vector<std::string_view> nested = all_fields(one_field(bytes, 2), 1);
  if (!nested.empty() && !one_field(nested.front(), 2).empty()) {
    return read_meta(bytes, "TensorFlow MetaGraph");
  }
  return {.format = "TensorFlow GraphDef", .graph = read_graph(bytes)};
}

TensorName parse_tensor_name(std::string_view text) {
  if (text.starts_with('^')) return {text.substr(1), TensorName::kControlPort};
  const size_t colon = text.rfind(':');
  if (colon == std::string_view::npos) return {text, 0};
  const std::string_view digits = text.substr(colon + 1);
  int port = 0;
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), port);
  if (error != std::errc() || end != digits.data() + digits.size() || port < 0) return {text, 0};
  return {text.substr(0, colon), port};
}

std::string printable(std::string_view op) {
  const std::string quoted = quote(op);
  return quoted.size() == op.size() + 2 && !op.empty() ? std::string(op) : quoted;
}

}  // namespace tw::tf
