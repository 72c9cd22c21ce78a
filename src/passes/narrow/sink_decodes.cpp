#include "passes/narrow/sink_decodes.h"

#include <algorithm>

#include "graph/decodes.h"
#include "graph/dependencies.h"
#include "graph/rewriter.h"

namespace tw {
namespace {

ValueId copy_with_sources(const Graph& from, ValueId value, Graph& to) {
  Node node = from.producer(value);
  for (ValueId& input : node.inputs) input = copy_with_sources(from, input, to);
  return to.add(std::move(node), {from.type(value)}).outputs[0];
}

/// A subgraph of `owner`, which computes the inputs of `owner` that are marked, and takes the rest.
std::shared_ptr<const Graph> with_decodes(const Graph& graph, const Node& owner, const Graph& body,
                                          const std::vector<bool>& is_sunk) {
  Rewriter rewriter(body);
  size_t position = 0;
  const Graph result = rewriter.run([&](const Node& node) {
    if (node.as<Input>() == nullptr || !is_sunk[++position]) return false;
    rewriter.replace(node.outputs[0],
                     copy_with_sources(graph, owner.inputs[position], rewriter.target()));
    return true;
  });
  return std::make_shared<const Graph>(sink_decodes(result));
}

}  // namespace

Graph sink_decodes(const Graph& graph) {
  Rewriter rewriter(graph);
  return rewriter.run([&](const Node& node) {
    if (subgraphs_of(node).empty()) return false;
    const auto* old_loop = node.as<Loop>();
    const size_t first_captured = 1 + (old_loop != nullptr ? old_loop->carried : 0);
    Rewriter::Draft draft = rewriter.draft(node);
    draft.node.inputs.resize(first_captured);
    std::vector<bool> is_sunk(node.inputs.size());
    for (size_t i = first_captured; i < node.inputs.size(); ++i) {
      is_sunk[i] = decodes_narrow_constant(graph, node.inputs[i]);
      if (!is_sunk[i]) draft.node.inputs.push_back(rewriter[node.inputs[i]]);
    }
    if (auto* loop = std::get_if<Loop>(&draft.node.operation)) {
      loop->body = with_decodes(graph, node, *loop->body, is_sunk);
    } else {
      auto& branch = std::get<Branch>(draft.node.operation);
      branch.if_true = with_decodes(graph, node, *branch.if_true, is_sunk);
      branch.if_false = with_decodes(graph, node, *branch.if_false, is_sunk);
    }
    rewriter.commit(node, std::move(draft));
    return true;
  });
}

}  // namespace tw
