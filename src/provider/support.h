#pragma once

#include <string>
#include <vector>

#include "custom/catalog.h"
#include "import/onnx/model.h"

namespace tw::provider {

/// For each node of a graph: why it is left to ONNX Runtime. Empty for one that we take.
using Refusals = std::vector<std::string>;

/// Whether a value can pass between us and ONNX Runtime: a tensor, of a type that graphs have.
[[nodiscard]] bool can_cross(const onnx::ValueInfo& info);

/// Whether any node, also in a subgraph, has an operator that we do not know even by name.
[[nodiscard]] bool has_unknown_operator(const onnx::GraphProto& graph,
                                        const custom::Catalog& operators);

/// Refuses the nodes that the importer does. Each is really imported, so its attributes, types and
/// constant inputs all count. So does a need to compile for each request's sizes or values, which
/// would spread to the node's whole partition.
///
/// Requires: the nodes are in topological order, and every value is among the intermediates.
/// Skips:    the nodes that are refused already.
void refuse_unsupported(onnx::ModelProto model, const custom::Catalog& operators,
                        Refusals& refusals);

}  // namespace tw::provider
