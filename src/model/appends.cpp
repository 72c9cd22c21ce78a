#include "model/appends.h"

#include <algorithm>

#include "expr/index.h"
#include "expr/traverse.h"

namespace tw {
namespace {

/// Through how many maps in a row an element is followed. A guess; exports use up to five.
constexpr int kLongestMapChain = 8;

bool is_plain_map(const Node& node) {
  const auto* compute = node.as<Compute>();
  return compute != nullptr && compute->reducer == Reducer::None;
}

Shape with_entry(Shape list, int axis, Expr entry) {
  list[axis] = entry;
  return list;
}

/// `expr` without the casts around it, if they can hold every value of type `kept`.
Expr inside_exact_casts(Expr expr, DType kept) {
  const auto holds = [&](DType dtype) {
    return dtype == kept ||
           (is_float(dtype) && is_float(kept) && byte_size(dtype) > byte_size(kept));
  };
  while (expr.op() == Op::Cast && holds(expr.dtype()) && holds(expr.arg(0).dtype()))
    expr = expr.arg(0);
  return expr;
}

/// `expr` in terms of the tensors before the maps that compute it, and without its checks. The
/// positions of all layers then become one expression.
Expr in_terms_of_sources(const Graph& graph, Expr expr, int maps_left = kLongestMapChain) {
  return transform(
      expr, [](Expr part) { return part.has_load() || part.has_check(); },
      [&](Expr part) {
        if (part.op() == Op::CheckedIndex) return part.arg(0);
        if (part.op() != Op::Load || maps_left == 0 || !is_plain_map(graph.producer(part.id())))
          return part;
        const Expr body = substitute(body_over_values(graph.producer(part.id())), part.args());
        return in_terms_of_sources(graph, body, maps_left - 1);
      });
}

/// Follows the elements of `present` back through the maps that lead to `past`.
class PastTracer {
 public:
  PastTracer(const Graph& graph, ValueId past, ValueId present)
      : graph_(graph),
        past_(past),
        present_(present),
        type_(graph.type(present)),
        distances_(graph.value_count(), -1) {
    distances_[past] = 0;
    for (int at = graph.producer_index(past); at <= graph.producer_index(present); ++at) {
      const Node& node = graph.nodes()[at];
      if (!is_plain_map(node)) continue;
      int farthest = -1;
      for (const ValueId input : node.inputs) farthest = std::max(farthest, distances_[input]);
      if (farthest >= 0) distances_[node.outputs[0]] = farthest + 1;
    }
  }

  [[nodiscard]] bool is_near() const {
    return distances_[present_] >= 0 && distances_[present_] <= kLongestMapChain &&
           type_.dtype == graph_.type(past_).dtype && type_.dtype != DType::String &&
           type_.shape.size() == graph_.type(past_).shape.size();
  }

  /// Whether `present` equals `past` throughout `box`.
  [[nodiscard]] bool keeps(const Shape& box) const {
    const Indices at = vars_over(box);
    const auto keeps_at = [&](const Indices& i) { return is_past(element(i), i); };
    // Keys and values may be stacked along the first axis, and are then concatenated apart.
    return keeps_at(at) || (!box.empty() && box[0] == 2 && keeps_at(with_entry(at, 0, 0)) &&
                            keeps_at(with_entry(at, 0, 1)));
  }

  [[nodiscard]] std::optional<Append> at_end(int axis) const {
    const Expr held = graph_.type(past_).shape[axis];
    const Expr count = type_.shape[axis] - held;
    if (count == 0 || !provably_le(0, count) || !keeps(with_entry(type_.shape, axis, held)))
      return std::nullopt;
    const Indices i = vars_over(with_entry(type_.shape, axis, count));
    return Append{axis, count, element(with_entry(i, axis, i[axis] + held))};
  }

  /// Matches `0 <= i - start < count ? new[i - start] : i < start && i < held ? past[i] : 0`.
  [[nodiscard]] std::optional<Append> where_data_says(int axis) const {
    const Indices i = vars_over(type_.shape);
    const Expr choice = inside_exact_casts(element(i), type_.dtype);
    if (axis == 0 || choice.op() != Op::Guard) return std::nullopt;
    const std::vector<Expr> positions = loads_in(choice.arg(0));
    const Expr fresh = inside_exact_casts(choice.arg(1), type_.dtype);
    const Expr old = choice.arg(2);
    if (positions.size() != 1 || positions[0].vars() > 1 || !is_integer(positions[0].dtype()) ||
        fresh.op() != Op::Load || fresh.args().size() != i.size() || old.op() != Op::Guard)
      return std::nullopt;

    const Expr step = i[axis] - cast(DType::Index, positions[0]);
    const Expr count = graph_.type(fresh.id()).shape[axis];
    const Expr held = graph_.type(past_).shape[axis];
    const Expr kept = old.arg(old.arg(1).is_const() ? 2 : 1);
    if (choice.arg(0) != (le(0, step) & lt(step, count)) ||
        fresh != graph_.element(fresh.id(), with_entry(i, axis, step)) || !is_past(kept, i) ||
        old != guard(lt(step, 0) & lt(i[axis], held), kept, constant(kept.dtype(), 0)))
      return std::nullopt;
    const Expr row = graph_.element(fresh.id(), vars_over(with_entry(type_.shape, axis, count)));
    return Append{axis, count, cast(type_.dtype, row),
                  cast(DType::I64, in_terms_of_sources(graph_, positions[0]))};
  }

 private:
  [[nodiscard]] Expr element(const Indices& at) const {
    return expanded(graph_.element(present_, at));
  }

  [[nodiscard]] Expr expanded(Expr expr) const {
    return replace_loads(expr, [&](Expr read) {
      if (distances_[read.id()] <= 0) return read;
      return expanded(substitute(body_over_values(graph_.producer(read.id())), read.args()));
    });
  }

  [[nodiscard]] bool is_past(Expr expr, const Indices& at) const {
    return inside_exact_casts(expr, type_.dtype) == graph_.element(past_, at);
  }

  const Graph& graph_;
  ValueId past_;
  ValueId present_;
  const TensorType& type_;
  std::vector<int> distances_;  ///< The most maps between `past` and each value, or -1.
};

}  // namespace

std::optional<Append> find_append(const Graph& graph, const RequiredSizes& required, ValueId past,
                                  ValueId present) {
  const PastTracer tracer(graph, past, present);
  if (!tracer.is_near()) return std::nullopt;
  const Shape& before = graph.type(past).shape;
  const Shape& after = graph.type(present).shape;
  const auto equal = [&](Expr a, Expr b) { return required.equal(a, b); };
  for (int axis = 0; axis < std::ssize(before); ++axis) {
    if (!std::ranges::equal(with_entry(before, axis, 0), with_entry(after, axis, 0), equal))
      continue;
    if (std::optional<Append> append = tracer.at_end(axis)) return append;
    if (std::optional<Append> append = tracer.where_data_says(axis)) return append;
  }
  return std::nullopt;
}

bool is_copy_of(const Graph& graph, ValueId past, ValueId present) {
  const PastTracer tracer(graph, past, present);
  return tracer.is_near() && graph.type(past) == graph.type(present) &&
         tracer.keeps(graph.type(past).shape);
}

}  // namespace tw
