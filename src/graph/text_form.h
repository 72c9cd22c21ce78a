#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include "graph/graph.h"

namespace tw {

// A graph as text, one node a line. Every .twm file holds this form, so it may grow but never
// change:
//
//     $0: float32[N,2] = input 'x' defines N
//     $1: float32[2,2] = constant {1.0, 0.0, 0.5, 1.0}
//     $2: float32[N,2] = sum[2] $0[i0,i2] * $1[i2,i1] from 'MatMul' 'dense'
//     $3: float32[N,2] = map max($2[i0,i1], 0.0)
//     require N < 100 'the batch is too large'
//     output 'y' = $3
//
// The other reducers are `product`, `min` and `max`, and the other nodes are written
//
//     call 'name' ($1, $2) [ints] [floats] [strings]       read_size ($1) defines S
//     loop ($1, $2) carries 1 { graph }                    branch ($1) { graph } else { graph }
//
// A Compute may be followed by the schedules that a user wrote for it: see directives.h.

struct PrintOptions {
  /// Constants with more elements are written `{...}`, which cannot be read back.
  int64_t max_elements = INT64_MAX;
  bool origins = true;
  /// If set, it keeps each constant elsewhere, and `constant @7` gives the number that it returned.
  std::function<int64_t(const Tensor&)> store;
};

/// Equal graphs give equal text.
[[nodiscard]] std::string print_graph(const Graph& graph, const PrintOptions& options = {});

/// Gives back what `PrintOptions::store` kept.
using StoredTensors = std::function<Tensor(int64_t number, DType dtype, Dims dims)>;

/// Throws a UserError that gives the line if the text is not a valid graph.
[[nodiscard]] Graph parse_graph(std::string_view text, const StoredTensors& stored = nullptr);

/// The words for the reducers, in the order of their enumeration.
inline constexpr std::array<std::string_view, 5> kReducerNames = {"map", "sum", "product", "min",
                                                                  "max"};

}  // namespace tw
