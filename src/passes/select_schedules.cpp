#include "passes/select_schedules.h"

#include <algorithm>

#include "graph/rewriter.h"

namespace tw {

Graph select_schedules(const Graph& graph, ScheduleTarget target) {
  std::vector<std::shared_ptr<const Directives>> distinct;
  const auto selected = [&](const Directives& all) -> std::shared_ptr<const Directives> {
    const auto own = std::ranges::find(all.schedules, target, &UserSchedule::target);
    if (own == all.schedules.end()) return nullptr;
    for (const auto& known : distinct) {
      if (known->schedules[0] == *own) return known;
    }
    return distinct.emplace_back(std::make_shared<const Directives>(Directives{{*own}}));
  };
  Rewriter rewriter(graph, [&](const Graph& body) { return select_schedules(body, target); });
  for (const Node& node : graph.nodes()) {
    Rewriter::Draft draft = rewriter.draft(node);
    if (is_scheduled(node)) {
      auto& directives = std::get<Compute>(draft.node.operation).directives;
      directives = selected(*directives);
    }
    rewriter.commit(node, std::move(draft));
  }
  return rewriter.finish();
}

}  // namespace tw
