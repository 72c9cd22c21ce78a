#pragma once

#include <span>
#include <vector>

#include "quantize/encoding.h"

namespace tw::quantize {

/// For each of a survey's weights, its encoding, or null for float32.
using Selection = std::vector<const Encoding*>;

/// The quantised graph. Its products and gathers stay float32, and read nodes that widen the narrow
/// tensors: any back end computes that correctly, and the passes find the narrow kernels in it.
[[nodiscard]] Graph narrowed_graph(const Graph& graph, std::span<const Site> sites,
                                   const Selection& selection);

/// A graph that computes what any selection would, so that one compilation can try them all.
///
/// It has two more inputs for each of the weights: their decoded values, and their form as an
/// int32. `offered` holds, for each, the encodings that may be tried.
[[nodiscard]] Graph simulating_graph(const Graph& graph, const Survey& survey,
                                     std::span<const std::vector<Encoding>> offered);

/// Whether `sampling_graph` can show a site's activations: it is a product, and in no subgraph.
[[nodiscard]] bool is_sampled(const Graph& graph, const Site& site);

/// The graph with one more output for each such site, [groups, rows, terms], which holds up to
/// `most_rows` of its rows, evenly spread.
[[nodiscard]] Graph sampling_graph(const Graph& graph, std::span<const Site> sites,
                                   int64_t most_rows);

}  // namespace tw::quantize
