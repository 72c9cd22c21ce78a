#include "compiler/counted_body.h"

#include <algorithm>

#include "compiler/step_order.h"
#include "graph/rewriter.h"
#include "passes/dead_code.h"
#include "passes/loops/counters.h"
#include "passes/patterns.h"

namespace tw {
namespace {

bool is_copy_of(const Graph& graph, ValueId copy, ValueId source) {
  const Node& node = graph.producer(copy);
  return is_map(node) && graph.type(copy) == graph.type(source) &&
         body_over_values(node) == graph.element(source, vars_over(graph.type(source).shape));
}

bool is_one_segment(const Graph& body, bool plans_library_calls) {
  return !body.outputs().empty() && std::ranges::all_of(body.nodes(), [&](const Node& node) {
    return !ends_segment(node, plans_library_calls);
  });
}

}  // namespace

std::optional<CountedBody> counted_body(const Graph& graph, const Node& loop,
                                        bool plans_library_calls) {
  const Counters counters(graph, loop);
  const std::optional<Expr> count = counters.trip_count();
  if (!count) return std::nullopt;
  CountedBody counted{.count = *count, .strides = counters.strides()};

  const Graph& body = *loop.as<Loop>()->body;
  Rewriter rewriter(body);
  for (const Node& node : body.nodes()) rewriter.copy(node);
  Graph& target = rewriter.target();
  const size_t carried = counted.strides.size();
  std::vector<int> unstacked;  // Outputs of `target` that are carried, and have no stack yet.
  for (size_t i = 0; i < loop.outputs.size(); ++i) {
    const Output& output = body.outputs()[1 + i];
    const ValueId value = rewriter[output.value];
    const auto source = std::ranges::find_if(unstacked, [&](int result) {
      return is_copy_of(target, value, target.outputs()[result].value);
    });
    if (i < carried && counted.strides[i] != 0) {
      counted.results.push_back(-1);
    } else if (i >= carried && source != unstacked.end()) {
      counted.results.push_back(*source);
      unstacked.erase(source);
    } else {
      counted.results.push_back(static_cast<int>(target.outputs().size()));
      target.add_output(output.name, value);
      if (i < carried) unstacked.push_back(counted.results.back());
    }
  }
  counted.graph = dead_code(target);
  if (!is_one_segment(counted.graph, plans_library_calls)) return std::nullopt;
  return counted;
}

}  // namespace tw
