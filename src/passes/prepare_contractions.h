#pragma once

#include "graph/graph.h"

namespace tw {

/// Copies the right factor of a contraction where its columns are not adjacent in memory, as with
/// the transposed keys of attention. The register tile reads it many times, as vectors.
///
/// Skips: constant factors, which are packed at compile time.
[[nodiscard]] Graph prepare_contractions(const Graph& graph);

}  // namespace tw
