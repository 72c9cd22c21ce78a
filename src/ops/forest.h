#pragma once

#include "library/forest.h"
#include "ops/arguments.h"

namespace tw::ops {

/// From samples `[rows, features]` to F64 `[rows, targets]`: the votes of the leaves that each
/// reaches. A target without votes gets 0. Samples that are not F64 are compared as F32.
///
/// The nodes may be in any order and share children, but their links and targets must be in range.
/// A cycle is refused. A comparison with a threshold that is NaN is false.
[[nodiscard]] Value forest_scores(Value samples, const library::Forest& forest, int64_t targets,
                                  library::Aggregate aggregate);

}  // namespace tw::ops
