#include <algorithm>
#include <chrono>
#include <cmath>

#include "api/sweep.h"
#include "base/error.h"
#include "cli/commands.h"
#include "cli/terminal.h"
#include "io/write_file.h"

namespace tw::cli {
namespace {

std::vector<BatchTiming> sweep(const Arguments& arguments, const BenchRequests& requests) {
  Progress progress;
  return sweep_batches(requests, {.batches = arguments.batches,
                                  .notice = print_notice,
                                  .progress = std::bind_front(&Progress::show, &progress)});
}

std::string milliseconds(double value) { return with_decimals(value, value < 1 ? 4 : 2); }

std::string rate_of(const BatchTiming& result) {
  const double rate = result.samples_per_second();
  return rate < 100 ? with_decimals(rate, 1) : with_commas(std::llround(rate));
}

std::string sweep_as_table(const std::vector<BatchTiming>& results) {
  Table table = {{"batch", "samples/s", "P50 ms", "P90 ms", "P99 ms"}};
  for (const BatchTiming& result : results) {
    table.push_back({cat(result.batch), rate_of(result), milliseconds(result.p50_ms),
                     milliseconds(result.p90_ms), milliseconds(result.p99_ms)});
  }
  const BatchTiming& peak =
      *std::ranges::max_element(results, {}, &BatchTiming::samples_per_second);
  return cat(format_table(table, Align::Right), "\nPeak: ", rate_of(peak), " samples/s at batch ",
             peak.batch, '\n');
}

/// What holds for the whole sweep.
struct Totals {
  double compile_seconds = 0;
  int kernels = 0;
  int64_t launches = 0;
};

std::string sweep_as_json(const Totals& totals, const std::vector<BatchTiming>& results) {
  std::string rows;
  for (const BatchTiming& result : results) {
    rows += cat(
        rows.empty() ? "" : ",", "\n    {\"batch\": ", result.batch,
        ", \"p50_ms\": ", result.p50_ms, ", \"p90_ms\": ", result.p90_ms,
        ", \"p99_ms\": ", result.p99_ms, ", \"samples_per_second\": ", result.samples_per_second(),
        ", \"arena_bytes\": ", result.stats.arena_bytes, ", \"requests\": ", result.requests, "}");
  }
  return cat("{\n  \"compile_seconds\": ", totals.compile_seconds,
             ",\n  \"kernels\": ", totals.kernels, ",\n  \"launches\": ", totals.launches,
             ",\n  \"results\": [", rows, "\n  ]\n}\n");
}

/// With `--batch`, the leading size in a `--shape` is only an example.
ModelOptions options_for_sweep(const Arguments& arguments) {
  ModelOptions options = arguments.options;
  for (auto& [name, dims] : options.shapes) {
    if (!arguments.batches.empty() && !dims.empty()) dims[0] = -1;
  }
  return options;
}

}  // namespace

int bench(const Arguments& arguments) {
  if (!arguments.json_file.empty()) check_writable(arguments.json_file);
  const auto start = std::chrono::steady_clock::now();
  Model model(arguments.model, options_for_sweep(arguments));
  const std::chrono::duration<double> reading = std::chrono::steady_clock::now() - start;
  const BenchRequests requests(model, read_inputs(arguments, model));
  const std::vector<BatchTiming> results = sweep(arguments, requests);

  Totals totals{.compile_seconds = reading.count() + requests.entry().compile_seconds()};
  for (const BatchTiming& result : results) {
    totals.kernels = std::max(totals.kernels, result.kernels);
    totals.launches = std::max(totals.launches, result.stats.launches);
  }
  if (!arguments.json_file.empty()) write_file(arguments.json_file, sweep_as_json(totals, results));
  if (arguments.json_file == "/dev/stdout") return 0;
  print(cat("Compiled ", totals.kernels, totals.kernels == 1 ? " kernel in " : " kernels in ",
            with_decimals(totals.compile_seconds, 2), " s\n\n", sweep_as_table(results)));
  return 0;
}

}  // namespace tw::cli
