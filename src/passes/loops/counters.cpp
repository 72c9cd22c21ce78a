#include "passes/loops/counters.h"

#include <algorithm>

#include "expr/index.h"
#include "expr/polynomial.h"
#include "expr/traverse.h"
#include "passes/loops/loop_body.h"
#include "passes/patterns.h"

namespace tw {
namespace {

/// Sums of a few sizes and of constants up to this do not wrap, even in int32.
constexpr int64_t kLargestOffset = int64_t{1} << 24;
constexpr int64_t kLongestStride = 64;
/// No loop lives to run this often, so a larger limit is the same as this one.
constexpr int64_t kEndless = int64_t{1} << 60;
constexpr int kDeepestFormula = 12;  // A guess.

bool is_counter_type(DType dtype) { return dtype == DType::I32 || dtype == DType::I64; }

bool is_single(const TensorType& type) { return product(type.shape) == 1; }

/// The only element of `value`, with the maps of single elements that lead to it written out.
Expr formula_of(const Graph& graph, ValueId value, int depth = kDeepestFormula) {
  const TensorType& type = graph.type(value);
  const Node& node = graph.producer(value);
  const auto* constant = node.as<Constant>();
  if (constant != nullptr && type.dtype <= DType::U64) return {type.dtype, constant->tensor.at(0)};
  const auto reads_single = [&](ValueId input) { return is_single(graph.type(input)); };
  if (depth == 0 || !is_map(node) || node.as<Compute>()->body.has_check() ||
      !std::ranges::all_of(node.inputs, reads_single))
    return graph.element(value, Indices(type.shape.size(), 0));
  return replace_loads(body_over_values(node),
                       [&](Expr read) { return formula_of(graph, read.id(), depth - 1); });
}

/// An integer that is made of sizes, as an Index. Undefined if it reads data, or might wrap.
Expr exact_index(Expr value) {
  if (value.has_load()) return {};
  if (value.dtype() == DType::Index) return value;
  if (!is_counter_type(value.dtype())) return {};
  if (const auto number = value.as_int())
    return *number >= -kLargestOffset && *number <= kLargestOffset ? Expr(*number) : Expr();
  const Op op = value.op();
  if (op == Op::Cast) return exact_index(value.arg(0));
  if (op != Op::Add && op != Op::Sub && op != Op::Min && op != Op::Max) return {};
  const Expr a = exact_index(value.arg(0));
  const Expr b = exact_index(value.arg(1));
  return a.defined() && b.defined() ? binary(op, a, b) : Expr();
}

void collect_conjuncts(Expr condition, std::vector<Expr>& parts) {
  if (condition.op() == Op::And) {
    for (const Expr part : condition.args()) collect_conjuncts(part, parts);
  } else if (condition != boolean(true)) {
    parts.push_back(condition);
  }
}

std::vector<Expr> conjuncts_of(Expr condition) {
  std::vector<Expr> parts;
  collect_conjuncts(condition, parts);
  return parts;
}

/// `low < high`, or `low <= high`.
struct Ordering {
  Expr low;
  Expr high;
  bool admits_equal = false;
};

std::optional<Ordering> as_ordering(Expr condition) {
  const bool negated = condition.op() == Op::Not;
  const Expr test = negated ? condition.arg(0) : condition;
  if (test.op() != Op::Lt && test.op() != Op::Le) return std::nullopt;
  if (test.arg(0).dtype() != DType::Index && !is_counter_type(test.arg(0).dtype()))
    return std::nullopt;
  return Ordering{test.arg(negated ? 1 : 0), test.arg(negated ? 0 : 1),
                  (test.op() == Op::Le) != negated};
}

/// A size that is positive exactly when `condition` holds, or undefined.
Expr margin_of(Expr condition) {
  const std::optional<Ordering> ordering = as_ordering(condition);
  if (!ordering) return {};
  const Expr low = exact_index(ordering->low);
  const Expr high = exact_index(ordering->high);
  return low.defined() && high.defined() ? high - low + (ordering->admits_equal ? 1 : 0) : Expr();
}

Expr least_of(const std::vector<Expr>& limits) {
  Expr least = limits[0];
  for (const Expr limit : limits) least = min(least, limit);
  return least;
}

int64_t stride_between(Expr current, Expr next) {
  if (next.op() != Op::Add && next.op() != Op::Sub) return 0;
  const bool is_swapped = next.op() == Op::Add && next.arg(1) == current;
  if (next.arg(is_swapped ? 1 : 0) != current) return 0;
  const int64_t stride = next.arg(is_swapped ? 0 : 1).as_int().value_or(0);
  if (stride < -kLongestStride || stride > kLongestStride) return 0;
  return next.op() == Op::Add ? stride : -stride;
}

/// Stands for the number of the iteration.
Expr step_symbol() { return symbol("_loop_step"); }

Expr at_step(Expr index, Expr step) {
  return replace_symbols(index, [&](Expr size) { return size == step_symbol() ? step : size; });
}

}  // namespace

Expr known_element(const Graph& graph, ValueId value) {
  if (!is_single(graph.type(value)) || graph.type(value).dtype > DType::U64) return {};
  const Expr formula = formula_of(graph, value);
  return formula.has_load() ? Expr() : formula;
}

Counters::Counters(const Graph& graph, const Node& loop)
    : graph_(graph), loop_(loop), body_(*loop.as<Loop>()->body) {
  const int carried = loop.as<Loop>()->carried;
  strides_.resize(carried);
  starts_.resize(carried);
  for (int i = 0; i < carried; ++i) {
    const ValueId current = body_.inputs()[i];
    const ValueId next = body_.outputs()[1 + i].value;
    const TensorType& type = body_.type(current);
    if (!is_counter_type(type.dtype) || !is_single(type) || body_.type(next) != type ||
        graph.type(loop.inputs[1 + i]) != type)
      continue;
    strides_[i] = stride_between(formula_of(body_, current), formula_of(body_, next));
    if (strides_[i] != 0) starts_[i] = exact_index(formula_of(graph, loop.inputs[1 + i]));
  }
  const ValueId flag = body_.outputs()[0].value;
  if (!is_single(body_.type(flag)) || !is_single(graph.type(loop.inputs[0]))) return;
  if (!std::ranges::all_of(conjuncts_of(formula_of(body_, flag)),
                           [&](Expr condition) { return add_limit(condition); }))
    limits_.clear();
}

/// A formula of the body with its counters and captured values filled in. Undefined if it depends
/// on anything else.
Expr Counters::over_outer_values(Expr formula, Expr step) const {
  if (uses_any(formula, local_symbols(body_))) return {};
  bool is_known = true;
  const Expr result = replace_loads(formula, [&](Expr read) {
    const auto position = std::ranges::find(body_.inputs(), read.id()) - body_.inputs().begin();
    if (position < std::ssize(starts_)) {
      if (starts_[position].defined())
        return cast(read.dtype(), index_at(static_cast<int>(position), step));
    } else if (position < std::ssize(body_.inputs()) &&
               graph_.type(loop_.inputs[1 + position]) == body_.type(read.id())) {
      return formula_of(graph_, loop_.inputs[1 + position]);
    }
    is_known = false;
    return read;
  });
  return is_known ? result : Expr();
}

/// Returns false unless `condition` compares a counter that moves by one with a fixed limit.
bool Counters::add_limit(Expr condition) {
  const std::optional<Ordering> ordering = as_ordering(condition);
  if (!ordering) return false;
  const auto side = [&](Expr formula) {
    const Expr value = over_outer_values(formula, step_symbol());
    if (!value.defined()) return value;
    if (const Expr index = exact_index(value); index.defined()) return index;
    // A counter would wrap before it passed a limit at the end of its type's range.
    if (ordering->admits_equal || uses_any(value, {step_symbol()})) return Expr();
    return clamp(cast(DType::Index, value), -kEndless, kEndless);
  };
  const Expr low = side(ordering->low);
  const Expr high = side(ordering->high);
  if (!low.defined() || !high.defined()) return false;
  // Iteration `step` is the last once this is no longer positive.
  const Expr margin = high - low + (ordering->admits_equal ? 1 : 0);
  const Expr first = at_step(margin, 0);
  if (margin != first - step_symbol()) return false;
  for (const Expr read : loads_in(condition)) {
    const auto position = std::ranges::find(body_.inputs(), read.id()) - body_.inputs().begin();
    if (position < std::ssize(strides_) && std::abs(strides_[position]) == 1)
      deciding_ = static_cast<int>(position);
  }
  if (first.as_int().value_or(0) < kEndless / 2) limits_.push_back(first + 1);
  return deciding_ >= 0;
}

std::optional<Expr> Counters::trip_count() const {
  if (limits_.empty() || !std::ranges::all_of(limits_, is_size)) return std::nullopt;
  // The loop must be entered exactly when all its limits are positive.
  std::vector<Expr> margins;
  for (const Expr condition : conjuncts_of(formula_of(graph_, loop_.inputs[0]))) {
    margins.push_back(margin_of(condition));
    if (!margins.back().defined()) return std::nullopt;
  }
  const Expr least = least_of(limits_);
  if (margins.empty()) return max(least, 1);
  const auto imply = [](const std::vector<Expr>& known, const std::vector<Expr>& wanted) {
    return std::ranges::all_of(wanted, [&](Expr size) {
      return provably_le(1, size) ||
             std::ranges::any_of(known, [&](Expr other) { return provably_le(other, size); });
    });
  };
  if (!imply(margins, limits_) || !imply(limits_, margins)) return std::nullopt;
  return max(least, 0);
}

std::optional<Expr> Counters::trip_count_from_data() const {
  if (limits_.empty()) return std::nullopt;
  const ValueId flag = loop_.inputs[0];
  return select(graph_.element(flag, Indices(graph_.type(flag).shape.size(), 0)),
                max(least_of(limits_), 1), 0);
}

Expr Counters::index_at(int position, Expr step) const {
  return starts_[position].defined() ? starts_[position] + step * strides_[position] : Expr();
}

Expr Counters::index_of(ValueId value, Expr step) const {
  const TensorType& type = body_.type(value);
  if (!is_counter_type(type.dtype) || !is_single(type)) return {};
  const Expr formula = over_outer_values(formula_of(body_, value), step_symbol());
  const Expr index = formula.defined() ? exact_index(formula) : Expr();
  return index.defined() ? at_step(index, step) : index;
}

}  // namespace tw
