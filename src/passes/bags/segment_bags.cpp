#include "passes/bags/segment_bags.h"

#include <algorithm>

#include "expr/index.h"
#include "expr/traverse.h"
#include "passes/bags/elements.h"
#include "passes/bags/row_lookup.h"
#include "passes/patterns.h"

namespace tw {
namespace {

// The numbers of variables. Entries have those after these, and new ones at each step back.
constexpr int kSegmentVar = 0;
constexpr int kSegmentColumnVar = 1;
constexpr int kFirstEntryVar = 2;

/// Entries, each with its row and its term.
struct Segments {
  Entries entries;
  Expr row;
  Expr term;
  Expr if_empty;  ///< The term of a row that has no entries, if rows are filled.
};

Expr unchecked(Expr integer) {
  integer = without_index_casts(integer);
  return integer.op() == Op::CheckedIndex ? unchecked(integer.arg(0)) : integer;
}

/// Drops the test that a hash's bucket is not negative.
Expr without_needless_signs(Expr condition) {
  const auto is_bucket = [](Expr id) {
    if (id.op() != Op::Cast || id.dtype() != DType::I64) return false;
    const Expr rest = id.arg(0);
    return rest.op() == Op::Mod && rest.dtype() == DType::U64 &&
           rest.arg(1).as_int().value_or(0) > 0;
  };
  return transform(
      condition, [](Expr part) { return part.dtype() == DType::Bool; },
      [&](Expr part) {
        const bool holds =
            part.op() == Op::Le && part.arg(0).as_int() == 0 && is_bucket(part.arg(1));
        return holds ? boolean(true) : part;
      });
}

/// Restates entries in terms of those that they were made from.
class EntryTracer {
 public:
  EntryTracer(const Graph& graph, Segments segments, Expr count)
      : graph_(graph),
        now_(std::move(segments)),
        count_(count),
        next_var_(kFirstEntryVar + static_cast<int>(now_.entries.at.size())) {}

  Segments trace() {
    now_.row = inline_maps(graph_, now_.row);
    now_.term = without_unique(inline_maps(graph_, now_.term));
    undo_filling();
    while (undo_selection()) {
    }
    now_.entries.keep = without_needless_signs(now_.entries.keep);
    return now_;
  }

 private:
  /// `x[first[inverse[k]]]` is `x[k]`.
  [[nodiscard]] Expr without_unique(Expr term) const {
    std::vector<std::pair<Expr, Expr>> equals;
    visit(term, [&](Expr part) {
      const Expr first = part.op() == Op::CheckedIndex ? unchecked(part) : Expr(0);
      const Node* const unique =
          first.op() == Op::Load ? producing_call(graph_, first.id(), "unique") : nullptr;
      if (unique == nullptr || first.id() != unique->outputs[0]) return part.has_load();
      const Expr inverse = unchecked(first.arg(0));
      const ValueId x = unique->inputs[0];
      if (inverse.op() == Op::Load && inverse.id() == unique->outputs[1] &&
          graph_.type(x).shape.size() == 1 && is_integer(graph_.type(x).dtype)) {
        equals.emplace_back(inline_maps(graph_, graph_.element(x, Indices{part})),
                            inline_maps(graph_, graph_.element(x, inverse.args())));
      }
      return true;
    });
    for (const auto& [from, to] : equals) term = replace_part(term, from, to);
    return term;
  }

  /// The call of `function` whose results the entries are, one for one. It is found among what
  /// their rows read.
  [[nodiscard]] const Node* source_call(std::string_view function) const {
    const Indices& at = now_.entries.at;
    if (at.size() != 1 || at[0].op() != Op::Var) return nullptr;
    for (const Expr read : loads_in(now_.row)) {
      const Node* const call = producing_call(graph_, read.id(), function);
      if (call != nullptr && graph_.type(call->outputs[0]).shape[0] == at[0].arg(0)) return call;
    }
    return nullptr;
  }

