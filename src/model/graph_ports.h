#pragma once

#include <algorithm>
#include <string>
#include <string_view>

#include "base/error.h"
#include "graph/graph.h"
#include "model/feeds.h"

namespace tw {

// A graph's inputs and outputs by name. Each requires that there is such a one.

[[nodiscard]] inline const std::string& input_name(const Graph& graph, ValueId input) {
  return graph.producer(input).as<Input>()->name;
}

[[nodiscard]] inline int input_position(const Graph& graph, std::string_view name) {
  const auto found = std::ranges::find_if(graph.inputs(), [&](ValueId input) {
    return same_tensor_name(input_name(graph, input), name);
  });
  TW_ASSERT(found != graph.inputs().end(), "no input ", name);
  return static_cast<int>(found - graph.inputs().begin());
}

[[nodiscard]] inline int output_position(const Graph& graph, std::string_view name) {
  const auto found = std::ranges::find_if(
      graph.outputs(), [&](const Output& output) { return same_tensor_name(output.name, name); });
  TW_ASSERT(found != graph.outputs().end(), "no output ", name);
  return static_cast<int>(found - graph.outputs().begin());
}

}  // namespace tw
