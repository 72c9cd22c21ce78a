#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "graph/graph.h"

namespace tw {

/// Nodes that one loop nest computes, by their positions in the graph. The first is the anchor,
/// whose axes the nest runs over. The rest are its epilogue: element-wise nodes that read the
/// others only at their own flat position.
using NodeChain = std::vector<int>;

/// The nodes of one kernel.
struct Group {
  std::vector<NodeChain> stages;
  /// With several stages: the number of rows. Each stage's leading axes make up that many, and a
  /// row reads only the same row of earlier stages, so the kernel takes a row through them all.
  Expr rows;
  /// Its one stage is the nodes of an online softmax, and no anchor with an epilogue.
  bool is_softmax = false;
  int shortlist = -1;  ///< The library call, if any, that takes the results of its one stage.
};

enum class Fusion : uint8_t {
  None,
  Epilogues,  ///< MatMul + BiasAdd + Relu is one stage.
  Rows,       ///< Also, a decomposed layer norm or softmax is one group.
  /// The same, but independent branches of few rows stay apart. Stitched, they would run one after
  /// another on a row's one block, while most of a GPU idles.
  RowsOfOneBranch,
  Streams,             ///< As `Rows`, and an online softmax is one group.
  StreamsOfOneBranch,  ///< As `RowsOfOneBranch`, and likewise.
};

[[nodiscard]] Fusion fusion_at(int level, bool stitches_branches, bool streams);

/// Why a node, by position, is not in the kernel of a value that it reads. In words for the user.
using Refusals = std::map<std::pair<int, ValueId>, std::string>;

/// Partitions Compute nodes into kernels, and returns them in an order in which they can run.
///
/// Requires: `nodes` is in graph order, and no other node runs between them.
/// Ensures:  no cycles. A group grows only while nothing outside it has read its results, so it
///           can always move down to its newest member.
[[nodiscard]] std::vector<Group> form_groups(const Graph& graph, std::span<const int> nodes,
                                             Fusion fusion, Refusals* refusals = nullptr);

}  // namespace tw
