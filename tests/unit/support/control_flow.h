#pragma once

#include <string_view>
#include <vector>

#include "support/compare.h"

namespace tw::test {

/// A graph as text, a request, and the results worked out by hand.
struct Example {
  std::string_view text;
  Tensors inputs;
  Tensors outputs;
};

/// Loops and branches: with no iterations, with stacked results, and with sizes that vary.
[[nodiscard]] std::vector<Example> control_flow_examples();

}  // namespace tw::test
