#pragma once

#include <memory>
#include <span>
#include <vector>

#include "base/executable.h"
#include "base/function_ref.h"
#include "expr/sizes.h"
#include "graph/graph.h"

namespace tw {

/// The reference interpreter: runs the nodes one by one, as written. It is the oracle for every
/// pass and back end.
[[nodiscard]] std::unique_ptr<Executable> make_interpreter(Graph graph);

/// Sees a node's results as soon as they are made.
using NodeObserver = FunctionRef<void(const Graph&, const Node&, std::span<const Tensor> results)>;

/// Runs one node of `graph` and returns its outputs, which may share memory with `inputs`.
/// `sizes` holds the symbols that the node uses, and gains those that it defines. An Input node
/// takes the fed tensor as its one input. `observer` also sees the nodes of loops and branches.
[[nodiscard]] std::vector<Tensor> evaluate_node(const Graph& graph, const Node& node,
                                                std::span<const Tensor> inputs, Sizes& sizes,
                                                const NodeObserver* observer = nullptr);

}  // namespace tw
