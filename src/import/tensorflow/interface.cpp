#include "import/tensorflow/interface.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "import/tensorflow/tensor_proto.h"

namespace tw::tf {
namespace {

/// The graph of a tf.function that was not frozen also has placeholders, for its variables.
bool is_placeholder(const NodeDef& node) {
  return (node.op == "Placeholder" || node.op == "PlaceholderV2") && !gives_resource(node);
}

bool starts_with_any(std::string_view op, std::initializer_list<std::string_view> prefixes) {
  return std::ranges::any_of(prefixes, [&](std::string_view p) { return op.starts_with(p); });
}

std::string list_names(const std::vector<std::string_view>& names) {
  constexpr size_t kMostListed = 12;
  std::string list = names.empty() ? "none" : "";
  for (size_t k = 0; k < std::min(names.size(), kMostListed); ++k) {
    list += cat(k == 0 ? "" : ", ", quote(names[k]));
  }
  if (names.size() > kMostListed) list += cat(" and ", names.size() - kMostListed, " more");
  return list;
}

template <typename Map>
std::vector<std::string_view> keys_of(const Map& map) {
  std::vector<std::string_view> keys;
  keys.reserve(map.size());
  for (const auto& [key, value] : map) keys.push_back(key);
  return keys;
}

/// Whether a node saves, initialises, trains or logs, so that nothing after it is a result.
bool is_housekeeping(const NodeDef& node) {
  return starts_with_any(node.op, {"Save", "Restore", "MergeV2Checkpoints", "ShardedFile", "Apply",
                                   "ResourceApply", "SparseApply", "ResourceSparseApply",
                                   "VarIsInitializedOp", "IsVariableInitialized"}) ||
         node.op.ends_with("Summary");
}

/// Whether a node gives no tensor, or none that is of use by itself.
bool is_plumbing(const NodeDef& node) {
  return starts_with_any(node.op, {"NoOp", "Assert", "Assign", "Switch", "RefSwitch", "Enter",
                                   "InitializeTable", "LookupTableImport", "HashTable", "Var",
                                   "ResourceScatter", "TensorArrayClose", "PrintV2"});
}

/// The nodes that are among `marked`, or come after one that is.
std::vector<bool> downstream(const std::vector<std::vector<int>>& readers,
                             std::vector<int> marked) {
  std::vector<bool> reached(readers.size());
  while (!marked.empty()) {
    const int n = marked.back();
    marked.pop_back();
    if (reached[n]) continue;
    reached[n] = true;
    marked.insert(marked.end(), readers[n].begin(), readers[n].end());
  }
  return reached;
}

/// The nodes whose results nothing reads. Of these, only the likeliest kind is given: those that
/// depend on a placeholder, else loop results, else other computed ones, else bare constants.
std::vector<std::string_view> find_sinks(const NodeSet& nodes) {
  std::vector<std::vector<int>> readers(nodes.all.size());
  std::vector<bool> is_used(nodes.all.size());
  std::vector<int> placeholders;
  std::vector<int> housekeeping;
  for (int n = 0; n < std::ssize(nodes.all); ++n) {
    const NodeDef& node = nodes.all[n];
    if (node.op.starts_with("Placeholder")) placeholders.push_back(n);
    if (is_housekeeping(node)) housekeeping.push_back(n);
    for (const std::string_view input : node.inputs) {
      const TensorName name = parse_tensor_name(input);
      const auto source = nodes.positions.find(name.node);
      if (source == nodes.positions.end()) continue;
      readers[source->second].push_back(n);
      if (name.port >= 0 || node.op != "NoOp") is_used[source->second] = true;
      // A copy of a Switch's output that nothing reads only marks an arm.
      if (node.op == "Identity" && nodes.all[source->second].op == "Switch") is_used[n] = true;
    }
  }
  const std::vector<bool> is_fed = downstream(readers, placeholders);
  const std::vector<bool> is_chore = downstream(readers, housekeeping);
  std::array<std::vector<std::string_view>, 4> kinds;
  for (size_t n = 0; n < nodes.all.size(); ++n) {
    const NodeDef& node = nodes.all[n];
    if (is_used[n] || is_chore[n] || is_plumbing(node)) continue;
    size_t kind = 2;
    if (is_fed[n]) kind = node.op == "Exit" ? 1 : 0;
    if (node.inputs.empty() || node.op.starts_with("Placeholder")) kind = 3;
    kinds[kind].push_back(node.name);
  }
  const auto* best = std::ranges::find_if(kinds, [](const auto& kind) { return !kind.empty(); });
  return best == kinds.end() ? std::vector<std::string_view>() : *best;
}

/// Null if the model has none.
const Signature* find_signature(const MetaGraph& meta, std::string_view name) {
  if (name.empty() && meta.signatures.size() <= 1) {
    return meta.signatures.empty() ? nullptr : &meta.signatures.begin()->second;
  }
  const auto found = meta.signatures.find(name.empty() ? "serving_default" : name);
  if (found != meta.signatures.end()) return &found->second;
  throw UserError(name.empty() ? "the model has several signatures, and none is 'serving_default'"
                               : cat("the model has no signature ", quote(name)),
                  meta.signatures.empty()
                      ? "leave out --signature"
                      : cat("pick one with --signature: ", list_names(keys_of(meta.signatures))));
}

Port port_of_signature(std::string_view key, const TensorInfo& info) {
  const TensorName tensor = parse_tensor_name(info.tensor);
  if (tensor.node.empty() || tensor.port < 0) {
    throw UserError(
        cat("the signature's ", quote(key), " is not a dense tensor"),
        "export a signature that has the parts of sparse and ragged tensors as tensors");
  }
  return {tensor, {std::string(key), info.dtype, info.dims}};
}

std::optional<DType> dtype_in(const NodeDef& node, std::string_view attribute) {
  const AttrValue value = node.value_of(attribute, AttrValue::Kind::Type);
  return value.ints.size() == 1 ? dtype_of(value.ints[0]) : std::nullopt;
}

/// A tensor as its node declares it. Nothing if there is no such node.
std::optional<Port> port_of_tensor(const GraphDef& graph, std::string_view name) {
  const TensorName tensor = parse_tensor_name(name);
  const NodeDef* node = graph.nodes.find(tensor.node);
  if (node == nullptr || tensor.port < 0) return std::nullopt;
  Port port{tensor, {.name = std::string(name)}};
  const bool is_input = node->op.starts_with("Placeholder");
  if (tensor.port > 0) return is_input ? std::nullopt : std::optional(port);
  if (is_input || node->op == "Const") port.declared.dtype = dtype_in(*node, "dtype");
  const AttrValue shape = node->value_of("shape", AttrValue::Kind::Shape);
  if (is_input && !shape.bytes.empty()) port.declared.dims = read_shape(shape.bytes.back());
  // Old files cannot tell a scalar from an unknown shape.
  constexpr int kFirstVersionWithScalars = 22;
  if (node->op == "Placeholder" && graph.version < kFirstVersionWithScalars &&
      port.declared.dims == Dims()) {
    port.declared.dims = std::nullopt;
  }
  return port;
}

/// Inner tensors declare no type. But floats that a node on floats gives are of that node's type.
void infer_fed_dtype(const GraphDef& graph, Port& port) {
  const NodeDef* node = graph.nodes.find(port.tensor.node);
  if (port.declared.dtype || node == nullptr || !is_float(port.feed->dtype.value_or(DType::Bool))) {
    return;
  }
  for (const std::string_view attribute : {"DstT", "out_type", "Tout", "dtype", "Tparams", "T"}) {
    const std::optional<DType> dtype = dtype_in(*node, attribute);
    if (!dtype) continue;
    if (is_float(*dtype) && !node->op.starts_with("Resize")) port.declared.dtype = dtype;
    return;
  }
}

std::vector<Port> find_inputs(const GraphDef& graph, const Signature* signature,
                              const std::vector<Feed>& feeds) {
  std::vector<Port> inputs;
  if (signature != nullptr) {
    for (const auto& [key, info] : signature->inputs)
      inputs.push_back(port_of_signature(key, info));
  }
  const size_t key_count = inputs.size();
  std::map<TensorName, size_t> positions;
  std::map<std::string, size_t, std::less<>> keys;
  for (size_t k = 0; k < key_count; ++k) {
    positions[inputs[k].tensor] = keys[inputs[k].declared.name] = k;
  }
  const auto position_of = [&](std::string_view name) -> std::optional<size_t> {
    const std::optional<Port> port = port_of_tensor(graph, name);
    if (!port) return std::nullopt;
    const auto [entry, is_new] = positions.try_emplace(port->tensor, inputs.size());
    if (is_new) inputs.push_back(*port);
    return entry->second;
  };
  for (const NodeDef& node : graph.nodes.all) {
    if (is_placeholder(node)) (void)position_of(node.name);
  }
  for (const Feed& feed : feeds) {
    const auto key = keys.find(feed.name);
    const std::optional<size_t> position = key != keys.end() ? key->second : position_of(feed.name);
    if (!position) continue;
    Port& port = inputs[*position];
    if (port.feed != nullptr && port.feed->name != feed.name) {
      throw UserError(
          cat(quote(port.feed->name), " and ", quote(feed.name), " are the same tensor"),
          "give only one of them");
    }
    port.feed = &feed;
    port.declared.name = feed.name;
    infer_fed_dtype(graph, port);
  }
  std::erase_if(inputs, [&](const Port& port) {
    const NodeDef* node = graph.nodes.find(port.tensor.node);
    return port.feed == nullptr && node != nullptr && node->op == "PlaceholderWithDefault";
  });
  return inputs;
}

std::vector<Port> find_outputs(const GraphDef& graph, const Signature* signature,
                               const std::vector<std::string>& asked) {
  const auto defaults = [&] {
    return signature != nullptr ? keys_of(signature->outputs) : find_sinks(graph.nodes);
  };
  const std::vector<std::string_view> names =
      asked.empty() ? defaults() : std::vector<std::string_view>(asked.begin(), asked.end());
  if (names.empty()) {
    throw UserError("the model has no outputs", "check the file, or name a tensor with --output");
  }
  std::vector<Port> outputs;
  for (const std::string_view name : names) {
    if (signature != nullptr && signature->outputs.contains(name)) {
      outputs.push_back(port_of_signature(name, signature->outputs.at(name)));
    } else if (const std::optional<Port> port = port_of_tensor(graph, name)) {
      outputs.push_back(*port);
    } else {
      throw UserError(cat("the model has no ", signature != nullptr ? "output or " : "", "node ",
                          quote(name), "; its outputs are: ", list_names(defaults())),
                      "check the name, and that the file is complete");
    }
  }
  return outputs;
}

}  // namespace

Interface find_interface(const MetaGraph& meta, const ImportRequest& request) {
  const Signature* signature = find_signature(meta, request.signature);
  return {find_inputs(meta.graph, signature, request.feeds),
          find_outputs(meta.graph, signature, request.outputs)};
}

}  // namespace tw::tf
