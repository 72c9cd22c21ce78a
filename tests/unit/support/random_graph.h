#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "graph/graph.h"

namespace tw::test {

/// A random model, with requests of several sizes that it runs without error.
///
/// It is well conditioned, and applies nothing discontinuous to a rounded value, so every correct
/// implementation passes `same_results`.
struct RandomModel {
  Graph graph;
  std::vector<std::vector<Tensor>> requests;
};

[[nodiscard]] RandomModel random_model(uint64_t seed);

/// The graph as text, with large constants left out, for the message of a failed test.
[[nodiscard]] std::string brief_text(const Graph& graph);

}  // namespace tw::test
