#include "import/onnx/sequence_flow.h"

#include <algorithm>

#include "base/interrupt.h"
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

std::vector<Binding> inline_taken_arm(Call& call) {
  const GraphProto& if_true = call.graph("then_branch");
  const GraphProto& if_false = call.graph("else_branch");
  const GraphProto& taken = holds_when_importing(call, call.input(0)) ? if_true : if_false;
  return call.scope().resolve_subgraph(taken, call.builder(), {});
}

std::vector<Binding> unroll_sequence_loop(Call& call) {
  Builder& builder = call.builder();
  const GraphProto& body = call.graph("body");
  const int64_t limit = call.has_input(0) ? call.static_int(0, "the trip count") : INT64_MAX;
  // The condition and then the carried values, as the body takes and gives them.
  std::vector<Binding> state = {
      {call.has_input(1) ? call.input(1) : ops::scalar(builder, DType::Bool, 1)}};
  for (int position = 2; position < call.input_count(); ++position)
    state.push_back(call.binding(position));
  if (body.outputs.size() < state.size()) call.reject("its body has too few outputs");

  std::vector<Values> stacks(body.outputs.size() - state.size());
  for (int64_t step = 0; step < limit && holds_when_importing(call, state[0].tensor); ++step) {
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
  return node.op == "If" ? inline_taken_arm(call) : unroll_sequence_loop(call);
}

}  // namespace tw::onnx
