#include "import/onnx/source.h"

#include <algorithm>
#include <cctype>
#include <set>

#include "import/half_precision.h"
#include "import/onnx/boxed_sequence.h"
#include "import/onnx/interface.h"
#include "import/onnx/operators.h"
#include "import/onnx/scope.h"
#include "import/onnx/tensor_proto.h"

namespace tw::onnx {
namespace {

/// Chooses the symbols for the open sizes of a model's inputs.
class InputSymbols {
 public:
  explicit InputSymbols(const std::vector<const ValueInfo*>& inputs) {
    // The first leading size is the batch. Exporters that make up names give each input its own.
    for (const ValueInfo* input : inputs) {
      if (!input->shape || input->shape->empty()) continue;
      const Dimension& leading = input->shape->front();
      if (leading.size >= 0 || leading.name.empty()) continue;
      if (named_.empty() || is_made_up(leading.name)) named_[leading.name] = symbol("N");
    }
  }

  Expr for_axis(std::string_view input, size_t axis, std::string_view name) {
    if (name.empty() || name == "?") return axis == 0 ? symbol("N") : unique(cat(input, '_', axis));
    Expr& known = named_[name];
    if (!known.defined()) known = unique(std::string(name));
    return known;
  }

 private:
  static bool is_made_up(std::string_view name) {
    return name.starts_with("unk__") || name.find("_dynamic_axes_") != std::string_view::npos;
  }

  /// A symbol that reads like `wish`, as far as an identifier can.
  Expr unique(std::string wish) {
    std::ranges::replace_if(wish, [](unsigned char c) { return std::isalnum(c) == 0; }, '_');
    if (std::isalpha(static_cast<unsigned char>(wish[0])) == 0) wish.insert(0, "n");
    std::string name = wish;
    while (!taken_.insert(name).second) name = cat(wish, '_', ++suffix_);
    return symbol(name);
  }

  std::map<std::string_view, Expr> named_;
  std::set<std::string> taken_ = {"N"};
  int suffix_ = 1;
};

TensorType input_type(const ValueInfo& info, const Feed& feed, InputSymbols& symbols) {
  const std::string subject = cat("the input ", quote(info.name));
  if (!info.is_tensor) {
    throw UserError(cat(subject, " is a sequence or a map, which is not supported"),
                    "export the model with tensors as its inputs");
  }
  const std::optional<DType> dtype =
      info.element_type != 0 ? dtype_of(info.element_type) : feed.dtype;
  if (!dtype && info.element_type != 0) throw unsupported_type(subject, info.element_type);
  if (!dtype || (!info.shape && !feed.dims)) {
    throw NeedsSpecialization(
        cat("the model declares no ", dtype ? "rank" : "type", " for ", subject), {});
  }
  const Dims fed = feed.dims.value_or(Dims());
  const std::vector<Dimension> declared = info.shape.value_or(std::vector<Dimension>(fed.size()));
  TensorType type{*dtype};
  for (size_t axis = 0; axis < declared.size(); ++axis) {
    int64_t size = declared[axis].size;
    if (size < 0 && fed.size() == declared.size()) size = fed[axis];
    type.shape.push_back(size >= 0 ? size : symbols.for_axis(info.name, axis, declared[axis].name));
  }
  return type;
}

/// Counts operators, also those in subgraphs and, once each, those in local functions.
void count_operators(const ModelProto& model, const custom::Catalog& operators,
                     std::vector<const NodeProto*> nodes, ModelSummary& summary) {
  std::set<const FunctionProto*> seen;
  const auto add_nodes = [&](const GraphProto& graph) {
    for (const NodeProto& node : graph.nodes) nodes.push_back(&node);
  };
  for (size_t next = 0; next < nodes.size(); ++next) {
    const NodeProto& node = *nodes[next];
    const std::string name = qualified_name(node.domain, node.op);
    ++summary.operator_counts[name];
    for (const Attribute& attribute : node.attributes) {
      if (attribute.graph) add_nodes(*attribute.graph);
    }
    if (operators.find(node.domain, node.op, node.label()) != nullptr) continue;
    if (const FunctionProto* function = model.function_of(node)) {
      if (seen.insert(function).second) add_nodes(function->body);
    } else if (find_converter(node.domain, node.op) == nullptr) {
      summary.unsupported.emplace(name, node.label());
    }
  }
}

void check_opset(const Opsets& opsets, const MappedFile& file) {
  const auto found = opsets.find("");
  if (found == opsets.end() || (found->second >= 1 && found->second <= kNewestOpset)) return;
  throw UserError(cat(quote(file.path), " uses ONNX opset ", found->second, ", which is ",
                      found->second < 1 ? "outside" : "newer than", " the supported range of 1 to ",
                      kNewestOpset),
                  cat("export the model with opset ", kNewestOpset, " or lower"));
}

/// A sequence gives an output for each item, which must not take a name among `all`.
void add_output(Builder& builder, std::string_view name, const Binding& result, const Names& all) {
  if (result.narrow != nullptr)
    throw unsupported_type(cat("the output ", quote(name)), result.narrow->number);
  if (result.is_empty_optional) {
    throw NeedsSpecialization(
        UserError(cat("the output ", quote(name), " is an optional that has no value"),
                  "feed the optional inputs, or choose other outputs with --output"));
  }
  if (!result.sequence) {
    builder.output(std::string(name), result.tensor);
    return;
  }
  if (result.sequence->boxed) throw NeedsListedSequences();
  const Values& items = result.sequence->items;
  for (size_t i = 0; i < items.size(); ++i) {
    std::string item = cat(name, '[', i, ']');
    if (std::ranges::count(all, item) > 0) {
      throw UserError(
          cat("the output ", quote(item), " is named like an item of the sequence ", quote(name)),
          "rename one of them");
    }
    builder.output(std::move(item), items[i]);
  }
}

class OnnxSource : public ModelSource {
 public:
  explicit OnnxSource(const MappedFile& file) : model_(parse_model(file)) {
    check_opset(model_.opsets, file);
    for (const auto& [key, function] : model_.functions) check_opset(function.opsets, file);
    open_weights_files(model_);

    const GraphProto& graph = model_.graph;
    for (const auto& [name, tensor] : graph.initializers) tensors_[name] = {.name = name};
    for (const NodeProto& node : graph.nodes) {
      for (const std::string_view name : node.outputs) tensors_[name] = {.name = name};
    }
    for (const auto* infos : {&graph.intermediates, &graph.outputs}) {
      for (const ValueInfo& info : *infos) {
        if (tensors_.contains(info.name)) tensors_[info.name] = info;
      }
    }
    for (const ValueInfo& input : graph.inputs) tensors_[input.name] = input;
    tensors_.erase("");
  }

