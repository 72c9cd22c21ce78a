#include <algorithm>
#include <chrono>
#include <cmath>

#include "base/error.h"
#include "cli/bench_requests.h"
#include "cli/commands.h"
#include "cli/terminal.h"
#include "io/write_file.h"

namespace tw::cli {
namespace {

constexpr int64_t kLargestSweptBatch = 4096;
// The default sweep ends where the next request would take seconds, or its inputs gigabytes.
constexpr double kSlowRequestMs = 1000;
constexpr int64_t kLargestSweptInputs = int64_t{2} << 30;

constexpr double kWarmUpSeconds = 0.05;
constexpr double kTimedSeconds = 0.4;
constexpr size_t kFewestTimings = 5;

using Clock = std::chrono::steady_clock;

double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

struct Measurement {
  int64_t batch = 0;
  double p50_ms = 0;
  double p90_ms = 0;
  double p99_ms = 0;
  size_t requests = 0;
  RequestStats stats;
  int kernels = 0;

  [[nodiscard]] double samples_per_second() const {
    return 1e3 * static_cast<double>(batch) / p50_ms;
  }
};

Measurement measure(const BenchRequests& requests, int64_t batch) {
  const std::vector<Tensor> inputs = requests.make(batch);
  std::vector<Tensor> outputs;
  EntryPoint& entry = requests.entry();
  // The first request of a size plans it, so the warm-up starts after that.
  const EntryPoint::Result first = entry.run(inputs, outputs);
  const auto warm_up = Clock::now();
  do {
    entry.run(inputs, outputs);
  } while (seconds_since(warm_up) < kWarmUpSeconds);

  std::vector<double> times;
  for (const auto start = Clock::now();
       times.size() < kFewestTimings || seconds_since(start) < kTimedSeconds;) {
    const auto before = Clock::now();
    entry.run(inputs, outputs);
    times.push_back(1e3 * seconds_since(before));
  }
  std::ranges::sort(times);
  const auto percentile = [&](size_t percent) {
    return times[(times.size() * percent + 99) / 100 - 1];
  };
  return {.batch = batch,
          .p50_ms = percentile(50),
          .p90_ms = percentile(90),
          .p99_ms = percentile(99),
          .requests = times.size(),
          .stats = first.stats,
          .kernels = first.variant->kernel_count()};
}

std::vector<int64_t> choose_batches(const Arguments& arguments, const BenchRequests& requests) {
  if (const std::optional<int64_t> fixed = requests.fixed_batch()) {
    if (std::ranges::count(arguments.batches, *fixed) != std::ssize(arguments.batches)) {
      throw UserError(cat("the model's batch is fixed at ", *fixed),
                      "leave out --batch, or export the model with an open batch size");
    }
    return {*fixed};
  }
  if (!arguments.batches.empty()) return arguments.batches;
  std::vector<int64_t> batches = {1};
  while (batches.back() < kLargestSweptBatch &&
         2 * batches.back() * requests.bytes_per_sample() <= kLargestSweptInputs) {
    batches.push_back(2 * batches.back());
  }
  return batches;
}

std::vector<Measurement> sweep(const Arguments& arguments, const BenchRequests& requests) {
  const std::vector<int64_t> batches = choose_batches(arguments, requests);
  const bool may_stop = arguments.batches.empty();
  std::vector<Measurement> results;
  Progress progress;
  for (const int64_t batch : batches) {
    if (may_stop && !results.empty() && results.back().p50_ms > kSlowRequestMs) {
      print_notice(cat("stopping before batch ", batch, ", which would take seconds a request"));
      break;
    }
    progress.show(std::ssize(results), std::ssize(batches), cat("batch ", batch));
    try {
      results.push_back(measure(requests, batch));
    } catch (const UserError& error) {
      if (!may_stop || results.empty()) throw;
      print_notice(cat("stopping at batch ", batch, ": ", error.cause()));
      break;
    }
  }
  return results;
}

std::string milliseconds(double value) { return with_decimals(value, value < 1 ? 4 : 2); }

std::string rate_of(const Measurement& result) {
  const double rate = result.samples_per_second();
  return rate < 100 ? with_decimals(rate, 1) : with_commas(std::llround(rate));
}

std::string sweep_as_table(const std::vector<Measurement>& results) {
  Table table = {{"batch", "samples/s", "P50 ms", "P90 ms", "P99 ms"}};
  for (const Measurement& result : results) {
    table.push_back({cat(result.batch), rate_of(result), milliseconds(result.p50_ms),
                     milliseconds(result.p90_ms), milliseconds(result.p99_ms)});
  }
  const Measurement& peak =
      *std::ranges::max_element(results, {}, &Measurement::samples_per_second);
  return cat(format_table(table, Align::Right), "\nPeak: ", rate_of(peak), " samples/s at batch ",
             peak.batch, '\n');
}

/// What holds for the whole sweep.
struct Totals {
  double compile_seconds = 0;
  int kernels = 0;
  int64_t launches = 0;
};

std::string sweep_as_json(const Totals& totals, const std::vector<Measurement>& results) {
  std::string rows;
  for (const Measurement& result : results) {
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
  const auto start = Clock::now();
  Model model(arguments.model, options_for_sweep(arguments));
  const double reading_seconds = seconds_since(start);
  const BenchRequests requests(model, read_inputs(arguments, model));
  const std::vector<Measurement> results = sweep(arguments, requests);

  Totals totals{.compile_seconds = reading_seconds + requests.entry().compile_seconds()};
  for (const Measurement& result : results) {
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
