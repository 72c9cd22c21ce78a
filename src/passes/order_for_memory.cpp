#include "passes/order_for_memory.h"

#include <algorithm>
#include <numeric>
#include <ranges>

#include "expr/traverse.h"
#include "graph/dependencies.h"
#include "graph/rewriter.h"
#include "passes/patterns.h"

namespace tw {
namespace {

/// What every symbolic size is taken to be. A guess.
constexpr int64_t kNominalSize = 32;

using Order = std::vector<int>;

class MemoryOrders {
 public:
  explicit MemoryOrders(const Graph& graph)
      : graph_(graph),
        nodes_(graph.nodes()),
        uses_(graph),
        bytes_(graph.value_count()),
        runs_(nodes_.size()) {
    int run = 0;
    for (size_t index = 0; index < nodes_.size(); ++index) {
      const Node& node = nodes_[index];
      runs_[index] = is_movable(node) ? run : ++run;
      if (!is_movable(node)) ++run;
      if (node.as<Input>() != nullptr || node.as<Constant>() != nullptr) continue;
      for (const ValueId output : node.outputs) bytes_[output] = nominal_bytes(graph.type(output));
    }
  }

  [[nodiscard]] Order best() const {
    Order given(nodes_.size());
    std::iota(given.begin(), given.end(), 0);
    given = with_followers(given);
    const Order demanding_first = with_followers(depth_first());
    return peak_of(demanding_first) < peak_of(given) ? demanding_first : given;
  }

 private:
  static double nominal_bytes(const TensorType& type) {
    double bytes = byte_size(type.dtype);
    for (const Expr size : type.shape) {
      const Expr nominal = replace_symbols(size, [](Expr) { return Expr(kNominalSize); });
      bytes *= static_cast<double>(std::max<int64_t>(nominal.as_int().value_or(1), 1));
    }
    return bytes;
  }

  [[nodiscard]] double peak_of(const Order& order) const {
    std::vector<size_t> reads(graph_.value_count());
    double live = 0;
    double peak = 0;
    for (const int index : order) {
      for (const ValueId output : nodes_[index].outputs) live += bytes_[output];
      peak = std::max(peak, live);
      for (const ValueId input : nodes_[index].inputs) {
        if (++reads[input] == uses_.consumers(input).size() && !uses_.is_output(input))
          live -= bytes_[input];
      }
    }
    return peak;
  }

  /// Each node's inputs, sorted by the peak memory of computing one less its own size, largest
  /// first.
  [[nodiscard]] std::vector<std::vector<ValueId>> inputs_by_demand() const {
    std::vector<std::vector<ValueId>> sorted;
    std::vector<double> demand(graph_.value_count());
    for (const Node& node : nodes_) {
      std::vector<ValueId>& inputs = sorted.emplace_back(node.inputs);
      std::ranges::stable_sort(inputs, std::greater(),
                               [&](ValueId input) { return demand[input] - bytes_[input]; });
      double held = 0;
      double peak = 0;
      for (const ValueId input : inputs) {
        peak = std::max(peak, held + demand[input]);
        held += bytes_[input];
      }
      for (const ValueId output : node.outputs)
        demand[output] = std::max(peak, held + bytes_[output]);
    }
    return sorted;
  }

  /// A post-order walk from the nodes that nothing in their own run reads.
  [[nodiscard]] Order depth_first() const {
    const std::vector<std::vector<ValueId>> inputs = inputs_by_demand();
    std::vector<size_t> visited_inputs(nodes_.size());
    std::vector<bool> seen(nodes_.size());
    Order order;
    for (int root = 0; root < std::ssize(nodes_); ++root) {
      if (seen[root] || is_read_within_run(root)) continue;
      for (Order path = {root}; !path.empty();) {
        const int index = path.back();
        seen[index] = true;
        if (visited_inputs[index] == inputs[index].size()) {
          order.push_back(index);
          path.pop_back();
          continue;
        }
        const int producer = graph_.producer_index(inputs[index][visited_inputs[index]++]);
        if (!seen[producer]) path.push_back(producer);
      }
    }
    return order;
  }

  [[nodiscard]] bool is_read_within_run(int index) const {
    if (!is_movable(nodes_[index])) return false;
    const std::span<const int> consumers = uses_.consumers(nodes_[index].outputs[0]);
    return !consumers.empty() && runs_[consumers.front()] == runs_[index];
  }

  /// `order` without its Constants, and with element-wise nodes moved up to just after their
  /// operands.
  [[nodiscard]] Order with_followers(const Order& order) const {
    std::vector<int> waiting(nodes_.size());
    for (size_t index = 0; index < nodes_.size(); ++index) {
      for (const ValueId input : nodes_[index].inputs)
        waiting[index] += is_constant(graph_.producer_index(input)) ? 0 : 1;
    }
    std::vector<bool> placed(nodes_.size());
    Order result;
    for (const int first : order) {
      if (placed[first] || is_constant(first)) continue;
      for (Order pending = {first}; !pending.empty();) {
        const int index = pending.back();
        pending.pop_back();
        placed[index] = true;
        result.push_back(index);
        for (const ValueId output : nodes_[index].outputs) {
          for (const int consumer : uses_.consumers(output) | std::views::reverse) {
            if (--waiting[consumer] == 0 && follows(consumer, output)) pending.push_back(consumer);
          }
        }
      }
    }
    return result;
  }

  [[nodiscard]] bool is_constant(int index) const {
    return nodes_[index].as<Constant>() != nullptr;
  }

  [[nodiscard]] bool follows(int consumer, ValueId operand) const {
    return is_map(nodes_[consumer]) && runs_[consumer] == runs_[graph_.producer_index(operand)] &&
           bytes_[nodes_[consumer].outputs[0]] <= bytes_[operand];
  }

  const Graph& graph_;
  const std::vector<Node>& nodes_;
  Uses uses_;
  std::vector<double> bytes_;  ///< Of each value. 0 for inputs and constants, which always live.
  std::vector<int> runs_;      ///< Of each node. A run is consecutive movable nodes, or one other.
};

}  // namespace

Graph order_for_memory(const Graph& graph) {
  Rewriter rewriter(graph, order_for_memory);
  const auto place_constant = [&](ValueId value) {
    if (!rewriter.has(value)) rewriter.copy(graph.producer(value));
  };
  for (const int index : MemoryOrders(graph).best()) {
    std::ranges::for_each(graph.nodes()[index].inputs, place_constant);
    rewriter.copy(graph.nodes()[index]);
  }
  for (const Output& output : graph.outputs()) place_constant(output.value);
  return rewriter.finish();
}

}  // namespace tw
