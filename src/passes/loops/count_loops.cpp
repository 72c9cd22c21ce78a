#include <algorithm>
#include <unordered_set>

#include "base/error.h"
#include "graph/dependencies.h"
#include "passes/loops/counters.h"
#include "passes/loops/loop_body.h"
#include "passes/loops/loops.h"

namespace tw {
namespace {

class LoopCounter {
 public:
  explicit LoopCounter(const Graph& graph) { note_symbols(graph); }

  Graph run(const Graph& graph) {
    Rewriter rewriter(graph, [this](const Graph& body) { return run(body); });
    return rewriter.run([&](const Node& node) {
      if (const auto* require = node.as<Require>())
        return rewriter.resized(require->condition) == boolean(true);
      if (node.as<Loop>() == nullptr) return false;
      Rewriter::Draft loop = rewriter.draft(node);
      std::optional<Expr> count = Counters(rewriter.target(), loop.node).trip_count();
      if (!count) count = read_count(loop.node, rewriter.target());
      if (count) set_heights(loop, *count, rewriter);
      rewriter.commit(node, std::move(loop));
      return true;
    });
  }

 private:
  void note_symbols(const Graph& graph) {
    for (const Node& node : graph.nodes()) {
      taken_.insert(node.defines.begin(), node.defines.end());
      for (const Graph* body : subgraphs_of(node)) note_symbols(*body);
    }
  }

  Expr fresh_symbol() {
    for (size_t number = taken_.size();; ++number) {
      const Expr size = symbol(cat("_n", number));
      if (taken_.insert(size).second) return size;
    }
  }

  /// Adds a ReadSize for the trip count, and restates both flags of `node` in terms of it.
  std::optional<Expr> read_count(Node& node, Graph& graph) {
    const Counters counters(graph, node);
    const std::optional<Expr> formula = counters.trip_count_from_data();
    if (!formula) return std::nullopt;
    const Expr count = fresh_symbol();
    const ValueId computed = graph.add_compute({}, {cast(DType::I64, *formula)}, node.origins);
    graph.add({ReadSize{}, {computed}, {}, {count}, node.origins}, {});

    Loop& loop = std::get<Loop>(node.operation);
    Rewriter copier(*loop.body);
    for (const Node& inner : loop.body->nodes()) copier.copy(inner);
    Graph& body = copier.target();
    const int position = counters.deciding_counter();
    const ValueId counter = body.inputs()[position];
    const Expr now = body.element(counter, Indices(body.type(counter).shape.size(), 0));
    const Expr end = cast(now.dtype(), counters.index_at(position, count - 1));
    const Expr again = counters.strides()[position] > 0 ? lt(now, end) : lt(end, now);
    body.add_output(loop.body->outputs()[0].name, body.add_compute({}, {again}, node.origins));
    for (const Output& output : std::span(loop.body->outputs()).subspan(1))
      body.add_output(output.name, copier[output.value]);
    loop.body = std::make_shared<const Graph>(std::move(body));
    node.inputs[0] = graph.add_compute({}, {lt(0, count)}, node.origins);
    return count;
  }

  /// Replaces the symbol that the loop defines for its stacks' height.
  static void set_heights(Rewriter::Draft& loop, Expr count, Rewriter& rewriter) {
    const auto stacks = std::span(loop.output_types).subspan(loop.node.as<Loop>()->carried);
    for (const TensorType& stack : stacks) {
      if (std::erase(loop.node.defines, stack.shape[0]) > 0)
        rewriter.replace_symbol(stack.shape[0], count);
    }
    for (TensorType& type : loop.output_types) type.shape = rewriter.resized(type.shape);
  }

  std::unordered_set<Expr> taken_;
};

}  // namespace

Graph count_loops(const Graph& graph) { return LoopCounter(graph).run(graph); }

}  // namespace tw
