#include "passes/lay_out_tables.h"

#include <algorithm>
#include <unordered_map>

#include "expr/index.h"
#include "expr/traverse.h"
#include "graph/access.h"
#include "graph/rewriter.h"
#include "graph/shortcut.h"
#include "passes/patterns.h"

namespace tw {
namespace {

class TableTransposer {
 public:
  explicit TableTransposer(const Graph& graph) : graph_(graph), rewriter_(graph, lay_out_tables) {}

  Graph run() {
    return rewriter_.run([&](const Node& node) { return rewrite(node); });
  }

 private:
  bool rewrite(const Node& node) {
    // A sum with a shortcut is vectorised along its terms, and not along the last axis.
    if (node.as<Compute>() == nullptr || find_shortcut(graph_, node)) return false;
    if (const auto factors = match_contraction(graph_, node))
      return !factors->is_plain() && transpose_parameters(node, *factors);
    const Shape& shape = graph_.type(node.outputs[0]).shape;
    const int axis = innermost_axis(shape, static_cast<int>(shape.size()));
    if (axis < 0) return false;
    const auto is_contiguous = [&](Expr read) {
      return stride_of(linearize(read.args(), graph_.type(read.id()).shape), axis) == Expr(1);
    };
    const auto sets_vectors = [&](Expr read) {
      return graph_.producer(read.id()).as<Constant>() == nullptr && is_contiguous(read);
    };
    // Under a guard a subscript may be out of range, and so cannot be tabulated.
    const auto breaks_vectors = [&](Expr read) {
      return read.uses_var(axis) && is_table(graph_, read) && !is_contiguous(read) &&
             stays_inside(read);
    };
    const Expr body = body_over_values(node);
    const std::vector<Expr> reads = loads_in(body);
    if (std::ranges::none_of(reads, breaks_vectors) || std::ranges::none_of(reads, sets_vectors))
      return false;

    std::unordered_map<Expr, Expr> transposed;
    for (const Expr read : reads) {
      if (breaks_vectors(read)) transposed[read] = with_axis_last(read, axis);
    }
    const auto new_read = [&](Expr read) {
      return transposed.contains(read) ? transposed[read] : with_tensor(read, rewriter_[read.id()]);
    };
    rewriter_.set_body(node, replace_loads(body, new_read));
    return true;
  }

  /// A table with a row of scales or zero points for each column gets a row for each block instead.
  bool transpose_parameters(const Node& node, const Factors& factors) {
    const Expr columns = graph_.type(node.outputs[0]).shape[factors.column_axis];
    const Expr column = var(factors.column_axis, columns);
    const auto transposed = [&](Expr read) {
      const ValueId table = node.inputs[read.id()];
      const auto* constant = graph_.producer(table).as<Constant>();
      const Expr offset = flat_offset(graph_, node, read);
      const int64_t length =
          stride_of(offset, factors.column_axis).value_or(0).as_int().value_or(0);
      const Expr block = offset - column * length;
      if (read == factors.b.load || constant == nullptr || length <= 1 ||
          columns * length != constant->tensor.size() || !provably_le(0, block) ||
          !provably_lt(block, length))
        return with_tensor(read, rewriter_[table]);
      const Indices axes = vars_over({length, columns});
      const Expr entry =
          graph_.element(table, delinearize(axes[1] * length + axes[0], graph_.type(table).shape));
      Graph& target = rewriter_.target();
      const auto [known, added] = tables_[-1].try_emplace(entry);
      if (added) known->second = target.add_constant(tabulate(graph_, entry, axes), node.origins);
      return target.element(known->second, Indices{block, column});
    };
    rewriter_.set_body(node, replace_loads(node.as<Compute>()->body, transposed));
    return true;
  }

  [[nodiscard]] bool stays_inside(Expr read) const {
    return std::ranges::equal(read.args(), graph_.type(read.id()).shape, provably_within);
  }

  /// The same element, read from a table over its variables.
  Expr with_axis_last(Expr read, int axis) {
    Indices axes = vars_in(read);
    std::ranges::stable_partition(axes, [&](Expr variable) { return variable.id() != axis; });
    Graph& target = rewriter_.target();
    const auto [table, added] = tables_[axis].try_emplace(read);
    if (added) {
      table->second =
          target.add_constant(tabulate(graph_, read, axes), graph_.producer(read.id()).origins);
    }
    return target.element(table->second, axes);
  }

  const Graph& graph_;
  Rewriter rewriter_;
  std::unordered_map<int, std::unordered_map<Expr, ValueId>> tables_;  ///< By axis and read.
};

}  // namespace

Graph lay_out_tables(const Graph& graph) { return TableTransposer(graph).run(); }

}  // namespace tw
