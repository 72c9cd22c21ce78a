#include "import/onnx/boxed_flow.h"

#include <algorithm>

#include "import/onnx/boxed_sequence.h"
#include "import/onnx/operators/common.h"
#include "import/onnx/scope.h"
#include "import/onnx/sequence_flow.h"
#include "ops/control_flow.h"

namespace tw::onnx {
namespace {

Value plain_tensor(Call& call, const Binding& binding) {
  if (!binding.tensor.defined()) call.reject("it has a sequence where a tensor belongs");
  if (binding.narrow != nullptr) call.unsupported(cat("passing on ", binding.narrow->name));
  return binding.tensor;
}

/// A tensor or a sequence that crosses the border of a subgraph, where a sequence is its boxes.
struct Crossing {
  bool is_sequence = false;
  ItemType type;

  /// Widens `type` to hold for the binding's items too.
  Value send(Call& call, Builder& builder, const Binding& binding) {
    if (!is_sequence) return plain_tensor(call, binding);
    if (!binding.sequence) call.reject("it has a tensor where a sequence belongs");
    const BoxedItems items = boxed(builder, *binding.sequence);
    type = common_item_type(type, items.type);
    return items.boxes;
  }

  [[nodiscard]] Binding receive(Value value) const {
    if (!is_sequence) return {value};
    return {.sequence = Sequence{.boxed = BoxedItems{value, type}}};
  }

  bool operator==(const Crossing&) const = default;
};

/// A Loop's body has read its sequences under types that do not hold for what it adds to them.
struct ItemTypesGrew {};

/// A sequence that only grows at its end is not carried. Each iteration starts it empty, and its
/// new box is a scan output, so that the loop takes linear time.
class BoxedLoop {
 public:
  explicit BoxedLoop(Call& call) : call_(&call), body_(&call.graph("body")) {
    for (int position = 2; position < call.input_count(); ++position) {
      const Binding binding = call.binding(position);
      Crossing& state = states_.emplace_back(Crossing{binding.sequence.has_value()});
      initial_.push_back(state.send(call, call.builder(), binding));
      only_grows_.push_back(state.is_sequence && !appended_tensor(*body_, position - 2).empty());
    }
    if (body_->outputs.size() <= states_.size()) call.reject("its body has too few outputs");
  }

  /// Throws ItemTypesGrew if it must be called again.
  std::vector<Binding> add() {
    Values carried;
    for (size_t k = 0; k < states_.size(); ++k) {
      if (!only_grows_[k]) carried.push_back(initial_[k]);
    }
    const Values values = add_loop(*call_, *body_, carried, [&](Builder& inner, const Values& in) {
      return evaluate(inner, in);
    });
    auto next_carried = values.begin();
    auto next_stack = values.begin() + std::ssize(carried);
    std::vector<Binding> results;
    for (size_t k = 0; k < states_.size(); ++k) {
      results.push_back(states_[k].receive(
          only_grows_[k] ? ops::concat({initial_[k], *next_stack++}, 0) : *next_carried++));
    }
    for (; next_stack != values.end(); ++next_stack) results.push_back({*next_stack});
    return results;
  }

 private:
  Values evaluate(Builder& inner, const Values& inputs) {
    std::vector<Binding> arguments = {{inputs[0]}, {inputs[1]}};
    for (size_t k = 0, next = 2; k < states_.size(); ++k) {
      arguments.push_back(only_grows_[k] ? Binding{.sequence = Sequence()}
                                         : states_[k].receive(inputs[next++]));
    }
    const std::vector<Binding> results = call_->scope().resolve_subgraph(*body_, inner, arguments);
    Values outputs = {plain_tensor(*call_, results[0])};
    Values slices;
    bool types_grew = false;
    for (size_t k = 0; k < states_.size(); ++k) {
      const Crossing before = states_[k];
      const Value next = states_[k].send(*call_, inner, results[1 + k]);
      if (only_grows_[k]) {
        slices.push_back(ops::squeeze(next, {0}));
      } else {
        outputs.push_back(next);
        types_grew |= states_[k] != before;
      }
    }
    if (types_grew) throw ItemTypesGrew();
    outputs.insert(outputs.end(), slices.begin(), slices.end());
    for (const Binding& slice : std::span(results).subspan(1 + states_.size()))
      outputs.push_back(plain_tensor(*call_, slice));
    return outputs;
  }

