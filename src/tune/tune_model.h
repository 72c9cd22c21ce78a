#pragma once

#include <string>
#include <vector>

#include "benchmark/sweep.h"
#include "tune/tuner.h"

namespace tw::tune {

struct Options {
  double budget_seconds = 60;
  /// Empty: the size of the given request, or else those of 1, 16 and 256 that run quickly.
  std::vector<int64_t> batches;
  bool from_plain = false;
  ProgressSink progress = [](int64_t, int64_t, const std::string&) {};
};

struct Report {
  std::string database;
  double seconds = 0;
  std::vector<int64_t> batches;    ///< One for each of `outcome.timings`.
  std::vector<std::string> nodes;  ///< One for each of `outcome.saved`: the first that it computes.
  Outcome outcome;
};

/// Tunes a model's kernels for this machine, and saves each confirmed gain in the tuning database
/// as soon as it has it. Throws UserError.
[[nodiscard]] Report tune_model(const std::string& path, ModelOptions options,
                                const Options& tuning, RowsReader rows_for);

/// What `tune --json` writes.
[[nodiscard]] std::string report_as_json(const Report& report);

}  // namespace tw::tune
