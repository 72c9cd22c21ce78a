#include "model/stateful_graph.h"

#include <algorithm>
#include <unordered_map>

#include "graph/rewriter.h"
#include "model/appends.h"
#include "model/graph_ports.h"
#include "model/last_positions.h"
#include "model/take_arm.h"

namespace tw {
namespace {

using WiredArgument = StateWiring::Argument;

class StateRewriter {
 public:
  StateRewriter(const Graph& graph, size_t variables, const RequestForm& form)
      : graph_(graph),
        variables_(variables),
        whole_(wiring_of(graph, variables, form)),
        rewriter_(graph),
        target_(rewriter_.target()) {
    const RequiredSizes required(graph, RequiredSizes::Where::Always);
    wiring_.updates.resize(whole_.updates.size());
    for (size_t pair = 0; pair < whole_.updates.size(); ++pair) {
      const std::string& name = form.layout->tensors[pair].pair.input;
      const ValueId past = graph.inputs()[input_position(graph, name)];
      const int output = whole_.updates[pair].value;
      appends_.push_back(output < 0
                             ? std::nullopt
                             : find_append(graph, required, past, graph.outputs()[output].value));
      // Exports leave even the width of a head open, and constant strides make better kernels.
      for (const Expr size : graph.type(past).shape) {
        const std::optional<int64_t> fixed = required.value_of(size);
        if (fixed && size.op() == Op::Symbol) rewriter_.replace_symbol(size, *fixed);
      }
    }
  }

  StatefulGraph run() {
    auto argument = whole_.arguments.begin();
    for (const Node& node : graph_.nodes()) {
      node.as<Input>() != nullptr ? add_input(node, *argument++) : rewriter_.copy(node);
    }
    for (const StateWiring::Result& result : whole_.results)
      wiring_.results.push_back({copy_output(result.output)});
    for (size_t pair = 0; pair < appends_.size(); ++pair) add_update(pair);
    for (size_t i = graph_.outputs().size() - variables_; i < graph_.outputs().size(); ++i)
      copy_output(i);
    wiring_.output_count = static_cast<int>(target_.outputs().size());
    return {std::move(target_), std::move(wiring_)};
  }

 private:
  void add_input(const Node& node, WiredArgument argument) {
    Rewriter::Draft draft = rewriter_.draft(node);
    std::erase_if(draft.node.defines, [&](Expr size) { return rewriter_.resized(size) != size; });
    if (argument.kind != WiredArgument::Buffer || !appends_[argument.index]) {
      wiring_.arguments.push_back(argument);
      return rewriter_.commit(node, std::move(draft));
    }
    const int pair = argument.index;
    const int axis = appends_[pair].value().axis;
    const Shape used = draft.output_types[0].shape;
    if (std::erase(draft.node.defines, used[axis]) > 0) {
      target_.add({.operation = Input{cat("the length of ", node.as<Input>()->name)},
                   .defines = {used[axis]},
                   .origins = node.origins},
                  {{DType::Bool, {used[axis], 0}}});
      wiring_.arguments.push_back({WiredArgument::Length, pair});
    }
    // Buffers of one length share a capacity, so that all layers can share their kernels.
    const int first = first_of_length_.try_emplace(used[axis], pair).first->second;
    const Expr capacity = symbol(cat("_capacity", first));
    if (first == pair) draft.node.defines.push_back(capacity);
    draft.output_types[0].shape[axis] = capacity;
    wiring_.updates[pair] = {.axis = axis, .capacity_of = first};
    wiring_.arguments.push_back(argument);
    rewriter_.commit(node, std::move(draft));
    const Expr element = target_.element(rewriter_[node.outputs[0]], vars_over(used));
    rewriter_.replace(node.outputs[0], target_.add_compute(used, {element}, node.origins));
  }

