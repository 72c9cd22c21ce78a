#pragma once

#include <vector>

#include "benchmark/size_ranges.h"
#include "benchmark/sweep.h"

namespace tw {

/// Times requests whose sizes are drawn from `ranges`, each of a size that the model has not met.
/// The least sizes compile the model and warm it up, and are not timed. Values are repeated from
/// `given`, or made up if it is empty.
///
/// Requires `model` to have run nothing, and to have been opened with the `constant_sizes` of
/// the shapes.
[[nodiscard]] BatchTiming time_changing_sizes(Model& model, const std::vector<NamedTensor>& given,
                                              const TrafficRanges& ranges,
                                              const ProgressSink& progress);

}  // namespace tw
