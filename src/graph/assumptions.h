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
  /// To the questions of `Builder::decide`, in the order in which they are first asked.
  std::vector<bool> answers;
  /// A compiled file holds its graphs ready made, and needs only this: the number of one.
  int stored_graph = 0;

  bool operator==(const Assumptions&) const = default;
};

/// Guides one import, and records what it relied on.
struct AssumptionLog {
  /// Gains the answers that the import had to find for itself.
  Assumptions assumptions;
  /// The shape of an input in the request at hand, or null. It answers what it can.
  std::function<const Dims*(std::string_view input)> dims_of;

  /// The positions of the answers that are only guesses. Each of those is "no".
  std::vector<size_t> guesses;
  /// How the error of a request starts that proves an answer wrong, and the position of that
  /// answer.
  std::vector<std::pair<std::string, size_t>> errors;
  bool relied_on_equal_sizes = false;
};

}  // namespace tw