  /// `expr` with its reads replaced, or undefined if it still depends on the present entry.
  [[nodiscard]] Expr restated(Expr expr, FunctionRef<Expr(Expr)> new_read) const {
    const Expr result = inline_maps(graph_, replace_loads(expr, new_read));
    return result.uses_var(now_.entries.at[0].id()) ? Expr() : result;
  }

  void undo_filling() {
    const Node* const fill = source_call("fill_empty_rows");
    if (fill == nullptr || graph_.type(fill->outputs[2]).shape[0] != count_) return;
    const Expr source = graph_.element(fill->outputs[0], now_.entries.at);
    const Expr row = graph_.element(fill->outputs[1], now_.entries.at);
    if (unchecked(now_.row) != row) return;
    const auto term_of = [&](Expr position, Expr its_row) {
      return restated(now_.term, [&](Expr read) {
        return read == source ? cast(DType::I64, position) : read == row ? its_row : read;
      });
    };
    const Expr size = graph_.type(fill->outputs[3]).shape[0];
    const Expr entry = var(next_var_++, size);
    const Expr own_row = inline_maps(graph_, graph_.element(fill->inputs[1], Indices{entry, 0}));
    const Expr term = term_of(entry, own_row);
    const Expr if_empty = term_of(size, cast(DType::I64, var(kSegmentVar, count_)));
    if (term.defined() && if_empty.defined())
      now_ = {{{entry}}, checked_index(own_row, 0, count_, 0, ""), term, if_empty};
  }

  bool undo_selection() {
    const Node* const where = source_call("nonzero");
    if (where == nullptr) return false;
    const Shape& shape = graph_.type(where->inputs[0]).shape;
    if (shape.empty() || next_var_ + std::ssize(shape) > kMaxVars) return false;
    const Indices at = vars_over(shape, next_var_);
    next_var_ += static_cast<int>(at.size());
    const auto new_read = [&](Expr read) {
      const bool is_subscript = read.id() == where->outputs[0] &&
                                read.arg(0) == now_.entries.at[0] && read.arg(1).is_const();
      const int64_t axis = is_subscript ? read.arg(1).value().as_int() : -1;
      return axis >= 0 && axis < std::ssize(at) ? cast(DType::I64, at[axis]) : read;
    };
    const Expr row = restated(now_.row, new_read);
    const Expr term = restated(now_.term, new_read);
    const Expr later = restated(now_.entries.keep, new_read);
    if (!row.defined() || !term.defined() || !later.defined()) return false;
    const Expr mask = inline_maps(graph_, graph_.element(where->inputs[0], at));
    const Expr keep = later.has_check() ? guard(mask, later, boolean(false)) : mask & later;
    now_ = {{at, keep}, row, term, now_.if_empty};
    return true;
  }

