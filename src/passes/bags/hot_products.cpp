#include "passes/bags/hot_products.h"

#include <algorithm>

#include "expr/index.h"
#include "expr/traverse.h"
#include "graph/access.h"
#include "passes/bags/elements.h"
#include "passes/patterns.h"

namespace tw {
namespace {

/// A GEMM takes fewer terms than this about as fast as a lookup does. A guess.
constexpr int64_t kNarrowestHotPart = 64;
constexpr int kMostHotCopies = 16;  // A guess.
// The numbers of variables, after any that a product has.
constexpr int kDepthVar = 2 * kMaxRank;
constexpr int kHotColumnVar = kDepthVar + 1;
constexpr int kFirstHotEntryVar = kDepthVar + 2;

Expr under_casts(Expr expr) { return expr.op() == Op::Cast ? under_casts(expr.arg(0)) : expr; }

/// Writes out the nodes that only copy, convert, choose or join what `expr` reads.
Expr through_copies(const Graph& graph, Expr expr) {
  for (int copies = 0; copies < kMostHotCopies; ++copies) {
    Expr read = under_casts(expr);
    if (read.op() == Op::Select) read = read.arg(0);
    if (!is_direct_load(read) || !is_map(graph.producer(read.id()))) break;
    const Op op = under_casts(graph.producer(read.id()).as<Compute>()->body).op();
    if (op != Op::Load && op != Op::Guard && op != Op::Select && op != Op::Eq) break;
    expr = replace_part(expr, read,
                        substitute(body_over_values(graph.producer(read.id())), read.args()));
  }
  return expr;
}

/// A run of a product's terms, and the left factor there, over the product's own variables.
struct FactorPart {
  int64_t begin;
  int64_t end;
  Expr value;
};

void split_factor(const Graph& graph, Expr k, FactorPart part, std::vector<FactorPart>& parts) {
  const Expr value = through_copies(graph, part.value);
  const Expr joined = under_casts(value);
  const Expr test = joined.op() == Op::Guard ? joined.arg(0) : Expr(0);
  if (test.op() != Op::Lt || test.arg(0) != k || !test.arg(1).is_const())
    return parts.push_back(part);
  const int64_t cut = std::clamp(test.arg(1).value().as_int(), part.begin, part.end);
  if (cut > part.begin)
    split_factor(graph, k, {part.begin, cut, replace_part(value, joined, joined.arg(1))}, parts);
  if (cut < part.end)
    split_factor(graph, k, {cut, part.end, replace_part(value, joined, joined.arg(2))}, parts);
}

/// `on` where a position equals `id`, and otherwise 0.
struct OneHot {
  Expr id;  ///< An int64, which may be out of range.
  Expr on;
};

/// The number that `test` compares with `position`, as an int64, or undefined.
Expr compared_id(Expr test, Expr position) {
  if (test.op() != Op::Eq) return {};
  for (const int side : {0, 1}) {
    const Expr id = test.arg(side);
    const bool is_wide = id.dtype() == DType::I32 || id.dtype() == DType::I64;
    if (is_wide && (id.vars() & position.vars()) == 0 &&
        test.arg(1 - side) == cast(id.dtype(), position))
      return cast(DType::I64, id);
  }
  return {};
}

std::optional<OneHot> match_one_hot(Expr value, Expr position) {
  Expr test = under_casts(value);
  if (test.op() == Op::Select) test = test.arg(0);
  const Expr depth = position.arg(0);
  Expr id = compared_id(test.op() == Op::Or ? test.arg(0) : test, position);
  if (!id.defined()) return std::nullopt;
  if (test.op() == Op::Or) {
    if (compared_id(test.arg(1), position - depth) != id) return std::nullopt;
    id = select(lt(id, 0), id + depth, id);
  }
  const Expr on = replace_part(value, test, boolean(true));
  if (!on.is_const() || replace_part(value, test, boolean(false)) != constant(on.dtype(), 0))
    return std::nullopt;
  return OneHot{id, on};
}

/// Computes the parts of one product. Results are over the variables of its output.
class HotProduct {
 public:
  HotProduct(Graph& graph, BagWriter& writer, const Origins& origins, Expr k, Expr weights,
             Indices rows, Indices columns)
      : graph_(graph),
        writer_(writer),
        origins_(origins),
        k_(k),
        weights_(weights),
        rows_(std::move(rows)),
        columns_(std::move(columns)) {}

