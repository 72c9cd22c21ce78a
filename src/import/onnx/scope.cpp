#include "import/onnx/scope.h"

#include <unordered_set>

#include "import/onnx/custom_node.h"
#include "import/onnx/operators.h"
#include "import/onnx/sequence_flow.h"
#include "import/onnx/tensor_proto.h"

namespace tw::onnx {
namespace {

/// Functions that call functions can expand exponentially.
constexpr int64_t kMaxConvertedNodes = 1'000'000;

constexpr const char* kExportAgain = "the model is not valid ONNX; export it again";

Names names_of(const std::vector<ValueInfo>& infos) {
  Names names;
  for (const ValueInfo& info : infos) names.push_back(info.name);
  return names;
}

/// Orders nodes as in the file, except that each comes after those it `needs`.
std::vector<const NodeProto*> in_running_order(const GraphProto& graph,
                                               const std::vector<bool>& needed,
                                               const std::vector<std::vector<int>>& needs) {
  enum class Mark : uint8_t { New, Open, Done };
  std::vector<Mark> marks(graph.nodes.size(), Mark::New);
  std::vector<const NodeProto*> order;
  std::vector<int> pending;
  for (int index = static_cast<int>(graph.nodes.size()); index-- > 0;) {
    if (needed[index]) pending.push_back(index);
  }
  while (!pending.empty()) {
    const int index = pending.back();
    if (marks[index] != Mark::New) {
      if (marks[index] == Mark::Open) order.push_back(&graph.nodes[index]);
      marks[index] = Mark::Done;
      pending.pop_back();
      continue;
    }
    marks[index] = Mark::Open;
    for (const int need : needs[index]) {
      if (marks[need] == Mark::Open) {
        throw UserError(cat("the node ", quote(graph.nodes[need].label()), " depends on itself"),
                        kExportAgain);
      }
      if (marks[need] == Mark::New) pending.push_back(need);
    }
  }
  return order;
}

std::vector<Binding> run_converter(const Converter& converter, Call& call) {
  if (const auto* list = std::get_if<Sequence (*)(Call&)>(&converter)) return {{{}, (*list)(call)}};
  if (const auto* any = std::get_if<std::vector<Binding> (*)(Call&)>(&converter))
    return (*any)(call);
  const auto* one = std::get_if<Value (*)(Call&)>(&converter);
  const Values values =
      one != nullptr ? Values{(*one)(call)} : std::get<Values (*)(Call&)>(converter)(call);
  std::vector<Binding> results;
  for (const Value value : values)
    results.push_back({.tensor = value, .narrow = call.result_type()});
  return results;
}

}  // namespace

Dependencies find_dependencies(const GraphProto& graph, const Names& wanted,
                               FunctionRef<bool(std::string_view)> given) {
  std::unordered_map<std::string_view, int> producers;
  for (int index = 0; index < std::ssize(graph.nodes); ++index) {
    for (const std::string_view name : graph.nodes[index].outputs) {
      if (name.empty() || producers.emplace(name, index).second) continue;
      throw UserError(cat("two nodes make the tensor ", quote(name)), kExportAgain);
    }
  }
  Dependencies result;
  std::unordered_set<std::string_view> sources;
  std::vector<bool> needed(graph.nodes.size());
  std::vector<std::vector<int>> needs(graph.nodes.size());
  std::vector<int> pending;
  const auto read = [&](const Names& names, std::vector<int>& read_from) {
    for (const std::string_view name : names) {
      const auto found = producers.find(name);
      if (found == producers.end() || given(name)) {
        if (!name.empty() && sources.insert(name).second) result.sources.push_back(name);
        continue;
      }
      read_from.push_back(found->second);
      if (!needed[found->second]) pending.push_back(found->second);
      needed[found->second] = true;
    }
  };
  std::vector<int> roots;
  read(wanted, roots);
  while (!pending.empty()) {
    const int index = pending.back();
    pending.pop_back();
    read(graph.nodes[index].inputs, needs[index]);
    read(graph.nodes[index].captures, needs[index]);
  }
  result.nodes = in_running_order(graph, needed, needs);
  return result;
}

Scope::Scope(const ModelProto& model, const custom::Catalog& operators, Builder& builder,
             bool may_box)
    : model_(&model),
      operators_(&operators),
      graph_(&model.graph),
      builder_(&builder),
      root_(this),
      opsets_(&model.opsets),
      may_box_(may_box) {}

Scope::Scope(Scope& outer, const GraphProto& graph, Builder& builder)
    : model_(outer.model_),
      operators_(outer.operators_),
      graph_(&graph),
      builder_(&builder),
      root_(outer.root_),
      enclosing_(&outer),
      opsets_(outer.opsets_),
      function_attributes_(outer.function_attributes_),
      prefix_(outer.prefix_),
      depth_(outer.depth_ + 1) {
  if (depth_ > kMaxNesting) {
    throw UserError(cat("functions and subgraphs nest deeper than the limit of ", kMaxNesting),
                    "check that no function calls itself");
  }
}

int64_t Scope::opset(std::string_view domain) const {
  const auto found = opsets_->find(domain);
  if (found != opsets_->end()) return found->second;
  if (!domain.empty()) return 1;
  builder_->fail("the model does not say which ONNX opset it uses", kExportAgain);
}

Values Scope::evaluate_subgraph(const GraphProto& graph, Builder& builder,
                                const Values& arguments) {
  std::vector<Binding> bound;
  for (const Value argument : arguments) bound.push_back({argument});
  Values values;
  for (const Binding& binding : resolve_subgraph(graph, builder, bound)) {
    if (!binding.tensor.defined()) {
      throw UserError(
          cat("the output ", quote(graph.outputs[values.size()].name), " is not a tensor"),
          "export the model so that this subgraph returns only tensors, or declares their types");
    }
    if (binding.narrow != nullptr) {
      throw unsupported_type(
          cat("the subgraph's output ", quote(graph.outputs[values.size()].name)),
          binding.narrow->number);
    }
    values.push_back(binding.tensor);
  }
  return values;
}

std::vector<Binding> Scope::resolve_subgraph(const GraphProto& graph, Builder& builder,
                                             const std::vector<Binding>& arguments) {
  Scope inner(*this, graph, builder);
  // Old files list a subgraph's initializers among its inputs.
  bool fits = arguments.size() <= graph.inputs.size();
  for (size_t i = 0; i < graph.inputs.size(); ++i) {
    if (i < arguments.size()) {
      inner.bindings_[graph.inputs[i].name] = arguments[i];
    } else {
      fits &= graph.initializers.contains(graph.inputs[i].name);
    }
  }
  if (!fits) {
    builder.fail(
        cat("its subgraph takes ", graph.inputs.size(), " inputs, but is given ", arguments.size()),
        kExportAgain);
  }
  return inner.resolve(names_of(graph.outputs));
}

std::vector<Binding> Scope::resolve(const Names& wanted) {
  const auto given = [&](std::string_view name) { return bindings_.contains(name); };
  for (const NodeProto* node : find_dependencies(*graph_, wanted, given).nodes) convert(*node);
  std::vector<Binding> results;
  for (const std::string_view name : wanted) results.push_back(lookup(name, nullptr));
  return results;
}

Binding Scope::bind_initializer(std::string_view name, const TensorMessage& message) {
  builder_->set_origin(std::string(name), "Initializer");
  const StoredTensor stored = decode_tensor(message, model_->file);
  return bindings_[name] = {.tensor = add_stored_tensor(*builder_, stored),
                            .narrow = stored.narrow,
                            .initializer = stored.narrow != nullptr ? &message : nullptr};
}

Binding Scope::lookup(std::string_view name, const NodeProto* reader) {
  if (name.empty()) return {};
  if (const auto found = bindings_.find(name); found != bindings_.end()) return found->second;
  if (const auto found = graph_->initializers.find(name); found != graph_->initializers.end())
    return bind_initializer(name, found->second);
  if (enclosing_ == nullptr) {
    const std::string user = reader != nullptr ? cat("the node ", quote(reader->label()), " reads ")
                                               : "a graph returns ";
    throw UserError(cat(user, quote(name), ", which nothing makes"), kExportAgain);
  }
  Binding binding = enclosing_->lookup(name, reader);
  if (binding.initializer != nullptr) return bind_initializer(name, *binding.initializer);
  if (binding.tensor.defined()) binding.tensor = builder_->capture(binding.tensor);
  if (binding.sequence) {
    for (Value& item : binding.sequence->items) item = builder_->capture(item);
    if (auto& boxed = binding.sequence->boxed) boxed->boxes = builder_->capture(boxed->boxes);
  }
  return bindings_[name] = binding;
}

Attributes Scope::attributes_of(const NodeProto& node) const {
  Attributes attributes;
  for (const Attribute& attribute : node.attributes) {
    if (attribute.reference.empty()) {
      attributes[attribute.name] = &attribute;
    } else if (function_attributes_.contains(attribute.reference)) {
      attributes[attribute.name] = function_attributes_.at(attribute.reference);
    }
  }
  return attributes;
}

void Scope::convert(const NodeProto& node) {
  if (++root_->converted_nodes_ > kMaxConvertedNodes) {
    throw UserError(
        cat("the model expands to more than the limit of ", kMaxConvertedNodes, " nodes"),
        "split it into smaller models");
  }
  std::vector<Binding> inputs;
  for (const std::string_view name : node.inputs) inputs.push_back(lookup(name, &node));
  // Looked up now, so that no initializer takes over the builder's origin halfway through.
  for (const std::string_view name : node.captures) lookup(name, &node);
  const auto blame_node = [&] {
    builder_->set_origin(cat(prefix_, node.label()), std::string(node.op));
  };

  std::vector<Binding> results;
  blame_node();
  if (const auto* own = operators_->find(node.domain, node.op, cat(prefix_, node.label()))) {
    results = convert_custom(*own, attributes_of(node), inputs, *builder_);
  } else if (const FunctionProto* function = model_->function_of(node)) {
    results = inline_function(*function, node, inputs);
    blame_node();
  } else if (node.is_identity() && inputs[0].is_empty_optional) {
    results = inputs;
  } else {
    const Converter* converter = find_converter(node.domain, node.op);
    if (converter == nullptr) builder_->fail("this operator is not supported", "replace it");
    const bool with_sequence = passes_sequence(node, inputs);
    Call call(*this, node, attributes_of(node), std::move(inputs));
    results = with_sequence ? convert_sequence_flow(node, call) : run_converter(*converter, call);
    blame_node();  // An inlined subgraph leaves its own origin behind.
    call.check_all_used();
  }

  results.resize(std::max(results.size(), node.outputs.size()));
  for (size_t i = 0; i < node.outputs.size(); ++i) {
    if (node.outputs[i].empty()) continue;
    if (!results[i].tensor.defined() && !results[i].sequence && !results[i].is_empty_optional) {
      builder_->fail(cat("output ", i, " (", quote(node.outputs[i]), ") is not supported"),
                     "export the model for inference, without it");
    }
    bindings_.emplace(node.outputs[i], results[i]);  // A fed tensor keeps what was fed.
  }
}

std::vector<Binding> Scope::inline_function(const FunctionProto& function, const NodeProto& node,
                                            const std::vector<Binding>& inputs) {
  const GraphProto& body = function.body;
  if (inputs.size() > body.inputs.size()) {
    builder_->fail(cat("the function takes only ", body.inputs.size(), " inputs"), kExportAgain);
  }
  Scope inner(*this, body, *builder_);
  inner.enclosing_ = nullptr;
  inner.opsets_ = &function.opsets;
  inner.prefix_ = cat(prefix_, node.label(), '/');
  inner.function_attributes_ = attributes_of(node);
  for (const Attribute& fallback : function.defaults) {
    inner.function_attributes_.emplace(fallback.name, &fallback);
  }
  for (size_t i = 0; i < body.inputs.size(); ++i) {
    inner.bindings_[body.inputs[i].name] = i < inputs.size() ? inputs[i] : Binding();
  }
  Names wanted = names_of(body.outputs);
  for (size_t i = 0; i < wanted.size(); ++i) {
    if (i >= node.outputs.size() || node.outputs[i].empty()) wanted[i] = "";
  }
  return inner.resolve(wanted);
}

}  // namespace tw::onnx
