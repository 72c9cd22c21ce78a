#pragma once

#include "graph/rewriter.h"
#include "passes/layers.h"

namespace tw {

// The stages of `merge_operators`. They may leave dead nodes, and do not enter subgraphs.

/// Merges independent GEMMs that have the same weights. Their activations are read in place if
/// they are evenly spaced slices of one tensor, and are stacked otherwise. Nodes are reordered as
/// far as that needs: a stack of unrolled recurrent layers comes out layer by layer. Where
/// layers are to overlap, only GEMMs that follow equally many others are merged.
[[nodiscard]] Graph share_weights(const Graph& graph, Layers layers);

/// Merges GEMMs and convolutions that have the same activation. Equal widths give
/// [rows..., g, n]; narrow or unequal ones are concatenated along n.
[[nodiscard]] Graph share_activations(const Graph& graph);

/// Merges nodes that compute the same function of the same tensors, but for their constants and
/// the slices that they read, where that batches GEMMs or keeps a merged GEMM's
/// epilogue in one piece. Never adds a copy.
[[nodiscard]] Graph batch_siblings(const Graph& graph);

/// Applies once, after a concatenation, the element-wise function that all of its parts apply
/// before it. A concatenation of evenly spaced slices of one tensor becomes a view. As the last
/// stage, it also hands the subgraphs to `subgraph_pass`.
[[nodiscard]] Graph sink_into_concats(const Graph& graph, Rewriter::Pass subgraph_pass);

}  // namespace tw
