#include "passes/discontinuities.h"

#include <algorithm>
#include <array>
#include <bit>

#include "expr/traverse.h"
#include "passes/patterns.h"

namespace tw {
namespace {

bool is_zero(Expr expr) {
  if (expr.op() == Op::Mul) return std::ranges::any_of(expr.args(), is_zero);
  return expr.is_const() && expr.value().as_float() == 0;
}

/// Whether `choice` compares a number with a constant at which its two arms meet.
bool is_continuous_choice(Expr choice) {
  const Expr test = choice.arg(0);
  if ((test.op() != Op::Lt && test.op() != Op::Le) || !is_float(choice.dtype())) return false;
  const int varying = test.arg(0).is_const() ? 1 : 0;
  const Expr edge = test.arg(1 - varying);
  if (!edge.is_const()) return false;
  const auto at_edge = [&](Expr arm) {
    return transform(
        arm, [](Expr part) { return part.has_load(); },
        [&](Expr part) { return part == test.arg(varying) ? edge : part; });
  };
  const Expr first = at_edge(choice.arg(1));
  const Expr second = at_edge(choice.arg(2));
  return first == second || (is_zero(first) && is_zero(second));
}

/// Whether the operation itself can jump when a floating-point operand changes a little.
bool jumps(Expr expr) {
  if (expr.args().empty() || !is_float(expr.arg(0).dtype())) return false;
  const Op op = expr.op();
  const bool tests_for_nan = op == Op::Eq && expr.arg(0) == expr.arg(1);
  return (op >= Op::Floor && op <= Op::Trunc) || op == Op::Mod || op == Op::Bitcast ||
         (!is_float(expr.dtype()) && !tests_for_nan);
}

bool has_jump(Expr body) {
  bool found = false;
  visit(body, [&](Expr expr) {
    if (found || !expr.has_load()) return false;
    if (expr.op() == Op::Select && is_continuous_choice(expr)) {
      const Expr test = expr.arg(0);
      found = std::ranges::any_of(std::array{test.arg(0), test.arg(1), expr.arg(1), expr.arg(2)},
                                  has_jump);
      return false;
    }
    found = jumps(expr);
    return true;
  });
  return found;
}

/// Whether most of a sum's weights, going by a sample, have too many significant bits to multiply
/// exactly.
bool rounds_anyway(const Graph& graph, const Node& node) {
  // The first two are guesses.
  constexpr int64_t kSamples = 61;
  constexpr int kLongWeightBits = 8;
  constexpr int kDoubleBits = 53;
  const std::optional<WeightedSum> sum = weighted_terms(graph, node);
  if (!sum || !is_float(sum->weights.dtype())) return false;
  const Tensor& weights = graph.producer(sum->weights.id()).as<Constant>()->tensor;
  int64_t long_weights = 0;
  for (int64_t sample = 0; sample < kSamples; ++sample) {
    const auto bits = std::bit_cast<uint64_t>(weights.float_at(sample * weights.size() / kSamples));
    long_weights += kDoubleBits - std::countr_zero(bits) > kLongWeightBits ? 1 : 0;
  }
  return 2 * long_weights > kSamples;
}

}  // namespace

std::vector<bool> feeds_discontinuity(const Graph& graph, bool outputs_decide) {
  std::vector<bool> decides(graph.value_count(), false);
  for (const Output& output : graph.outputs()) decides[output.value] = outputs_decide;
  for (auto node = graph.nodes().rbegin(); node != graph.nodes().rend(); ++node) {
    const auto* compute = node->as<Compute>();
    if (compute == nullptr || has_jump(compute->body) ||
        (decides[node->outputs[0]] && !rounds_anyway(graph, *node))) {
      for (const ValueId input : node->inputs) decides[input] = true;
    }
  }
  return decides;
}

}  // namespace tw