  void add_update(size_t pair) {
    const int output = whole_.updates[pair].value;
    StateWiring::Update& update = wiring_.updates[pair];
    if (output < 0) return;
    if (!appends_[pair]) {
      update.value = copy_output(output);
      return;
    }
    const Append& append = appends_[pair].value();
    const auto& [name, present] = graph_.outputs()[output];
    const Origins& origins = graph_.producer(present).origins;
    Shape shape = graph_.type(present).shape;
    const Expr length = std::exchange(shape[append.axis], append.count);
    update.value = add_output(name, value_of(shape, append.rows, origins));
    if (!append.start.defined()) return;
    update.starts = shared_output({shape[0]}, append.start, origins);
    update.length = shared_output({}, cast(DType::I64, length), origins);
  }

  /// A tensor of the target with these elements, which are in terms of the source.
  ValueId value_of(const Shape& shape, Expr element, const Origins& origins) {
    if (element.op() == Op::Load && graph_.type(element.id()).shape == shape &&
        std::ranges::equal(element.args(), vars_over(shape)))
      return rewriter_[element.id()];
    return target_.add_compute(rewriter_.resized(shape), {rewriter_.translate(element)}, origins);
  }

  int shared_output(const Shape& shape, Expr element, const Origins& origins) {
    const auto found = std::ranges::find_if(
        shared_, [&](const Shared& it) { return it.element == element && it.shape == shape; });
    if (found != shared_.end()) return found->output;
    const int output =
        add_output(cat("position ", shared_.size()), value_of(shape, element, origins));
    shared_.push_back({shape, element, output});
    return output;
  }

  int copy_output(size_t position) {
    const auto& [name, value] = graph_.outputs()[position];
    return add_output(name, rewriter_[value]);
  }

  int add_output(std::string name, ValueId value) {
    target_.add_output(std::move(name), value);
    return static_cast<int>(target_.outputs().size()) - 1;
  }

  struct Shared {
    Shape shape;
    Expr element;
    int output = 0;
  };

  const Graph& graph_;
  size_t variables_;
  StateWiring whole_;
  Rewriter rewriter_;
  Graph& target_;
  StateWiring wiring_;
  std::vector<std::optional<Append>> appends_;  ///< For each pair.
  std::unordered_map<Expr, int> first_of_length_;
  std::vector<Shared> shared_;
};

}  // namespace

StateWiring wiring_of(const Graph& graph, size_t variables, const RequestForm& form) {
  StateWiring wiring{.output_count = static_cast<int>(graph.outputs().size())};
  const auto fed = static_cast<int>(graph.inputs().size() - variables);
  for (int i = 0; i < std::ssize(graph.inputs()); ++i) {
    wiring.arguments.push_back(i < fed ? WiredArgument{WiredArgument::Fed, i}
                                       : WiredArgument{WiredArgument::Variable, i - fed});
  }
  std::vector<StateWiring::Result>& results = wiring.results;
  for (int i = 0; i + variables < graph.outputs().size(); ++i) results.push_back({i});
  if (form.layout == nullptr) return wiring;

  for (StateWiring::Result& result : results) {
    const std::vector<NamedAxis>& axes = form.layout->token_axes;
    const auto& [name, value] = graph.outputs()[result.output];
    const auto found = std::ranges::find(axes, name, &NamedAxis::name);
    if (found != axes.end() && found->axis < std::ssize(graph.type(value).shape))
      result.uncut_axis = found->axis;
  }
  for (const CarriedTensor& tensor : form.layout->tensors) {
    const int output = output_position(graph, tensor.pair.output);
    wiring.arguments[input_position(graph, tensor.pair.input)] = {
        WiredArgument::Buffer, static_cast<int>(wiring.updates.size())};
    wiring.updates.push_back({.value = tensor.stays && form.has_past ? -1 : output});
    std::erase_if(results, [&](const StateWiring::Result& it) { return it.output == output; });
  }
  return wiring;
}

StatefulGraph with_state(const Graph& graph, size_t variables, const RequestForm& form) {
  const StateLayout& layout = *form.layout;
  const Graph arm =
      layout.cache_flag ? take_arm(graph, layout.cache_flag->name, form.has_past) : graph;
  StatefulGraph result = StateRewriter(arm, variables, form).run();
  if (!form.slices || layout.token_axes.empty()) return result;
  result.graph = keep_last_positions(result.graph, layout.token_axes);
  result.wiring.arguments.insert(result.wiring.arguments.begin(), {WiredArgument::Last});
  return result;
}

}  // namespace tw
