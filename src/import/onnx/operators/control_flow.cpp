#include "ops/control_flow.h"

#include <algorithm>

#include "import/onnx/operators/common.h"
#include "import/onnx/scope.h"
#include "import/onnx/sequence_flow.h"

namespace tw::onnx {
namespace {

Values convert_if(Call& call) {
  const GraphProto& if_true = call.graph("then_branch");
  const GraphProto& if_false = call.graph("else_branch");
  const auto arm = [&](const GraphProto& graph) {
    return [&](Builder& inner) { return call.scope().evaluate_subgraph(graph, inner, {}); };
  };
  return ops::branch(call.input(0), arm(if_true), arm(if_false));
}

/// Divides a body's `results` after the first `skipped` into carried values and slices.
ops::Iteration as_iteration(Call& call, const Values& results, int skipped, int carried) {
  if (std::ssize(results) < skipped + carried) call.reject("its body has too few outputs");
  const auto slices = results.begin() + skipped + carried;
  return {{results.begin() + skipped, slices}, {slices, results.end()}};
}

Value as_scalar(Value x, DType dtype, std::string_view role) {
  ops::expect_dtype(x, dtype, role);
  (void)ops::only_element(x, role);
  return ops::reshape(x, {});
}

/// Whether a Loop's body passes its condition on unchanged.
bool keeps_condition(const GraphProto& body) {
  if (body.inputs.size() < 2 || body.outputs.empty()) return false;
  const Names received = {body.inputs[1].name};
  const Names returned = {body.outputs[0].name};
  return received == returned || std::ranges::any_of(body.nodes, [&](const NodeProto& node) {
           return node.op == "Identity" && node.inputs == received && node.outputs == returned;
         });
}

}  // namespace

Values add_loop(Call& call, const GraphProto& body, const Values& initial, BodyEvaluator evaluate) {
  Builder& builder = call.builder();
  const Value limit =
      call.has_input(0) ? as_scalar(call.input(0), DType::I64, "the trip count") : Value();
  const Value enter = call.has_input(1) ? as_scalar(call.input(1), DType::Bool, "the condition")
                                        : ops::scalar(builder, DType::Bool, 1);
  const auto run_body = [&](Builder& inner, Value step, Values carried) {
    const Scope::LoopStep in_loop(call.scope(), step);
    const Shape flag_shape = call.has_input(1) ? call.input(1).shape() : Shape();
    carried.insert(carried.begin(), {step, ops::fill(inner, flag_shape, boolean(true))});
    const Values results = evaluate(inner, carried);
    ops::Iteration iteration = as_iteration(call, results, 1, static_cast<int>(initial.size()));
    iteration.again = as_scalar(results[0], DType::Bool, "the body's condition");
    return iteration;
  };

  // A loop that cannot stop early has stacks of a known height.
  const std::optional<std::vector<Expr>> known_limit =
      limit.defined() ? builder.known_sizes(limit) : std::nullopt;
  if (known_limit && keeps_condition(body) && builder.known_sizes(enter) == std::vector<Expr>{1}) {
    return ops::repeat(builder, max(known_limit->front(), 0), initial, run_body);
  }
  const auto within_limit = [&](Value flag, Value step) {
    return limit.defined() ? ops::binary(Op::And, flag,
                                         ops::binary(Op::Lt, step, step.builder().capture(limit)))
                           : flag;
  };
  Values with_counter = {ops::scalar(builder, DType::I64, 0)};
  with_counter.insert(with_counter.end(), initial.begin(), initial.end());
  const Values results =
      ops::loop_while(within_limit(enter, with_counter[0]), with_counter,
                      [&](Builder& inner, const Values& carried) {
                        ops::Iteration iteration =
                            run_body(inner, carried[0], {carried.begin() + 1, carried.end()});
                        const Value next = ops::map(carried[0], [](Expr step) { return step + 1; });
                        iteration.carried.insert(iteration.carried.begin(), next);
                        iteration.again = within_limit(iteration.again, next);
                        return iteration;
                      });
  return {results.begin() + 1, results.end()};
}

namespace {

Values convert_loop(Call& call) {
  const GraphProto& body = call.graph("body");
  return add_loop(call, body, call.inputs(2), [&](Builder& inner, const Values& arguments) {
    return call.scope().evaluate_subgraph(body, inner, arguments);
  });
}

/// A list attribute with one entry for each of `count` tensors, all 0 by default.
Dims entry_for_each(Call& call, std::string_view name, size_t count) {
  const Dims entries = call.has(name) ? call.ints(name) : Dims(count);
  if (entries.size() != count) call.reject(cat(name, " needs ", count, " entries"));
  return entries;
}

/// Repeats `body` over the first axis of `sequences`. It takes the states and then one step of
/// each.
Values scan_first_axis(Call& call, const Values& states, const Values& sequences,
                       const Dims& backwards, FunctionRef<Values(Builder&, const Values&)> body) {
  Builder& builder = sequences[0].builder();
  for (const Value sequence : sequences) ops::expect_min_rank(sequence, 1, "a scanned input");
  Expr count = sequences[0].dim(0);
  for (const Value sequence : sequences)
    count = builder.same_size(count, sequence.dim(0), "the scanned inputs differ in length");
  return ops::repeat(builder, count, states, [&](Builder& inner, Value step, Values arguments) {
    const Scope::LoopStep in_loop(call.scope(), step);
    for (size_t k = 0; k < sequences.size(); ++k) {
      const Expr time = ops::step_subscript(step, count, backwards[k] != 0);
      arguments.push_back(ops::step_slice(inner, sequences[k], 0, time));
    }
    return as_iteration(call, body(inner, arguments), 0, static_cast<int>(states.size()));
  });
}

Values convert_scan(Call& call) {
  const bool batched = call.opset() < 9;
  const GraphProto& graph = call.graph("body");
  const Values inputs = call.inputs(batched ? 1 : 0);
  const int64_t scanned = call.integer("num_scan_inputs");
  if (scanned < 1 || scanned > std::ssize(inputs)) call.reject("num_scan_inputs is out of range");
  const auto state_count = std::ssize(inputs) - scanned;
  const Dims backwards =
      entry_for_each(call, batched ? "directions" : "scan_input_directions", scanned);
  const Dims input_axes = entry_for_each(call, "scan_input_axes", scanned);

  const auto scan = [&](Builder& /*builder*/, const Values& operands) {
    Values sequences(operands.begin() + state_count, operands.end());
    for (int64_t k = 0; k < scanned; ++k)
      sequences[k] = ops::move_axis(sequences[k], input_axes[k], 0);
    return scan_first_axis(call, {operands.begin(), operands.begin() + state_count}, sequences,
                           backwards, [&](Builder& inner, const Values& arguments) {
                             return call.scope().evaluate_subgraph(graph, inner, arguments);
                           });
  };
  // In opset 8 every tensor has a batch axis, whose samples are scanned one by one.
  if (batched) return scan_first_axis(call, {}, inputs, Dims(inputs.size()), scan);

  Values results = scan(call.builder(), inputs);
  const size_t stacks = results.size() - state_count;
  const Dims prepends = entry_for_each(call, "scan_output_directions", stacks);
  const Dims output_axes = entry_for_each(call, "scan_output_axes", stacks);
  for (size_t k = 0; k < stacks; ++k) {
    Value& stack = results[state_count + k];
    stack = ops::move_axis(prepends[k] != 0 ? ops::reverse(stack, {0}) : stack, 0, output_axes[k]);
  }
  return results;
}

}  // namespace

OperatorTable control_flow_operators() {
  return {
      {"If", convert_if},
      {"Loop", convert_loop},
      {"Scan", convert_scan},
  };
}

}  // namespace tw::onnx
