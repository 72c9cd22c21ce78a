#pragma once

#include <string>
#include <vector>

#include "benchmark/sweep.h"
#include "quantize/report.h"
#include "tune/measure.h"

namespace tw::quantize {

[[nodiscard]] double steady_seconds();

struct Options {
  std::string file;  ///< The .twm to write.
  double max_error = 0.01;
  /// The sizes to be fast at. Empty: 1, and the rows of the first request, up to a limit.
  std::vector<int64_t> batches;
  /// Without timing, the cost model alone decides, and the same samples give the same file.
  bool timed = true;
  ProgressSink progress = [](int64_t, int64_t, const std::string&) {};
  tune::Clock clock = steady_seconds;
};

/// Reads the requests that the user gave for a model.
using SamplesReader = FunctionRef<std::vector<std::vector<NamedTensor>>(const Model&)>;

/// Writes the fastest model that it finds whose outputs keep the bound on held-out samples. If no
/// narrow form is faster, that is the float32 model. Throws UserError and writes nothing if the
/// samples are at fault, or if every form that would gain breaks the bound.
[[nodiscard]] Report quantize_model(const std::string& path, ModelOptions options,
                                    const Options& quantizing, SamplesReader samples_for);

}  // namespace tw::quantize
