#pragma once

#include <string>
#include <vector>

#include "import/request.h"
#include "import/tensorflow/graph_def.h"

namespace tw::tf {

/// A tensor that is fed or fetched. Its name is the caller's spelling, or else the model's.
struct Port {
  TensorName tensor;
  DeclaredTensor declared;
  const Feed* feed = nullptr;
};

/// Where a request cuts into a graph. It points into both.
struct Interface {
  /// Everything that is fed or could be. Only some of those without a feed are needed.
  std::vector<Port> inputs;
  std::vector<Port> outputs;
};

/// Resolves the request's names: keys of the signature first, then names of tensors.
/// Throws UserError for a signature or an output that does not exist.
[[nodiscard]] Interface find_interface(const MetaGraph& meta, const ImportRequest& request);

}  // namespace tw::tf