  [[nodiscard]] ModelSummary summarize(const ImportRequest& request) const override {
    const Selection selection = select_part(request);
    ModelSummary summary{.format = "ONNX"};
    if (model_.opsets.contains("")) summary.format += cat(", opset ", model_.opsets.at(""));
    for (const ValueInfo* input : selection.inputs) summary.inputs.push_back(as_declared(*input));
    std::vector<const ValueInfo*> outputs;
    for (const std::string_view name : selection.outputs) {
      outputs.push_back(&tensors_.at(name));
      summary.outputs.push_back(as_declared(*outputs.back()));
    }
    const auto is_optional = [&](const Feed& feed) {
      const auto found = tensors_.find(feed.name);
      return model_.graph.initializers.contains(feed.name) ||
             (found != tensors_.end() && found->second.is_optional);
    };
    const bool whole = request.outputs.empty() && std::ranges::all_of(request.feeds, is_optional);
    summary.onnx =
        describe_interface(model_, whole ? required_inputs(model_) : selection.inputs, outputs);
    count_operators(model_, request.operators, selection.nodes, summary);
    return summary;
  }

  [[nodiscard]] ImportedModel import(const ImportRequest& request) const override {
    const Selection selection = select_part(request);
    refuse_unsupported(selection, request.operators);
    const AssumptionLog log_before = request.log != nullptr ? *request.log : AssumptionLog();
    for (bool may_box = true, draws = false;;) {
      try {
        return import_part(request, selection, may_box, draws);
      } catch (const NeedsListedSequences&) {
        if (!may_box) throw;
        may_box = false;
      } catch (const ops::NeedsRandomKey&) {
        draws = true;
      }
      if (request.log != nullptr) *request.log = log_before;
    }
  }

 private:
  /// The part of the model that a request asks for.
  struct Selection {
    std::map<std::string_view, const Feed*> feeds;
    std::vector<const ValueInfo*> inputs;
    Names outputs;
    std::vector<const NodeProto*> nodes;
  };

