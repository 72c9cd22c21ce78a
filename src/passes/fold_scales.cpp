#include "passes/fold_scales.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "expr/index.h"
#include "expr/traverse.h"
#include "graph/dependencies.h"
#include "graph/fusion_limits.h"
#include "graph/rewriter.h"
#include "passes/dead_code.h"
#include "passes/patterns.h"

namespace tw {
namespace {

/// A factor beyond this, or below its inverse, could overflow or flush the weights. A guess.
constexpr double kLargestScale = 0x1p40;
/// In nodes. A guess.
constexpr size_t kLongestChain = 16;

/// The last of `nodes` equals `sum[subscripts] * scale + shift`, where `sum` is the first.
struct ScaleChain {
  std::vector<int> nodes;
  Indices subscripts;  ///< In the variables of the last node.
  Expr scale;          ///< These two are in the variables of the sum.
  Expr shift;
};

class ChainFinder {
 public:
  ChainFinder(const Graph& graph, const Uses& uses, int sum, Expr weights)
      : graph_(graph),
        uses_(uses),
        shape_(graph.type(graph.nodes()[sum].outputs[0]).shape),
        weights_(weights),
        chain_{
            {sum}, vars_over(shape_), constant(weights.dtype(), 1), constant(weights.dtype(), 0)} {}

  ScaleChain longest() {
    ScaleChain best = chain_;
    while (chain_.nodes.size() < kLongestChain && extend()) best = chain_;
    return best;
  }

 private:
  bool extend() {
    const ValueId last = graph_.nodes()[chain_.nodes.back()].outputs[0];
    const std::optional<int> next = uses_.sole_consumer(last);
    if (!next || !is_map(graph_.nodes()[*next])) return false;
    merge_origins(origins_, graph_.producer(last).origins);
    if (!rule_against_fusing(origins_, graph_.nodes()[*next].origins, 1).empty()) return false;
    const Expr body = body_over_values(graph_.nodes()[*next]);
    std::vector<Expr> links = loads_in(body);
    std::erase_if(links, [&](Expr read) { return is_table(graph_, read); });
    if (links.size() != 1 || !is_direct_load(links[0]) || body.has_check()) return false;
    for (Expr& subscript : chain_.subscripts) subscript = substitute(subscript, links[0].args());
    chain_.nodes.push_back(*next);
    return absorb(body, links[0]);
  }

  /// Takes into the chain the operations that lead from `link` to `expr`.
  bool absorb(Expr expr, Expr link) {
    if (expr == link) return true;
    const Op op = expr.op();
    if (op != Op::Add && op != Op::Sub && op != Op::Mul && op != Op::Div) return false;
    const bool link_first = std::ranges::count(loads_in(expr.arg(0)), link) > 0;
    const Expr operand = per_channel(expr.arg(link_first ? 1 : 0), link);
    if (!operand.defined() || (op == Op::Div && !link_first) ||
        !absorb(expr.arg(link_first ? 0 : 1), link))
      return false;
    if (op == Op::Mul || op == Op::Div) chain_.scale = binary(op, chain_.scale, operand);
    if (op == Op::Sub && !link_first) chain_.scale = -chain_.scale;
    const bool stays_zero =
        chain_.shift == constant(expr.dtype(), 0) && (op == Op::Mul || op == Op::Div);
    if (!stays_zero)
      chain_.shift =
          link_first ? binary(op, chain_.shift, operand) : binary(op, operand, chain_.shift);
    return true;
  }

  /// `operand` in the sum's variables, if it is constant and varies only where the weights do.
  [[nodiscard]] Expr per_channel(Expr operand, Expr link) const {
    if (operand.has_symbol() || std::ranges::count(loads_in(operand), link) > 0) return {};
    Indices inverse(kMaxVars);
    for (const Expr variable : vars_in(operand)) {
      inverse[variable.id()] = in_sum_variables(variable);
      if (!inverse[variable.id()].defined()) return {};
    }
    const Expr restated = substitute(operand, inverse);
    return (restated.vars() & ~weights_.vars()) == 0 ? restated : Expr();
  }

  /// Finds the axis of the sum, or the adjacent axes, that `variable` runs over.
  [[nodiscard]] Expr in_sum_variables(Expr variable) const {
    for (size_t count = 1; count <= shape_.size(); ++count) {
      for (size_t first = 0; first + count <= shape_.size(); ++first) {
        const Shape extents(shape_.begin() + first, shape_.begin() + first + count);
        if (product(extents) == variable.arg(0) &&
            linearize(std::span(chain_.subscripts).subspan(first, count), extents) == variable) {
          return linearize(vars_over(extents, static_cast<int>(first)), extents);
        }
      }
    }
    return {};
  }

