#include "graph/dependencies.h"
#include "graph/rewriter.h"
#include "passes/bags/bag_writer.h"
#include "passes/bags/bags.h"
#include "passes/bags/empty_bags.h"
#include "passes/bags/hot_products.h"
#include "passes/bags/loop_bags.h"
#include "passes/bags/segment_bags.h"
#include "passes/common_subexpressions.h"
#include "passes/dead_code.h"
#include "passes/inline_views.h"

namespace tw {
namespace {

Graph find_bags(const Graph& graph, bool keeps_kernels, bool is_main) {
  Rewriter rewriter(graph,
                    [=](const Graph& body) { return find_bags(body, keeps_kernels, false); });
  BagWriter writer(rewriter.target(), is_main);
  const Uses uses(graph);
  bool found = false;
  const Graph result = rewriter.run([&](const Node& node) {
    const bool replaced = replace_segment_step(node, rewriter, writer) ||
                          replace_bag_loop(node, uses, rewriter, writer) ||
                          replace_hot_product(node, keeps_kernels, rewriter, writer);
    found |= replaced;
    return replaced;
  });
  if (!found) return dead_code(result);
  // Bags over the same entries come to share their grouping.
  return dead_code(inline_views(simplify_empty_bags(common_subexpressions(inline_views(result)))));
}

}  // namespace

Graph embedding_bags(const Graph& graph, bool keeps_kernels) {
  return find_bags(graph, keeps_kernels, true);
}

}  // namespace tw