  [[nodiscard]] ImportedModel import_part(const ImportRequest& request, const Selection& selection,
                                          bool may_box, bool draws) const {
    Builder builder(request.log);
    Scope scope(model_, request.operators, builder, may_box);
    InputSymbols symbols(selection.inputs);
    for (const ValueInfo* info : selection.inputs) {
      const auto found = selection.feeds.find(info->name);
      const Feed feed = found != selection.feeds.end() ? *found->second : Feed();
      builder.set_origin(std::string(info->name), "Input");
      const Value input = builder.input(std::string(info->name), input_type(*info, feed, symbols));
      scope.bind(info->name, feed.value ? builder.constant(*feed.value) : input);
    }
    bool lacks_optional = false;
    for (const ValueInfo& input : model_.graph.inputs) {
      const bool has_value =
          selection.feeds.contains(input.name) || model_.graph.initializers.contains(input.name);
      if (!input.is_optional || has_value) continue;
      scope.bind_empty_optional(input.name);
      lacks_optional = true;
    }
    const Value key = draws ? ops::add_random_key(builder) : Value();
    scope.set_random_key(key);
    std::vector<Binding> results;
    try {
      results = scope.resolve(selection.outputs);
    } catch (const InvalidArguments& refusal) {
      if (lacks_optional) throw NeedsSpecialization(refusal);
      throw;
    }
    for (size_t i = 0; i < results.size(); ++i)
      add_output(builder, selection.outputs[i], results[i], selection.outputs);
    ImportedModel imported;
    if (draws) imported.variables.push_back(ops::finish_random_key(key));
    imported.graph = compute_halves_in_float32(builder.finish());
    return imported;
  }

  [[nodiscard]] Names select_outputs(const ImportRequest& request) const {
    Names declared;
    for (const ValueInfo& output : model_.graph.outputs) declared.push_back(output.name);
    Names wanted(request.outputs.begin(), request.outputs.end());
    if (wanted.empty()) wanted = declared;
    if (wanted.empty()) throw UserError("the model declares no outputs", "name one with --output");
    for (const std::string_view name : wanted) {
      if (tensors_.contains(name)) continue;
      std::string list;
      for (const std::string_view output : declared) list += cat(' ', quote(output));
      throw UserError(cat("the model makes no tensor ", quote(name)),
                      cat("name a tensor that it makes; it declares the outputs", list));
    }
    return wanted;
  }

  [[nodiscard]] Selection select_part(const ImportRequest& request) const {
    if (!request.signature.empty()) {
      throw UserError("an ONNX model has no signatures", "leave out --signature");
    }
    Selection selection{.outputs = select_outputs(request)};
    for (const Feed& feed : request.feeds) {
      if (tensors_.contains(feed.name)) selection.feeds[feed.name] = &feed;
    }
    const auto is_fed = [&](std::string_view name) { return selection.feeds.contains(name); };
    Dependencies dependencies = find_dependencies(model_.graph, selection.outputs, is_fed);
    selection.nodes = std::move(dependencies.nodes);

    // An input with an initializer has that as its default, and is a constant unless it is fed.
    const std::set<std::string_view> read(dependencies.sources.begin(), dependencies.sources.end());
    std::set<std::string_view> added;
    const auto add_input = [&](std::string_view name) {
      if (added.insert(name).second) selection.inputs.push_back(&tensors_.at(name));
    };
    for (const ValueInfo& input : model_.graph.inputs) {
      const bool required = read.contains(input.name) && !input.is_optional &&
                            !model_.graph.initializers.contains(input.name);
      if (required || is_fed(input.name)) add_input(input.name);
    }
    for (const Feed& feed : request.feeds) {
      if (is_fed(feed.name)) add_input(feed.name);
    }
    return selection;
  }

  void refuse_unsupported(const Selection& selection, const custom::Catalog& operators) const {
    ModelSummary summary;
    count_operators(model_, operators, selection.nodes, summary);
    if (summary.unsupported.empty()) return;
    std::string list;
    for (const auto& [op, node] : summary.unsupported) {
      list += cat(list.empty() ? "" : ", ", quote(op), " (node ", quote(node), ')');
    }
    throw UserError(cat("the model uses operators that are not supported: ", list),
                    "define them with --operators, choose tensors before them with --output, or "
                    "export it without them");
  }

  ModelProto model_;
  /// Every tensor of the main graph, with whatever is declared about it.
  std::map<std::string_view, ValueInfo> tensors_;
};

}  // namespace

bool looks_like_model(std::string_view bytes) {
  // A ModelProto starts with its small ir_version, and goes on with one of its own fields.
  // A SavedModel starts with a 1 there too, but its second field is the last, and is never short.
  constexpr char kVersionTag = 0x08;
  constexpr std::string_view kNextTags = "\x12\x1a\x22\x28\x32\x3a\x42\x72";
  constexpr char kLargestVersion = 0x3f;
  if (bytes.size() < 4 || bytes[0] != kVersionTag) return false;
  if (bytes[1] < 1 || bytes[1] > kLargestVersion) return false;
  if (kNextTags.find(bytes[2]) == std::string_view::npos) return false;
  const auto length = static_cast<uint8_t>(bytes[3]);
  return bytes[1] > 1 || bytes[2] != kNextTags[0] || (length < 0x80 && length + 4U < bytes.size());
}

std::unique_ptr<ModelSource> open_model(const MappedFile& file) {
  return std::make_unique<OnnxSource>(file);
}

}  // namespace tw::onnx
