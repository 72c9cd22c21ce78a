#include <algorithm>
#include <cmath>

#include "cli/commands.h"
#include "io/write_file.h"

namespace tw::cli {
namespace {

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

std::string traffic_as_table(TrafficKind kind, const BatchTiming& result) {
  const bool decodes = kind == TrafficKind::Decoding;
  const Table table = {
      {decodes ? "tokens" : "new sizes", decodes ? "tokens/s" : "samples/s", "mean ms", "P50 ms",
       "P90 ms", "P99 ms"},
      {cat(result.requests), rate_of(result), milliseconds(result.mean_ms),
       milliseconds(result.p50_ms), milliseconds(result.p90_ms), milliseconds(result.p99_ms)}};
  std::string text = format_table(table, Align::Right);
  if (const std::optional<double> later = result.later_mean_ms) {
    text += cat("\nThe same sizes again: mean ", milliseconds(*later), " ms; the first time took ",
                with_decimals(result.mean_ms / *later, 2), " times as long\n");
  }
  return text;
}

}  // namespace

int bench(const Arguments& arguments) {
  if (!arguments.json_file.empty()) check_writable(arguments.json_file);
  BenchOptions options = arguments.bench;
  options.sweep.notice = print_notice;
  const Benchmark whole = with_progress_bar(arguments, benchmark, options, options.sweep.progress);
  if (!arguments.json_file.empty()) write_file(arguments.json_file, benchmark_as_json(whole));
  if (arguments.json_file == "/dev/stdout") return 0;
  print(cat("Compiled ", whole.kernels, whole.kernels == 1 ? " kernel in " : " kernels in ",
            with_decimals(whole.compile_seconds, 2), " s\n",
            whole.streams > 1 ? cat(whole.streams, " streams at once\n") : "", '\n',
            whole.traffic == TrafficKind::Repeated
                ? sweep_as_table(whole.results)
                : traffic_as_table(whole.traffic, whole.results.front())));
  return 0;
}

}  // namespace tw::cli