  /// Undefined if the part is dense.
  Expr sparse_part(const FactorPart& part, bool keeps_kernels) {
    if (part.end - part.begin < kNarrowestHotPart) return {};
    first_ = part.begin;
    position_ = var(kDepthVar, part.end - part.begin);
    const Expr value = through_copies(graph_, replace_part(part.value, k_, position_ + first_));
    if (const auto hot = match_one_hot(value, position_)) return picked_row(*hot);
    const Expr read = under_casts(value);
    // Only a cast that keeps every count can go before the sum.
    const bool is_cast_once = value.op() == Op::Cast && value.arg(0) == read;
    if (!is_direct_load(read) || (value != read && !is_cast_once)) return {};
    const Node producer = graph_.producer(read.id());
    return producer.as<Compute>() != nullptr ? reduced_part(producer, read, keeps_kernels)
                                             : scattered_part(producer, read);
  }

  Expr dense_parts(const std::vector<FactorPart>& parts) {
    std::vector<Expr> ends;
    for (int64_t end = 0; const FactorPart& part : parts)
      ends.emplace_back(end += part.end - part.begin);
    const Expr term = var(kDepthVar, ends.back());
    std::vector<Expr> lefts;
    std::vector<Expr> rights;
    for (size_t n = 0; n < parts.size(); ++n) {
      const Expr old = term - ends[n] + parts[n].end;
      lefts.push_back(replace_part(parts[n].value, k_, old));
      rights.push_back(replace_part(weights_, k_, old));
    }
    Indices left_at = rows_;
    left_at.push_back(term);
    Indices right_at = columns_;
    right_at.insert(right_at.begin(), term);
    const Expr left = new_node(piecewise(term, ends, lefts), left_at);
    const ValueId right =
        graph_.add_constant(tabulate(graph_, piecewise(term, ends, rights), right_at), origins_);
    return new_node(left * graph_.element(right, right_at), output_vars(), {term});
  }

 private:
  [[nodiscard]] Indices output_vars() const {
    Indices at = rows_;
    at.insert(at.end(), columns_.begin(), columns_.end());
    return at;
  }

  /// Adds a node with an axis for each of `at`, which sums over `terms`, and reads it.
  Expr new_node(Expr body, const Indices& at, const Indices& terms = {}) {
    Indices all = at;
    all.insert(all.end(), terms.begin(), terms.end());
    const Compute compute{with_axes(body, all), terms.empty() ? Reducer::None : Reducer::Sum,
                          extents_of(terms)};
    return graph_.element(graph_.add_compute(extents_of(at), compute, origins_), at);
  }

  [[nodiscard]] Expr depth() const { return position_.arg(0); }
  [[nodiscard]] Expr is_in_range(Expr id) const { return ge(id, 0) & lt(id, depth()); }

  [[nodiscard]] Expr weights_at(Expr id) const {
    return replace_part(weights_, k_, clamp(cast(DType::Index, id), 0, depth() - 1) + first_);
  }

  [[nodiscard]] Expr picked_row(const OneHot& hot) const {
    return select(is_in_range(hot.id), cast(DType::F32, hot.on) * weights_at(hot.id), 0.0);
  }

  Expr pooled(const Entries& entries, Expr row, Expr id, Expr factor, bool counts_once) {
    const Shape widths = extents_of(columns_);
    const int64_t width = product(widths).value().as_int();
    const Expr column = var(kHotColumnVar, width);
    Indices renamed(kMaxVars);
    const Indices point = delinearize(column, widths);
    for (size_t axis = 0; axis < point.size(); ++axis) renamed[columns_[axis].id()] = point[axis];
    const Expr weight = substitute(weights_at(id), renamed);
    factor = cast(DType::F32, factor);
    const Expr term = factor == constant(DType::F32, 1) ? weight : weight * factor;
    const Bags bags =
        writer_.group(product(extents_of(rows_)), entries, row, counts_once ? id : Expr());
    return graph_.element(
        writer_.pool(bags, entries, Reducer::Sum, {term, column, width}),
        Indices{linearize(rows_, extents_of(rows_)), linearize(columns_, widths)});
  }

  Expr reduced_part(const Node& node, Expr read, bool keeps_kernels) {
    const Compute& compute = *node.as<Compute>();
    const bool is_sum = compute.reducer == Reducer::Sum && byte_size(read.dtype()) >= 4;
    const bool is_any = compute.reducer == Reducer::Max && !keeps_kernels;
    if ((!is_sum && !is_any) || is_scheduled(node) || compute.reduce_extents.size() != 1) return {};
    const Expr item = var(kFirstHotEntryVar, compute.reduce_extents[0]);
    Indices at(read.args().begin(), read.args().end());
    at.push_back(item);
    const auto hot =
        match_one_hot(through_copies(graph_, substitute(body_over_values(node), at)), position_);
    if (!hot) return {};
    if (is_sum) return new_node(picked_row(*hot), output_vars(), {item});
    if (gt(cast(DType::F32, hot->on), 0) != boolean(true)) return {};

    Entries entries{rows_, is_in_range(hot->id)};
    entries.at.push_back(item);
    const Expr sum = pooled(entries, linearize(rows_, extents_of(rows_)), hot->id, hot->on, true);
    const Expr has_items = gt(compute.reduce_extents[0], 0);
    if (has_items == boolean(true)) return sum;
    const Expr lowest = cast(DType::F32, identity_of(Reducer::Max, read.dtype()));
    const Expr weight = replace_part(weights_, k_, position_ + first_);
    return select(has_items, sum, new_node(weight * lowest, columns_, {position_}));
  }

