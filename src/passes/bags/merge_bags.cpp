#include <algorithm>
#include <unordered_map>

#include "base/text.h"
#include "graph/rewriter.h"
#include "library/bags/pool_bags.h"
#include "passes/bags/bags.h"

namespace tw {
namespace {

bool pools_bags(const Node& node) {
  const auto* call = node.as<LibraryCall>();
  return call != nullptr && call->function == "pool_bags" &&
         library::BagLookup::count_in(*call) == 1;
}

/// Holds calls back, with the kernels that read them, until another kind of node needs one.
class BagMerger {
 public:
  explicit BagMerger(const Graph& graph)
      : graph_(graph), rewriter_(graph, merge_bags), is_held_(graph.value_count()) {}

  Graph run() {
    for (const Node& node : graph_.nodes()) {
      const bool must_wait =
          std::ranges::any_of(node.inputs, [&](ValueId input) -> bool { return is_held_[input]; });
      if (must_wait && node.as<Compute>() != nullptr) {
        hold(node, readers_);
        continue;
      }
      if (must_wait) release();
      if (pools_bags(node)) {
        hold(node, calls_);
      } else {
        rewriter_.copy(node);
      }
    }
    release();
    return rewriter_.finish();
  }

 private:
  void hold(const Node& node, std::vector<const Node*>& list) {
    list.push_back(&node);
    for (const ValueId output : node.outputs) is_held_[output] = true;
  }

  void release() {
    for (const std::vector<const Node*>* list : {&calls_, &readers_}) {
      for (const Node* node : *list) {
        for (const ValueId output : node->outputs) is_held_[output] = false;
      }
    }
    std::vector<std::vector<const Node*>> groups;
    for (const Node* call : calls_) {
      const auto same_type = [&](const std::vector<const Node*>& group) {
        return graph_.type(group[0]->outputs[0]) == graph_.type(call->outputs[0]);
      };
      const auto found = std::ranges::find_if(groups, same_type);
      (found != groups.end() ? *found : groups.emplace_back()).push_back(call);
    }
    for (const std::vector<const Node*>& group : groups) add_merged(group);
    for (const Node* reader : readers_) rewriter_.copy(*reader);
    calls_.clear();
    readers_.clear();
  }

  void add_merged(const std::vector<const Node*>& calls) {
    if (calls.size() == 1) return rewriter_.copy(*calls[0]);
    Graph& target = rewriter_.target();
    const Shape& shape = graph_.type(calls[0]->outputs[0]).shape;
    const Expr rows = shape[0] * calls.size();
    // An error begins with the first origin, which must not blame one table for another's ids.
    Origins origins = {
        std::make_shared<const Origin>(Origin{cat(calls.size(), " tables"), "EmbeddingBags"})};
    std::vector<ValueId> inputs = {
        target.add_compute({rows}, {cast(DType::I64, var(0, rows))}, origins),
        rewriter_[calls[0]->inputs[1]]};
    LibraryCall merged{"pool_bags"};
    std::unordered_map<ValueId, int> positions;
    for (const Node* call : calls) {
      auto lookup = library::BagLookup::of(*call->as<LibraryCall>(), 0);
      for (int& operand : lookup.operands) {
        if (operand == library::BagLookup::kAbsent) continue;
        const ValueId value = rewriter_[call->inputs[operand]];
        const auto [entry, is_new] = positions.try_emplace(value, inputs.size());
        if (is_new) inputs.push_back(value);
        operand = entry->second;
      }
      lookup.append_to(merged);
      merge_origins(origins, call->origins);
    }
    const Node node{.operation = merged, .inputs = inputs, .origins = origins};
    const ValueId all = target.add(node, {{DType::F32, {rows, shape[1]}}}).outputs[0];
    for (Indices at = vars_over(shape); const Node* call : calls) {
      rewriter_.replace(call->outputs[0],
                        target.add_compute(shape, {target.element(all, at)}, call->origins));
      at[0] = at[0] + shape[0];
    }
  }

  const Graph& graph_;
  Rewriter rewriter_;
  std::vector<bool> is_held_;
  std::vector<const Node*> calls_;
  std::vector<const Node*> readers_;
};

}  // namespace

Graph merge_bags(const Graph& graph) { return BagMerger(graph).run(); }

}  // namespace tw
