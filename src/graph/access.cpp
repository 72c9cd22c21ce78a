#include "graph/access.h"

#include <algorithm>

#include "expr/index.h"
#include "expr/traverse.h"

namespace tw {
namespace {

uint64_t output_vars(const Graph& graph, const Node& node) {
  return (uint64_t{1} << graph.type(node.outputs[0]).shape.size()) - 1;
}

/// Whether the innermost summed axis is a block, short enough to be summed in int32.
bool has_blocks(const GemmTerm& term, const Graph& graph, const Node& node) {
  const Shape space = iteration_space(graph, node);
  const int last = static_cast<int>(space.size()) - 1;
  const Shape& summed = node.as<Compute>()->reduce_extents;
  const int64_t length = space[last].as_int().value_or(0);
  if (summed.size() != 2 || summed[0] == 1 || length < 2 || length > kLongestBlock ||
      term.b.bits > 8 || term.scale.uses_var(last))
    return false;
  const Expr start = term.start;
  return !start.defined() ||
         (start.op() == Op::Select && start.arg(0) == eq(var(last, length), 0) &&
          !start.arg(1).uses_var(last) && start.arg(2).as_int() == 0);
}

}  // namespace

bool is_direct_load(Expr expr) {
  return expr.op() == Op::Load && !expr.has_check() &&
         std::ranges::none_of(expr.args(), &Expr::has_load);
}

Shape iteration_space(const Graph& graph, const Node& node) {
  Shape space = graph.type(node.outputs[0]).shape;
  const Shape& reduced = node.as<Compute>()->reduce_extents;
  space.insert(space.end(), reduced.begin(), reduced.end());
  return space;
}

Expr flat_offset(const Graph& graph, const Node& node, Expr read) {
  return linearize(read.args(), graph.type(node.inputs[read.id()]).shape);
}

ReadBounds::ReadBounds(const Graph& graph, const Node& node) : graph_(graph), node_(node) {
  const Expr body = node.as<Compute>()->body;
  if (body.has_guard()) collect(body, {});
}

void ReadBounds::collect(Expr arm, const Ranges& ranges) {
  visit(arm, [&](Expr expr) {
    if (expr.op() == Op::Load) {
      // A Load that stands in several arms gets what all of them allow.
      Ranges& known = ranges_.try_emplace(expr, ranges).first->second;
      std::erase_if(known, [&](const auto& entry) { return !ranges.contains(entry.first); });
      for (auto& [variable, range] : known) range = range.joined(ranges.at(variable));
    }
    const Expr test = expr.op() == Op::Guard ? expr.arg(0) : Expr();
    if (!test.defined() || test.op() != Op::Lt || test.arg(0).op() != Op::Var ||
        !test.arg(1).is_const())
      return expr.has_load();
    const int64_t cut = *test.arg(1).as_int();
    for (const int side : {1, 2}) {
      Ranges inner = ranges;
      Interval& range =
          inner.try_emplace(test.arg(0).id(), Interval{0, kMaxTensorBytes}).first->second;
      range = range.within(side == 1 ? Interval{0, cut} : Interval{cut, kMaxTensorBytes});
      if (!range.empty()) collect(expr.arg(side), inner);
    }
    return false;
  });
}

Expr ReadBounds::clamped_offset(Expr read) const {
  const auto found = ranges_.find(read);
  if (!node_.as<Compute>()->body.has_guard()) return flat_offset(graph_, node_, read);
  const Shape space = iteration_space(graph_, node_);
  Indices held_vars(space.size());
  for (const auto& [variable, range] : found == ranges_.end() ? Ranges() : found->second) {
    held_vars[variable] = max(var(variable, space[variable]), range.begin);
    if (range.end < kMaxTensorBytes) held_vars[variable] = min(held_vars[variable], range.end - 1);
  }
  const Shape& shape = graph_.type(node_.inputs[read.id()]).shape;
  Indices held;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    held.push_back(clamp(substitute(read.args()[axis], held_vars), 0, shape[axis] - 1));
  }
  return linearize(held, shape);
}

bool is_view(const Node& node) {
  const auto* compute = node.as<Compute>();
  return compute != nullptr && compute->reducer == Reducer::None && !is_scheduled(node) &&
         is_direct_load(compute->body);
}

bool is_windowed(const Graph& graph, const Node& node) {
  const Compute& compute = *node.as<Compute>();
  if (compute.reducer == Reducer::None) return false;
  const uint64_t outputs = output_vars(graph, node);
  for (const Expr read : loads_in(compute.body)) {
    for (const Expr subscript : read.args()) {
      if ((subscript.vars() & outputs) == 0 || (subscript.vars() & ~outputs) == 0) continue;
      // Rows of a reshaped tensor also mix the two, but meet each element once.
      const Expr elements = product(graph.type(node.inputs[read.id()]).shape);
      if (!subscript.has_load() && product(iteration_space(graph, node)) != elements) return true;
    }
  }
  return false;
}

std::optional<Factors> match_contraction(const Graph& graph, const Node& node) {
  constexpr int64_t kFewestColumns = 4;  // A guess.
  const auto* compute = node.as<Compute>();
  if (compute == nullptr || compute->reducer != Reducer::Sum || is_scheduled(node))
    return std::nullopt;
  const Expr body = compute->body;
  if (body.dtype() != DType::F32 && body.dtype() != DType::I32) return std::nullopt;
  const std::optional<GemmTerm> term = as_gemm_term(body);
  if (!term) return std::nullopt;

  const Shape& shape = graph.type(node.outputs[0]).shape;
  Factors factors{*term, innermost_axis(shape, static_cast<int>(shape.size()))};
  const int column = factors.column_axis;
  if (column < 0 || shape[column].as_int().value_or(kFewestColumns) < kFewestColumns)
    return std::nullopt;
  if (factors.a.value.uses_var(column)) std::swap(factors.a, factors.b);
  const Expr a = factors.a.value;
  const Expr b = factors.b.value;
  if (a.uses_var(column) || !factors.b.element.uses_var(column)) return std::nullopt;

  const uint64_t outputs = output_vars(graph, node);
  if ((body.vars() & ~outputs) == 0) return std::nullopt;
  const bool constant = std::ranges::all_of(loads_in(b), [&](Expr read) {
    return graph.producer(node.inputs[read.id()]).as<Constant>() != nullptr;
  });
  const bool has_rows = (a.vars() & ~b.vars() & outputs) != 0;
  // Tensor cores take two computed tensors of the same 16-bit floats.
  const DType stored = factors.a.load.dtype();
  const bool is_half = (stored == DType::F16 || stored == DType::BF16) &&
                       stored == factors.b.load.dtype() && factors.a.is_bare() &&
                       factors.b.is_bare() && body.dtype() == DType::F32;
  if (factors.is_plain() || is_half)
    return has_rows || constant ? std::optional(factors) : std::nullopt;
  const bool is_narrow =
      constant && factors.b.bits <= 16 && factors.a.is_bare() && !factors.a.is_field();
  if (!is_narrow || (factors.scale.defined() && !has_blocks(factors, graph, node)))
    return std::nullopt;
  return factors;
}

uint64_t guarded_vars(Expr body) {
  uint64_t vars = 0;
  visit(body, [&](Expr expr) {
    if (expr.op() == Op::Guard) vars |= expr.arg(0).vars();
    return expr.has_guard();
  });
  return vars;
}

int innermost_axis(const Shape& shape, int rank) {
  int axis = rank - 1;
  while (axis >= 0 && shape[axis] == 1) --axis;
  return axis;
}

}  // namespace tw