  Expr scattered_part(const Node& node, Expr read) {
    const auto* call = node.as<LibraryCall>();
    const bool replaces = call != nullptr && call->function == "scatter";
    const bool adds = call != nullptr && call->function == "scatter_sum";
    if (!replaces && !(adds && byte_size(read.dtype()) >= 4)) return {};
    const Shape shape = graph_.type(read.id()).shape;
    const Shape row_shape = extents_of(rows_);
    const Shape cell_shape = graph_.type(node.inputs[1]).shape;
    if (uniform_element(graph_, node.inputs[0]) != constant(read.dtype(), 0) ||
        product(shape) != product(row_shape) * depth() ||
        linearize(read.args(), shape) != linearize(rows_, row_shape) * depth() + position_ ||
        graph_.type(node.inputs[2]).shape != cell_shape)
      return {};
    const Indices at = vars_over(cell_shape, kFirstHotEntryVar);
    const Expr cell = graph_.element(node.inputs[1], at);
    const Expr uniform = uniform_element(graph_, node.inputs[2]);
    return pooled({at}, select(lt(cell, 0), -1, cell / depth()), cell % depth(),
                  uniform.defined() ? uniform : graph_.element(node.inputs[2], at), replaces);
  }

  Graph& graph_;
  BagWriter& writer_;
  const Origins& origins_;
  Expr k_;
  Expr weights_;
  Indices rows_;
  Indices columns_;
  // Of the part in hand.
  int64_t first_ = 0;
  Expr position_;
};

}  // namespace

bool replace_hot_product(const Node& node, bool keeps_kernels, Rewriter& rewriter,
                         BagWriter& writer) {
  const auto* compute = node.as<Compute>();
  if (compute == nullptr || compute->reducer != Reducer::Sum || is_scheduled(node) ||
      compute->body.op() != Op::Mul || compute->body.dtype() != DType::F32 ||
      compute->reduce_extents.size() != 1 ||
      compute->reduce_extents[0].as_int().value_or(0) < kNarrowestHotPart)
    return false;
  Graph& graph = rewriter.target();
  const Expr term = rewriter.translate(body_over_values(node));
  const auto is_weights = [&](Expr factor) {
    const Expr read = factor.op() == Op::Cast ? factor.arg(0) : factor;
    return is_float(read.dtype()) && read.dtype() != DType::F64 && is_table(graph, read);
  };
  if (term.op() != Op::Mul) return false;
  const int side = is_weights(term.arg(1)) ? 1 : 0;
  const Expr weights = term.arg(side);
  const Expr left = term.arg(1 - side);
  const Shape shape = rewriter.draft(node).output_types[0].shape;
  const Expr k = var(static_cast<int>(shape.size()), compute->reduce_extents[0]);
  if (!is_weights(weights) || (weights.vars() & left.vars()) != k.vars()) return false;
  Indices rows;
  Indices columns;
  for (const Expr axis : vars_over(shape)) {
    if (!axis.is_const()) (weights.uses_var(axis.id()) ? columns : rows).push_back(axis);
  }

  std::vector<FactorPart> parts;
  split_factor(graph, k, {0, k.arg(0).value().as_int(), left}, parts);
  writer.set_origins(node.origins);
  HotProduct product(graph, writer, node.origins, k, weights, rows, columns);
  std::vector<FactorPart> dense;
  Expr total;
  for (const FactorPart& part : parts) {
    const Expr sum = product.sparse_part(part, keeps_kernels);
    if (!sum.defined()) {
      dense.push_back(part);
      continue;
    }
    // Each sum is a node, so that no expression grows with the number of parts.
    const Expr body = total.defined() ? total + sum : sum;
    total = graph.element(graph.add_compute(shape, {body}, node.origins), vars_over(shape));
  }
  if (!total.defined() ||
      !all_finite(graph.producer(under_casts(weights).id()).as<Constant>()->tensor))
    return false;
  if (!dense.empty()) total = product.dense_parts(dense) + total;
  rewriter.replace(node.outputs[0], graph.add_compute(shape, {total}, node.origins));
  return true;
}

}  // namespace tw