  Call* call_;
  const GraphProto* body_;
  std::vector<Crossing> states_;
  Values initial_;
  std::vector<bool> only_grows_;
};

std::vector<Binding> map_listed_sequences(Call& call, const GraphProto& body,
                                          const std::vector<Binding>& inputs) {
  std::vector<Values> lists(body.outputs.size());
  const size_t count = call.sequence(0).items.size();
  for (size_t step = 0; step < count; ++step) {
    Values arguments;
    for (const Binding& input : inputs) {
      if (input.sequence && input.sequence->items.size() != count)
        call.reject("its sequences differ in length");
      arguments.push_back(input.sequence ? input.sequence->items[step] : input.tensor);
    }
    const Values items = call.scope().evaluate_subgraph(body, call.builder(), arguments);
    for (size_t k = 0; k < items.size(); ++k) lists[k].push_back(items[k]);
  }
  std::vector<Binding> results;
  for (const Values& items : lists) results.push_back({.sequence = Sequence{items}});
  return results;
}

}  // namespace

std::vector<Binding> branch_with_boxes(Call& call) {
  const GraphProto& if_true = call.graph("then_branch");
  const GraphProto& if_false = call.graph("else_branch");
  std::vector<Crossing> crossings;
  const auto arm = [&](const GraphProto& graph) {
    return [&](Builder& inner) {
      Values values;
      for (const Binding& result : call.scope().resolve_subgraph(graph, inner, {})) {
        if (crossings.size() == values.size()) crossings.push_back({result.sequence.has_value()});
        values.push_back(crossings[values.size()].send(call, inner, result));
      }
      return values;
    };
  };
  std::vector<Binding> results;
  for (const Value value : ops::branch(call.input(0), arm(if_true), arm(if_false)))
    results.push_back(crossings[results.size()].receive(value));
  return results;
}

std::vector<Binding> loop_with_boxes(Call& call) {
  for (BoxedLoop loop(call);;) {
    try {
      return loop.add();
    } catch (const ItemTypesGrew&) {
      // Each time, a type becomes known or a size open, so this ends.
    }
  }
}

std::vector<Binding> map_sequences(Call& call) {
  Builder& builder = call.builder();
  const GraphProto& body = call.graph("body");
  std::vector<Binding> inputs;
  for (int k = 0; k < call.input_count(); ++k) inputs.push_back(call.binding(k));
  const auto is_boxed = [](const Binding& in) { return in.sequence && in.sequence->boxed; };
  if (std::ranges::none_of(inputs, is_boxed)) return map_listed_sequences(call, body, inputs);

  Expr count = boxed(builder, call.sequence(0)).boxes.dim(0);
  for (Binding& input : inputs) {
    if (!input.sequence) continue;
    const BoxedItems items = boxed(builder, *input.sequence);
    count = builder.same_size(count, items.boxes.dim(0), "its sequences differ in length");
    input.sequence = Sequence{.boxed = items};
  }
  std::vector<Crossing> crossings(body.outputs.size(), {true});
  const Values stacks =
      ops::repeat(builder, count, {}, [&](Builder& inner, Value step, const Values&) {
        const Scope::LoopStep in_loop(call.scope(), step);
        Values arguments;
        for (const Binding& input : inputs) {
          arguments.push_back(input.sequence ? boxed_item(boxed(inner, *input.sequence),
                                                          ops::step_subscript(step, count))
                                             : inner.capture(input.tensor));
        }
        ops::Iteration iteration;
        for (const Value item : call.scope().evaluate_subgraph(body, inner, arguments)) {
          const Value box =
              crossings[iteration.slices.size()].send(call, inner, {.sequence = Sequence{{item}}});
          iteration.slices.push_back(ops::squeeze(box, {0}));
        }
        return iteration;
      });
  std::vector<Binding> results;
  for (size_t k = 0; k < stacks.size(); ++k) results.push_back(crossings[k].receive(stacks[k]));
  return results;
}

}  // namespace tw::onnx
