#include "compiler/fusion_map.h"

#include <algorithm>
#include <set>

#include "base/text.h"
#include "compiler/step_order.h"
#include "graph/dependencies.h"
#include "kernel/shortlists.h"
#include "passes/pipeline.h"

namespace tw {
namespace {

/// Visits the origins of the nodes that a request still has to run.
void visit_working_origins(const Graph& graph,
                           FunctionRef<void(const std::shared_ptr<const Origin>&)> visit) {
  const std::vector<bool> live = live_nodes(graph);
  for (size_t index = 0; index < live.size(); ++index) {
    const Node& node = graph.nodes()[index];
    if (!live[index] || node.as<Constant>() != nullptr || node.as<Require>() != nullptr) continue;
    for (const auto& origin : node.origins) visit(origin);
    for (const Graph* body : subgraphs_of(node)) visit_working_origins(*body, visit);
  }
}

/// Cuts a graph into parts exactly as `build_routine` does.
class PartFinder {
 public:
  PartFinder(const Graph& graph, Fusion fusion, bool plans_library_calls, FusionMap& map)
      : graph_(graph),
        fusion_(fusion),
        plans_library_calls_(plans_library_calls),
        map_(map),
        part_of_(graph.nodes().size(), -1) {}

  void run() {
    const Uses uses(graph_);
    for (const ValueId input : graph_.inputs()) add_alone(graph_.producer_index(input));
    for (const Round& round : order_steps(graph_, plans_library_calls_)) {
      for (const Wave& wave : round.segment) {
        std::vector<Group> groups = form_groups(graph_, wave.nodes, fusion_, &refusals_);
        const std::vector<int> calls =
            absorb_shortlists(graph_, uses, fusion_, wave.dividers, groups);
        for (Group& group : groups) {
          if (group.shortlist >= 0) group.stages.push_back({group.shortlist});
          add_part(group.stages, true);
        }
        for (const int index : calls) add_alone(index);
      }
      for (const int index : round.after) add_alone(index);
    }
    for (int index = 0; index < std::ssize(part_of_); ++index) add_edges_into(index);
  }

 private:
  void add_alone(int index) {
    add_part({{index}}, false);
    for (const Graph* body : subgraphs_of(graph_.nodes()[index]))
      PartFinder(*body, fusion_, plans_library_calls_, map_).run();
  }

  void add_part(const std::vector<NodeChain>& stages, bool is_kernel) {
    const auto number = static_cast<int>(map_.parts.size());
    FusionMap::Part part{.is_kernel = is_kernel};
    for (const NodeChain& stage : stages) {
      for (const int index : stage) {
        part_of_[index] = number;
        for (const auto& origin : graph_.nodes()[index].origins) {
          std::vector<int>& parts = map_.nodes[origin->name].parts;
          if (!parts.empty() && parts.back() == number) continue;
          parts.push_back(number);
          part.nodes.push_back(origin);
        }
      }
    }
    map_.parts.push_back(std::move(part));
  }

  void add_edges_into(int index) {
    const Node& node = graph_.nodes()[index];
    for (const ValueId input : node.inputs) {
      const int from = part_of_[graph_.producer_index(input)];
      const int to = part_of_[index];
      if (from < 0 || to < 0 || from == to) continue;
      std::string reason = "a loop, a branch or a library call runs between them";
      if (const auto found = refusals_.find({index, input}); found != refusals_.end()) {
        reason = found->second;
      } else if (graph_.producer(input).as<Input>() != nullptr) {
        reason = "it is an input";
      } else if (!map_.parts[from].is_kernel || !map_.parts[to].is_kernel) {
        reason = "loops, branches and library calls are not kernels";
      }
      map_.edges.push_back({from, to, graph_.producer(input).origins, node.origins,
                            cat(graph_.type(input)), reason});
    }
  }

  const Graph& graph_;
  Fusion fusion_;
  bool plans_library_calls_;
  FusionMap& map_;
  std::vector<int> part_of_;
  Refusals refusals_;
};

}  // namespace

FusionMap map_fusion(const Graph& graph, const CompileOptions& options,
                     const Preferences& preferences) {
  FusionMap map;
  const auto note = [&](const std::shared_ptr<const Origin>& origin) {
    map.nodes[origin->name].origin = origin;
  };
  for (const Node& node : graph.nodes()) std::ranges::for_each(node.origins, note);
  visit_working_origins(graph, note);

  std::set<std::string> working;
  visit_working_origins(graph, [&](const auto& origin) { working.insert(origin->name); });
  const auto observe = [&](std::string_view pass, const Graph& result) {
    std::set<std::string> left;
    visit_working_origins(result, [&](const auto& origin) { left.insert(origin->name); });
    for (const std::string& name : working) {
      if (!left.contains(name)) map.nodes[name].removed_by = pass;
    }
    working = std::move(left);
  };
  const Graph optimized = optimize(graph, pass_options(options, preferences), observe);
  PartFinder(optimized,
             fusion_at(options.level, preferences.stitches_branches, preferences.streams_softmax),
             preferences.plans_library_calls, map)
      .run();
  std::erase_if(map.nodes, [](const auto& entry) { return entry.second.origin == nullptr; });
  return map;
}

}  // namespace tw