  const Graph& graph_;
  Segments now_;
  Expr count_;
  int next_var_;
};

void replace_empty_flags(const Node& node, Rewriter& rewriter, BagWriter& writer) {
  rewriter.copy(node);
  Graph& graph = rewriter.target();
  const Expr count = graph.type(rewriter[node.outputs[2]]).shape[0];
  const Expr entry = var(kFirstEntryVar, graph.type(rewriter[node.outputs[3]]).shape[0]);
  const Expr row =
      checked_index(graph.element(rewriter[node.inputs[1]], Indices{entry, 0}), 0, count, 0, "");
  const Segments segments = EntryTracer(graph, {{{entry}}, row, 0}, count).trace();
  if (segments.if_empty.defined()) return;  // They had been filled before.
  const Bags bags = writer.group(count, segments.entries, segments.row);
  const Expr bag = var(kSegmentVar, count);
  rewriter.replace(node.outputs[2], writer.store(eq(writer.length(bags, bag), 0), {bag}));
}

/// The sizes of what one entry adds to the target, if that is a whole slice along its first axis.
std::optional<Dims> slice_dims(const Shape& target, const Shape& rows, const Shape& updates) {
  if (target.empty() || updates.size() != rows.size() + target.size() - 1) return std::nullopt;
  const auto slice = std::span(target).subspan(1);
  if (!std::ranges::equal(slice, std::span(updates).subspan(rows.size()))) return std::nullopt;
  const std::optional<Dims> dims = static_dims(slice);
  return dims && element_count(*dims) > 0 ? dims : std::nullopt;
}

bool replace_scatter(const Node& node, Reducer reducer, Rewriter& rewriter, BagWriter& writer) {
  // Offsets for more rows than this would cost more than a scatter of a few entries. A guess.
  constexpr int64_t kMostPlainRows = 4096;
  Graph& graph = rewriter.target();
  const ValueId rows = rewriter[node.inputs[1]];
  const ValueId updates = rewriter[node.inputs[2]];
  const Expr initial = uniform_element(graph, rewriter[node.inputs[0]]);
  const Shape shape = graph.type(rewriter[node.inputs[0]]).shape;
  const std::optional<Dims> dims =
      slice_dims(shape, graph.type(rows).shape, graph.type(updates).shape);
  if (!initial.defined() || !dims) return false;
  const bool counts = reducer == Reducer::Sum && initial.dtype() == DType::I64 &&
                      uniform_element(graph, updates).defined();
  if (initial.dtype() != DType::F32 && !counts) return false;

  const int64_t width = element_count(*dims);
  const Expr column = var(kSegmentColumnVar, width);
  const Indices at = vars_over(graph.type(rows).shape, kFirstEntryVar);
  Indices subscripts = at;
  for (const Expr subscript : delinearize(column, to_shape(*dims))) subscripts.push_back(subscript);
  const Expr update = counts ? uniform_element(graph, updates) : graph.element(updates, subscripts);
  Segments segments = EntryTracer(graph, {{at}, graph.element(rows, at), update}, shape[0]).trace();
  if (segments.entries.at == at && !match_row_lookup(graph, segments.term, column, width)) {
    if (shape[0].as_int().value_or(0) > kMostPlainRows) return false;
    segments.term = update;
  }

  const Bags bags = writer.group(shape[0], segments.entries, segments.row);
  const Expr bag = var(kSegmentVar, shape[0]);
  Expr result = counts ? writer.length(bags, bag) * update
                       : graph.element(writer.pool(bags, segments.entries, reducer,
                                                   {segments.term, column, width}),
                                       Indices{bag, column});
  if (Expr if_empty = segments.if_empty; if_empty.defined()) {
    // On its own, a row of a constant table is folded.
    if (if_empty.has_load() && !if_empty.has_check() && !if_empty.uses_var(kSegmentVar)) {
      const ValueId row = graph.add_compute({width}, {with_axes(if_empty, {column})}, node.origins);
      if_empty = graph.element(row, Indices{column});
    }
    const Expr is_empty = eq(writer.length(bags, bag), 0);
    result = if_empty.has_check() ? guard(is_empty, if_empty, result)
                                  : select(is_empty, if_empty, result);
  }
  if (initial != identity_of(reducer, initial.dtype()))
    result = binary(combiner_of(reducer), initial, result);

  const Indices own = vars_over(shape);
  const Expr position = linearize(std::span(own).subspan(1), to_shape(*dims));
  const Expr body = substitute(result, Indices{own[0], position});
  rewriter.replace(node.outputs[0], graph.add_compute(shape, {body}, node.origins));
  return true;
}

}  // namespace

bool replace_segment_step(const Node& node, Rewriter& rewriter, BagWriter& writer) {
  const auto* call = node.as<LibraryCall>();
  if (call == nullptr) return false;
  writer.set_origins(node.origins);
  if (call->function == "scatter_sum") return replace_scatter(node, Reducer::Sum, rewriter, writer);
  if (call->function == "scatter_max") return replace_scatter(node, Reducer::Max, rewriter, writer);
  if (call->function != "fill_empty_rows") return false;
  replace_empty_flags(node, rewriter, writer);
  return true;
}

}  // namespace tw
