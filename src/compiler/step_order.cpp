#include "compiler/step_order.h"

#include <algorithm>
#include <ranges>
#include <string_view>
#include <unordered_map>

#include "base/function_ref.h"
#include "expr/traverse.h"
#include "graph/dependencies.h"
#include "graph/online_softmax.h"

namespace tw {
namespace {

/// Sorts nodes into waves. A node's depth is the number of its wave.
class WaveFinder {
 public:
  WaveFinder(const Graph& graph, std::span<const int> nodes, FunctionRef<bool(const Node&)> divides)
      : graph_(graph), nodes_(nodes), divides_(divides) {}

  std::vector<Wave> find() {
    if (std::ranges::none_of(nodes_, [&](int index) { return divides_(graph_.nodes()[index]); }))
      return {Wave{std::vector<int>(nodes_.begin(), nodes_.end())}};
    for (std::span<const int> rest = nodes_; !rest.empty();) {
      // An online softmax is one kernel only if its nodes stay together.
      const bool is_softmax =
          rest.size() >= kOnlineSoftmaxNodes && match_online_softmax(graph_, rest[0]).has_value();
      add_bundle(rest.first(is_softmax ? kOnlineSoftmaxNodes : 1));
      rest = rest.subspan(bundles_.back().nodes.size());
    }
    delay();
    std::vector<Wave> waves(std::ranges::max(bundles_, {}, &Bundle::depth).depth + 1);
    for (const Bundle& bundle : bundles_) {
      Wave& wave = waves[bundle.depth];
      std::vector<int>& list = bundle.divides ? wave.dividers : wave.nodes;
      list.insert(list.end(), bundle.nodes.begin(), bundle.nodes.end());
    }
    return waves;
  }

 private:
  /// Nodes that move together.
  struct Bundle {
    std::span<const int> nodes;
    bool divides = false;
    bool may_wait = false;
    int depth = 0;
  };

  /// Null for a value from before these nodes.
  Bundle* producer_of(ValueId value) {
    const auto found = bundle_of_.find(graph_.producer_index(value));
    return found == bundle_of_.end() ? nullptr : &bundles_[found->second];
  }

  /// Calls `visit` with the depth of each symbol that the node uses and that these nodes define.
  void for_each_learnt_symbol(const Node& node, FunctionRef<void(int& depth)> visit) {
    if (symbol_depths_.empty()) return;
    const auto visit_symbol = [&](Expr symbol) {
      if (const auto found = symbol_depths_.find(symbol); found != symbol_depths_.end())
        visit(found->second);
    };
    std::ranges::for_each(symbols_used(graph_, node), visit_symbol);
    for (const ValueId input : node.inputs) {
      for (const Expr size : graph_.type(input).shape) {
        if (size.has_symbol()) std::ranges::for_each(symbols_in(size), visit_symbol);
      }
    }
  }

  int earliest_depth(const Node& node) {
    int depth = 0;
    for (const ValueId input : node.inputs) {
      if (const Bundle* const producer = producer_of(input))
        depth = std::max(depth, producer->depth + (producer->divides ? 1 : 0));
    }
    for_each_learnt_symbol(node, [&](int known) { depth = std::max(depth, known); });
    if (node.as<Require>() != nullptr) return depth;
    for (const auto& origin : node.origins) {
      if (const auto found = origin_depths_.find(origin->name); found != origin_depths_.end())
        depth = std::max(depth, found->second);
    }
    return depth;
  }

  void add_bundle(std::span<const int> nodes) {
    const Node& first = graph_.nodes()[nodes[0]];
    const bool is_requirement = first.as<Require>() != nullptr;
    Bundle bundle{nodes, divides_(first), !divides_(first) && !is_requirement};
    for (const int index : nodes)
      bundle.depth = std::max(bundle.depth, earliest_depth(graph_.nodes()[index]));
    for (const int index : nodes) bundle_of_[index] = bundles_.size();
    bundles_.push_back(bundle);
    for (const Expr symbol : first.defines) symbol_depths_[symbol] = bundle.depth + 1;
    if (!is_requirement) return;
    for_each_learnt_symbol(first, [&](int& depth) { depth = bundle.depth; });
    for (const auto& origin : first.origins) {
      int& depth = origin_depths_[origin->name];
      depth = std::max(depth, bundle.depth);
    }
  }

  /// Moves each bundle to the last wave before its readers, among those that cannot be empty.
  void delay() {
    std::vector<int> last_needed(bundles_.size() + 1, 0);  // Up to each depth.
    for (const Bundle& bundle : bundles_) {
      if (bundle.may_wait) last_needed[bundle.depth] = bundle.depth;
    }
    for (size_t depth = 1; depth < last_needed.size(); ++depth)
      last_needed[depth] = std::max(last_needed[depth], last_needed[depth - 1]);
    std::vector<int> limits(bundles_.size(), static_cast<int>(bundles_.size()));
    for (Bundle& bundle : bundles_ | std::views::reverse) {
      if (bundle.may_wait) bundle.depth = last_needed[limits[&bundle - bundles_.data()]];
      for (const int index : bundle.nodes) {
        for (const ValueId input : graph_.nodes()[index].inputs) {
          const Bundle* const producer = producer_of(input);
          if (producer == nullptr) continue;
          int& limit = limits[producer - bundles_.data()];
          limit = std::min(limit, bundle.depth);
        }
      }
    }
  }

  const Graph& graph_;
  std::span<const int> nodes_;
  FunctionRef<bool(const Node&)> divides_;
  std::vector<Bundle> bundles_;
  std::unordered_map<int, size_t> bundle_of_;
  // The first wave in which a symbol may be used, and a node of the model may go on.
  std::unordered_map<Expr, int> symbol_depths_;
  std::unordered_map<std::string_view, int> origin_depths_;
};

/// Requires: none of `nodes` is a loop or a branch. Adds at least one round.
void add_rounds(const Graph& graph, std::span<const int> nodes, bool plans_library_calls,
                std::vector<Round>& rounds) {
  const auto ends = [&](const Node& node) { return ends_segment(node, plans_library_calls); };
  const auto is_call = [](const Node& node) { return node.as<LibraryCall>() != nullptr; };
  for (Wave& wave : WaveFinder(graph, nodes, ends).find()) {
    Round& round = rounds.emplace_back();
    std::vector<int> planned;
    for (const int index : wave.nodes) {
      const bool is_requirement = graph.nodes()[index].as<Require>() != nullptr;
      (is_requirement ? round.requirements : planned).push_back(index);
    }
    round.segment = WaveFinder(graph, planned, is_call).find();
    round.after = std::move(wave.dividers);
  }
}

}  // namespace

bool ends_segment(const Node& node, bool plans_library_calls) {
  if (node.as<LibraryCall>() != nullptr) return !plans_library_calls || !node.defines.empty();
  return node.as<ReadSize>() != nullptr || !subgraphs_of(node).empty();
}

std::vector<Round> order_steps(const Graph& graph, bool plans_library_calls) {
  std::vector<Round> rounds;
  std::vector<int> nodes;
  for (int index = 0; index < std::ssize(graph.nodes()); ++index) {
    const Node& node = graph.nodes()[index];
    if (node.as<Input>() != nullptr || node.as<Constant>() != nullptr) continue;
    if (subgraphs_of(node).empty()) {
      nodes.push_back(index);
      continue;
    }
    add_rounds(graph, nodes, plans_library_calls, rounds);
    nodes.clear();
    rounds.push_back({.after = {index}});
  }
  add_rounds(graph, nodes, plans_library_calls, rounds);
  return rounds;
}

}  // namespace tw
