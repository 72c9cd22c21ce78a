#include <algorithm>
#include <map>
#include <queue>

#include "graph/dependencies.h"
#include "graph/fusion_limits.h"
#include "passes/merging/merger.h"
#include "passes/merging/stages.h"
#include "passes/patterns.h"

namespace tw {
namespace {

/// Copying activations into a stack pays only for this many GEMMs or more. A guess.
constexpr size_t kFewestCopied = 4;

/// The search for independent GEMMs visits each node at most this often, on average. A guess.
constexpr int64_t kSweepsPerNode = 256;

using Group = std::vector<int>;

/// List-schedules consecutive movable nodes. A group of GEMMs is added when all of them are ready,
/// and any other node as soon as it is, so no merge can close a cycle.
class RunScheduler {
 public:
  RunScheduler(const Graph& graph, const Uses& uses, std::span<const int> waves, Merger& merger,
               int begin, int end)
      : graph_(graph),
        uses_(uses),
        waves_(waves),
        merger_(merger),
        begin_(begin),
        end_(end),
        states_(end - begin) {}

  void run() {
    find_groups();
    for (int index = begin_; index < end_; ++index) {
      for (const ValueId input : graph_.nodes()[index].inputs)
        state(index).waiting += graph_.producer_index(input) >= begin_ ? 1 : 0;
      if (state(index).waiting == 0) ready_.push(index);
    }
    while (!ready_.empty() || !arrived_.empty()) {
      // Groups that wait for each other: the first goes ahead with the members that it has.
      if (ready_.empty()) {
        release(arrived_.begin()->first);
        continue;
      }
      const int index = ready_.top();
      ready_.pop();
      const int group = state(index).group;
      if (group < 0) {
        add({index});
        continue;
      }
      arrived_[group].push_back(index);
      if (--missing_[group] == 0) release(group);
    }
  }

 private:
  struct State {
    int waiting = 0;  ///< Inputs that have not been added yet.
    int group = -1;
    WeightedSum sum;
  };
  State& state(int index) { return states_[index - begin_]; }

  void find_groups() {
    ByGroupKey<size_t> numbers;
    std::vector<Group> sharers;
    for (int index = begin_; index < end_; ++index) {
      const Node& node = graph_.nodes()[index];
      const std::optional<WeightedSum> sum = weighted_sum(graph_, node);
      if (!sum || !may_merge(node.origins) || !is_direct_load(sum->activation) ||
          node.as<Compute>()->reduce_extents.size() != 1)
        continue;
      const auto rank = static_cast<int>(graph_.type(node.outputs[0]).shape.size());
      if (rank < 2 || rank >= kMaxRank || sum->activation.uses_var(rank - 1)) continue;
      state(index).sum = *sum;
      GroupKey key = space_key(graph_, node);
      key.insert(key.end(), {sum->weights, waves_[index]});
      const size_t number = numbers.try_emplace(std::move(key), sharers.size()).first->second;
      if (number == sharers.size()) sharers.emplace_back();
      sharers[number].push_back(index);
    }
    int64_t budget = kSweepsPerNode * (end_ - begin_);
    for (const Group& products : sharers) {
      budget -= products.back() - products.front();
      if (budget < 0) return;
      for (const Group& group : independent_sets(products)) {
        if (!worth_merging(group)) continue;
        for (const int index : group) state(index).group = static_cast<int>(missing_.size());
        missing_.push_back(group.size());
      }
    }
  }

  /// Sorts products by how many of the others lie on a path to them. Those with equal counts are
  /// independent.
  [[nodiscard]] std::vector<Group> independent_sets(const Group& products) const {
    const int first = products.front();
    std::vector<size_t> levels(products.back() - first + 1);
    std::vector<Group> sets;
    auto next = products.begin();
    for (int index = first; index <= products.back(); ++index) {
      size_t& level = levels[index - first];
      for (const ValueId input : graph_.nodes()[index].inputs) {
        const int producer = graph_.producer_index(input);
        if (producer >= first) level = std::max(level, levels[producer - first]);
      }
      if (index != *next) continue;
      if (level == sets.size()) sets.emplace_back();
      sets[level++].push_back(*next++);
    }
    return sets;
  }

  /// Orders the products by where their activations lie.
  [[nodiscard]] Group in_activation_order(Group group) {
    std::map<int, std::pair<ValueId, Dims>> places;
    for (const int index : group) {
      const Expr activation = state(index).sum.activation;
      places[index] = {activation.id(), split_offsets(activation).offsets};
    }
    std::ranges::stable_sort(group, [&](int a, int b) { return places[a] < places[b]; });
    return group;
  }

  bool worth_merging(const Group& group) {
    if (group.size() < 2 || group.size() >= kFewestCopied) return group.size() >= 2;
    std::vector<Expr> activations;
    for (const int index : in_activation_order(group))
      activations.push_back(state(index).sum.activation);
    return as_progression(activations, 0).defined();
  }

  void release(int group) { add(arrived_.extract(group).mapped()); }

  void add(const Group& group) {
    if (worth_merging(group)) {
      std::vector<Member> members;
      for (const int index : in_activation_order(group)) {
        const auto [activation, weights] = state(index).sum;
        members.push_back(take_apart(graph_.nodes()[index], activation * weights));
      }
      merger_.stack(members);
    } else {
      for (const int index : group) merger_.copy(graph_.nodes()[index]);
    }
    for (const int index : group) {
      for (const int consumer : uses_.consumers(graph_.nodes()[index].outputs[0])) {
        if (consumer < end_ && --state(consumer).waiting == 0) ready_.push(consumer);
      }
    }
  }

  const Graph& graph_;
  const Uses& uses_;
  std::span<const int> waves_;  ///< By node. Products merge only within one.
  Merger& merger_;
  int begin_;
  int end_;
  std::vector<State> states_;
  std::priority_queue<int, std::vector<int>, std::greater<>> ready_;
  std::vector<size_t> missing_;   ///< Of each group, the number of members that are not ready.
  std::map<int, Group> arrived_;  ///< The members that wait for the rest of their group.
};

/// For each node, the most reductions on a path to it.
std::vector<int> reductions_before(const Graph& graph) {
  std::vector<int> counts(graph.nodes().size());
  for (size_t index = 0; index < counts.size(); ++index) {
    for (const ValueId input : graph.nodes()[index].inputs) {
      const auto* compute = graph.producer(input).as<Compute>();
      const int own = compute != nullptr && compute->reducer != Reducer::None ? 1 : 0;
      counts[index] = std::max(counts[index], counts[graph.producer_index(input)] + own);
    }
  }
  return counts;
}

}  // namespace

Graph share_weights(const Graph& graph, Layers layers) {
  const std::vector<Node>& nodes = graph.nodes();
  const Uses uses(graph);
  const std::vector<int> waves =
      layers == Layers::Overlap ? reductions_before(graph) : std::vector<int>(nodes.size());
  Merger merger(graph);
  int begin = 0;
  for (int end = 0; end <= std::ssize(nodes); ++end) {
    if (end < std::ssize(nodes) && is_movable(nodes[end])) continue;
    RunScheduler(graph, uses, waves, merger, begin, end).run();
    if (end < std::ssize(nodes)) merger.copy(nodes[end]);
    begin = end + 1;
  }
  return merger.finish();
}

}  // namespace tw
