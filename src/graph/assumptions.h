#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "base/tensor.h"

namespace tw {

/// Says which of a model's graphs to build. One graph has fixed ranks, and is fastest where it
/// knows which sizes are equal, so some models need several. Each states what it assumes in Require
/// nodes.
struct Assumptions {
  /// Open sizes that meet are equal, and so are the leading sizes of the inputs. Otherwise any of
  /// them may be 1, and is then broadcast at run time.
  bool equal_sizes = true;
  /// The answers to the questions of `Builder::decide`, in the order in which they are first asked.
  std::vector<bool> answers;
  /// Which of a .twm file's graphs to take. Such a file ignores the other fields.
  int stored_graph = 0;

  bool operator==(const Assumptions&) const = default;
};

/// Guides one import, and records what it relied on.
struct AssumptionLog {
  /// Gains the answers that the import had to find for itself.
  Assumptions assumptions;
  /// The shape of an input in the current request, or null. Questions are answered from it.
  std::function<const Dims*(std::string_view input)> dims_of;

  /// The positions of the answers that are only guesses. Each of those is "no".
  std::vector<size_t> guesses;
  /// The start of each error message that proves an answer wrong, and that answer's position.
  std::vector<std::pair<std::string, size_t>> errors;
  bool relied_on_equal_sizes = false;
};

}  // namespace tw