  const Graph& graph_;
  const Uses& uses_;
  Shape shape_;
  Expr weights_;
  ScaleChain chain_;
  Origins origins_;
};

bool is_safe_scale(const Tensor& scale) {
  for (int64_t i = 0; i < scale.size(); ++i) {
    const double magnitude = std::fabs(scale.float_at(i));
    if (std::isnan(magnitude) || magnitude < 1 / kLargestScale || magnitude > kLargestScale)
      return false;
  }
  return true;
}

/// What replaces a chain: its sum with scaled weights, and then one addition.
struct ScaleFold {
  WeightedSum sum;
  ScaleChain chain;
  Tensor weights;  ///< Over the variables of `sum.weights`.
  Tensor shift;    ///< Over those of `chain.shift`.
};

std::optional<ScaleFold> plan_fold(const Graph& graph, const Uses& uses, int index) {
  const std::optional<WeightedSum> sum = weighted_terms(graph, graph.nodes()[index]);
  if (!sum || !uses.sole_consumer(sum->weights.id())) return std::nullopt;
  const DType dtype = sum->weights.dtype();
  if (dtype != DType::F32 && dtype != DType::F64) return std::nullopt;
  const ScaleChain chain = ChainFinder(graph, uses, index, sum->weights).longest();
  // The chain's last node moves up to the place of its first.
  const auto nodes = graph.nodes().begin();
  if (chain.scale == constant(dtype, 1) ||
      !std::all_of(nodes + index, nodes + chain.nodes.back(), is_movable))
    return std::nullopt;

  const Tensor shift = tabulate(graph, chain.shift, vars_in(chain.shift));
  if (!is_safe_scale(tabulate(graph, chain.scale, vars_in(chain.scale))) || !all_finite(shift))
    return std::nullopt;
  const Tensor weights = tabulate(graph, sum->weights * chain.scale, vars_in(sum->weights));
  if (!all_finite(weights)) return std::nullopt;
  return ScaleFold{*sum, chain, weights, shift};
}

/// Returns the value that stands for the chain's last node.
ValueId add_folded(const Graph& graph, const ScaleFold& fold, Rewriter& rewriter) {
  const auto& [sum, chain, weights, shift] = fold;
  const Node& first = graph.nodes()[chain.nodes.front()];
  const Node& last = graph.nodes()[chain.nodes.back()];
  Origins origins;
  for (const int member : chain.nodes) merge_origins(origins, graph.nodes()[member].origins);
  Graph& target = rewriter.target();
  const ValueId scaled = target.add_constant(weights, graph.producer(sum.weights.id()).origins);
  Compute compute = *first.as<Compute>();
  compute.body = rewriter.translate(sum.activation) * target.element(scaled, vars_in(sum.weights));
  const ValueId total = target.add_compute(graph.type(first.outputs[0]).shape, compute, origins);

  const Shape& shape = graph.type(last.outputs[0]).shape;
  Expr body = target.element(total, chain.subscripts);
  if (!chain.shift.is_const()) {
    const Expr bias =
        target.element(target.add_constant(shift, last.origins), vars_in(chain.shift));
    body = body + substitute(bias, chain.subscripts);
  } else if (chain.shift.value().as_float() != 0) {
    body = body + chain.shift;
  } else if (shape == target.type(total).shape && chain.subscripts == vars_over(shape)) {
    return total;
  }
  return target.add_compute(shape, {body}, last.origins);
}

}  // namespace

Graph fold_scales(const Graph& graph) {
  const Uses uses(graph);
  Rewriter rewriter(graph, fold_scales);
  std::set<int> folded;
  for (int index = 0; index < std::ssize(graph.nodes()); ++index) {
    if (folded.contains(index)) continue;
    if (const std::optional<ScaleFold> fold = plan_fold(graph, uses, index)) {
      const std::vector<int>& chain = fold->chain.nodes;
      folded.insert(chain.begin(), chain.end());
      rewriter.replace(graph.nodes()[chain.back()].outputs[0], add_folded(graph, *fold, rewriter));
    } else {
      rewriter.copy(graph.nodes()[index]);
    }
  }
  return folded.empty() ? rewriter.finish() : dead_code(rewriter.finish());
}

}  // namespace tw
