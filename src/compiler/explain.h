#pragma once

#include <string>
#include <vector>

#include "compiler/fusion_map.h"

namespace tw {

/// What a model node is fused with, and why not with its neighbours. Throws UserError if the map
/// has no such node.
[[nodiscard]] std::string explain_node(const FusionMap& map, const std::string& name);

/// The parts and the tensors between them, in Graphviz's language.
[[nodiscard]] std::string draw_parts(const FusionMap& map);

/// A sentence for each of the user's fusion rules that matches nothing or cannot be honoured.
[[nodiscard]] std::vector<std::string> review_rules(const Graph& graph,
                                                    const CompileOptions& options,
                                                    const Preferences& preferences);

}  // namespace tw
