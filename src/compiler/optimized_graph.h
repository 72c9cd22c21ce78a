#pragma once

#include <map>
#include <utility>

#include "base/target.h"
#include "graph/graph.h"

namespace tw {

/// By a segment's number and a tensor's place in it: the value that the tensor holds, row-major.
/// Packed weights have none.
using TensorValues = std::map<std::pair<int, int>, ValueId>;

/// The graph that a program's main routine was built from, after all passes. The reference
/// interpreter can say from it what each kernel should write.
struct OptimizedGraph {
  Graph graph;
  TensorValues values;
  ProductPrecision precision = ProductPrecision::F32;
};

}  // namespace tw
