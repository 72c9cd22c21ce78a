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
    if (node.as<Compute>() == nullptr || match_contraction(graph_, node) ||
        find_shortcut(graph_, node))
      return false;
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
