#include "import/onnx/sequence_flow.h"

#include <algorithm>

#include "base/interrupt.h"
#include "expr/traverse.h"
#include "import/onnx/boxed_flow.h"
#include "import/onnx/operators/common.h"
#include "import/onnx/scope.h"

namespace tw::onnx {
namespace {

constexpr int64_t kMaxUnrolledSteps = 4096;

bool holds_when_importing(Call& call, Value condition) {
  if (!condition.defined()) call.reject("the condition is not a tensor");
  ops::expect_dtype(condition, DType::Bool, "the condition");
  (void)ops::only_element(condition, "the condition");
  return call.builder().static_tensor(condition, "the condition").to_ints()[0] != 0;
}

/// Whether control flow must pass boxes, since a request decides this condition or count.
bool is_left_to_requests(Call& call, Value x) {
  return call.scope().may_box() && x.defined() && !call.builder().known_tensor(x);
}

std::vector<Binding> inline_taken_arm(Call& call) {
  if (is_left_to_requests(call, call.input(0))) return branch_with_boxes(call);
  const GraphProto& if_true = call.graph("then_branch");
  const GraphProto& if_false = call.graph("else_branch");
  const GraphProto& taken = holds_when_importing(call, call.input(0)) ? if_true : if_false;
  return call.scope().resolve_subgraph(taken, call.builder(), {});
}

std::vector<Binding> unroll_sequence_loop(Call& call) {
  Builder& builder = call.builder();
  const GraphProto& body = call.graph("body");
  if (is_left_to_requests(call, call.optional_input(0))) return loop_with_boxes(call);
  const int64_t limit = call.has_input(0) ? call.static_int(0, "the trip count") : INT64_MAX;
  // Exporters write the largest integer for no limit.
  if (call.scope().may_box() && limit > kMaxUnrolledSteps && limit < INT32_MAX)
    return loop_with_boxes(call);
  // The condition and then the carried values, as the body takes and gives them.
  std::vector<Binding> state = {
      {call.has_input(1) ? call.input(1) : ops::scalar(builder, DType::Bool, 1)}};
  for (int position = 2; position < call.input_count(); ++position)
    state.push_back(call.binding(position));
  if (body.outputs.size() < state.size()) call.reject("its body has too few outputs");

  std::vector<Values> stacks(body.outputs.size() - state.size());
  for (int64_t step = 0; step < limit; ++step) {
    if (is_left_to_requests(call, state[0].tensor)) return loop_with_boxes(call);
    if (!holds_when_importing(call, state[0].tensor)) break;
    check_interrupt();
    if (step == kMaxUnrolledSteps)
      call.unsupported(cat("carrying a sequence through more than ", step, " iterations"));
    std::vector<Binding> arguments = state;
    arguments.insert(arguments.begin(), {ops::scalar(builder, DType::I64, step)});
    std::vector<Binding> results = call.scope().resolve_subgraph(body, builder, arguments);
    for (size_t k = 0; k < stacks.size(); ++k) {
      if (results[state.size() + k].narrow != nullptr)
        call.unsupported(cat("a scan output of ", results[state.size() + k].narrow->name));
      stacks[k].push_back(results[state.size() + k].tensor);
      if (!stacks[k].back().defined()) call.reject("a scan output is not a tensor");
    }
    results.resize(state.size());
    state = std::move(results);
  }
  state.erase(state.begin());
  for (const Values& slices : stacks) {
    if (slices.empty()) call.unsupported("a scan output of no iterations, beside a sequence,");
    state.push_back({ops::stack(slices, 0)});
  }
  return state;
}

/// The nodes of `graph` that read `name`. A null stands for an output of the graph.
std::vector<const NodeProto*> readers_of(const GraphProto& graph, std::string_view name) {
  std::vector<const NodeProto*> readers(std::ranges::count(graph.outputs, name, &ValueInfo::name));
  for (const NodeProto& node : graph.nodes) {
    if (std::ranges::count(node.inputs, name) + std::ranges::count(node.captures, name) > 0)
      readers.push_back(&node);
  }
  return readers;
}

bool is_operator(const NodeProto* node, std::string_view op) {
  return node != nullptr && node->domain.empty() && node->op == op;
}

}  // namespace

std::string_view appended_tensor(const GraphProto& body, size_t carried) {
  if (carried + 2 >= body.inputs.size() || carried + 1 >= body.outputs.size()) return {};
  std::string_view sequence = body.inputs[carried + 2].name;
  std::string_view appended;
  for (size_t hops = 0; hops <= body.nodes.size(); ++hops) {
    const std::vector<const NodeProto*> readers = readers_of(body, sequence);
    if (readers.size() != 1) break;
    const NodeProto* const reader = readers[0];
    if (reader == nullptr) return sequence == body.outputs[carried + 1].name ? appended : "";
    if (is_operator(reader, "SequenceInsert") && appended.empty() && reader->inputs.size() == 2 &&
        reader->inputs[0] == sequence && reader->outputs.size() == 1) {
      appended = reader->inputs[1];
    } else if (!reader->is_identity()) {
      break;
    }
    sequence = reader->outputs[0];
  }
  return {};
}

namespace {

/// Fails if the shape of a slice may differ from one iteration to the next.
void expect_steady_shape(Value slice) {
  for (const Node& node : slice.builder().graph().nodes()) {
    for (const Expr size : slice.shape()) {
      if (std::ranges::find_first_of(node.defines, symbols_in(size)) != node.defines.end())
        ops::reject(slice.builder(), "the tensors of a sequence may differ in shape");
    }
  }
}

/// Makes a scan output of each sequence, if all start empty, gain one tensor an iteration, and are
/// then only concatenated.
std::optional<std::vector<Binding>> stack_sequence_loop(const NodeProto& node, Call& call) {
  const GraphProto& body = call.graph("body");
  const auto carried = static_cast<size_t>(call.input_count() - 2);
  GraphProto stacking = body;
  std::vector<size_t> sequences;
  Values initial;
  for (size_t k = 0; k < carried; ++k) {
    const Binding first = call.binding(static_cast<int>(k) + 2);
    if (!first.sequence) {
      initial.push_back(first.tensor);
      continue;
    }
    const std::string_view appended = appended_tensor(body, k);
    const auto concatenates = [](const NodeProto* reader) {
      return is_operator(reader, "ConcatFromSequence");
    };
    const bool starts_empty = first.sequence->items.empty() && !first.sequence->boxed;
    if (appended.empty() || !starts_empty || k >= node.outputs.size() ||
        !std::ranges::all_of(readers_of(call.scope().graph(), node.outputs[k]), concatenates))
      return std::nullopt;
    const auto position = std::ssize(initial);
    stacking.inputs.erase(stacking.inputs.begin() + 2 + position);
    stacking.outputs.erase(stacking.outputs.begin() + 1 + position);
    stacking.outputs.push_back({.name = appended});
    sequences.push_back(k);
  }

  Values values;
  try {
    values = add_loop(call, stacking, initial, [&](Builder& inner, const Values& arguments) {
      const Values outputs = call.scope().evaluate_subgraph(stacking, inner, arguments);
      std::ranges::for_each(std::span(outputs).last(sequences.size()), expect_steady_shape);
      return outputs;
    });
  } catch (const UserError&) {
    return std::nullopt;  // The other ways give their own error if they are no help.
  }
  const size_t tensors = values.size() - sequences.size();
  std::vector<Binding> results;
  for (size_t k = 0; k < tensors; ++k) results.push_back({values[k]});
  for (size_t k = 0; k < sequences.size(); ++k) {
    results.insert(results.begin() + static_cast<ptrdiff_t>(sequences[k]),
                   {.sequence = Sequence{.stack = values[tensors + k]}});
  }
  return results;
}

}  // namespace

bool passes_sequence(const NodeProto& node, const std::vector<Binding>& inputs) {
  if (node.is_identity() || (node.domain.empty() && node.op == "Loop"))
    return std::ranges::any_of(inputs, [](const Binding& in) { return in.sequence.has_value(); });
  const auto gives_sequence = [](const Attribute& arm) {
    return arm.graph && !std::ranges::all_of(arm.graph->outputs, &ValueInfo::is_tensor);
  };
  return node.domain.empty() && node.op == "If" &&
         std::ranges::any_of(node.attributes, gives_sequence);
}

std::vector<Binding> convert_sequence_flow(const NodeProto& node, Call& call) {
  if (node.is_identity()) return {call.binding(0)};
  if (node.op == "If") return inline_taken_arm(call);
  std::optional<std::vector<Binding>> stacked =
      call.input_count() > 2 ? stack_sequence_loop(node, call) : std::nullopt;
  return stacked ? *std::move(stacked) : unroll_sequence_loop(call);
}

}  // namespace tw::onnx
