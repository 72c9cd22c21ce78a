#pragma once

#include <map>
#include <string>
#include <vector>

#include "compiler/options.h"

namespace tw {

/// Where the model's nodes end up, found by running the passes and forming the groups, but without
/// generating any code.
struct FusionMap {
  /// A fused group, or something that no kernel computes: an input, a library call, a loop.
  struct Part {
    Origins nodes;
    bool is_kernel = false;
  };
  /// A tensor that goes through memory from one part to another.
  struct Edge {
    int from = 0;
    int to = 0;
    Origins maker;
    Origins reader;
    std::string type;
    std::string reason;  ///< Why the two are apart.
  };
  struct ModelNode {
    std::shared_ptr<const Origin> origin;
    std::vector<int> parts;
    std::string removed_by;  ///< The pass after which it was in no part.
  };

  std::vector<Part> parts;
  std::vector<Edge> edges;
  std::map<std::string, ModelNode> nodes;  ///< By name.
};

[[nodiscard]] FusionMap map_fusion(const Graph& graph, const CompileOptions& options,
                                   const Preferences& preferences);

}  // namespace tw
