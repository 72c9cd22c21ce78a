#include "passes/bags/empty_bags.h"

#include "expr/traverse.h"
#include "graph/rewriter.h"
#include "library/bags/pool_bags.h"
#include "passes/bags/elements.h"
#include "passes/patterns.h"

namespace tw {
namespace {

/// Whether `length` is that of a bag, as `BagWriter::length` writes it.
bool is_bag_length(const Graph& graph, Expr length) {
  if (length.op() != Op::Sub || length.arg(1).op() != Op::Load) return false;
  const Expr start = length.arg(1);
  const Node* const grouping = producing_call(graph, start.id(), "group_entries");
  return grouping != nullptr && start.id() == grouping->outputs[0] &&
         length.arg(0) == graph.element(start.id(), Indices{start.arg(0) + 1});
}

/// Whether `read` is a sum over the bag that starts at the offset `start`.
bool is_sum_of_bag(const Graph& graph, Expr read, Expr start) {
  const Node* const call = producing_call(graph, read.id(), "pool_bags");
  if (call == nullptr || read.arg(0) != start.arg(0)) return false;
  const auto lookup = library::BagLookup::of(*call->as<LibraryCall>(), 0);
  return !lookup.takes_maximum &&
         lookup.operands[library::BagLookup::kEnds] == library::BagLookup::kAbsent &&
         call->inputs[lookup.operands[library::BagLookup::kStarts]] == start.id();
}

}  // namespace

Graph simplify_empty_bags(const Graph& graph) {
  Rewriter rewriter(graph);
  return rewriter.run([&](const Node& node) {
    const Expr body = is_map(node) ? body_over_values(node) : Expr(0);
    if (body.op() != Op::Select || !body.arg(1).is_const() || body.arg(0).op() != Op::Load)
      return false;
    const Expr is_empty = inline_maps(graph, body.arg(0));
    if (is_empty.op() != Op::Eq || is_empty.arg(1).as_int() != 0 ||
        !is_bag_length(graph, is_empty.arg(0)))
      return false;
    const Expr length = is_empty.arg(0);
    const Expr full = replace_part(inline_maps(graph, body.arg(2)), is_empty, boolean(false));
    if (full.has_check()) return false;
    const Expr if_empty =
        replace_loads(replace_part(full, length, constant(DType::I64, 0)), [&](Expr read) {
          return is_sum_of_bag(graph, read, length.arg(1)) ? constant(DType::F32, 0) : read;
        });
    rewriter.set_body(
        node,
        rewriter.translate(if_empty == body.arg(1) ? full : select(is_empty, body.arg(1), full)));
    return true;
  });
}

}  // namespace tw
