#pragma once

#include <optional>
#include <string>
#include <vector>

#include "quantize/form.h"

namespace tw::quantize {

/// What became of one product or table. A product that the compiler merges has several nodes.
struct Choice {
  std::vector<std::string> nodes;
  bool is_table = false;
  int64_t elements = 0;
  Form form = Form::Float32;
  bool rescales_outliers = false;
  double error = 0;  ///< Of the worst output, with all else in float32.
  /// What it would be in the fastest form, which shows why a slower one was chosen.
  std::optional<double> fastest_error;
  std::vector<double> speedups;  ///< Of this alone at each batch, by the cost model.
};

struct Timing {
  double float32_seconds = 0;
  double speedup = 1;
};

struct Report {
  double max_error = 0;
  int64_t fitted_samples = 0;
  int64_t held_out_samples = 0;
  std::vector<std::pair<std::string, double>> output_errors;  ///< On the held-out samples.
  std::vector<Choice> choices;
  std::vector<int64_t> batches;
  std::vector<Timing> timings;  ///< For each batch. Empty if the file's model was not timed.
  std::string why_float32;  ///< Set if nothing gains, so that the file holds the model as it was.
  int64_t file_bytes = 0;
  double seconds = 0;
};

/// What `quantize --json` writes.
[[nodiscard]] std::string report_as_json(const Report& report);

}  // namespace tw::quantize
