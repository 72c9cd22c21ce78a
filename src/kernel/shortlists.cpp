#include "kernel/shortlists.h"

#include <algorithm>

#include "graph/access.h"
#include "graph/fusion_limits.h"
#include "graph/shortlist.h"

namespace tw {
namespace {

/// Whether the group is a product whose last axis is the lines of the call.
bool can_make_shortlist(const Graph& graph, const Group& group, const Node& call) {
  if (group.is_softmax || group.stages.size() != 1 || group.shortlist >= 0) return false;
  const Node& anchor = graph.nodes()[group.stages[0][0]];
  const std::optional<Factors> factors = match_contraction(graph, anchor);
  return factors &&
         graph.type(anchor.outputs[0]).shape[factors->column_axis] ==
             as_shortlist(graph, call)->length &&
         !has_limits(call.origins) && !has_limits(graph.producer(call.inputs[0]).origins);
}

}  // namespace

std::vector<int> absorb_shortlists(const Graph& graph, const Uses& uses, Fusion fusion,
                                   std::vector<int> calls, std::vector<Group>& groups) {
  if (fusion != Fusion::Streams) return calls;
  std::vector<int> left;
  for (const int index : calls) {
    const Node& call = graph.nodes()[index];
    auto home = groups.end();
    if (as_shortlist(graph, call) && uses.sole_consumer(call.inputs[0])) {
      home = std::ranges::find_if(groups, [&](const Group& group) {
        return std::ranges::count(group.stages[0], graph.producer_index(call.inputs[0])) > 0;
      });
    }
    if (home != groups.end() && can_make_shortlist(graph, *home, call)) {
      home->shortlist = index;
    } else {
      left.push_back(index);
    }
  }
  return left;
}

}  // namespace tw
