#include "api/benchmark.h"

#include <algorithm>
#include <chrono>

#include "base/text.h"

namespace tw {

Benchmark benchmark(const std::string& path, ModelOptions options, const SweepOptions& sweep,
                    FunctionRef<std::vector<NamedTensor>(const Model&)> rows_for) {
  if (!sweep.batches.empty()) open_batch_sizes(options);
  const auto start = std::chrono::steady_clock::now();
  Model model(path, std::move(options));
  const std::chrono::duration<double> reading = std::chrono::steady_clock::now() - start;
  const BenchRequests requests(model, rows_for(model));

  Benchmark whole{.streams = sweep.streams, .results = sweep_batches(requests, sweep)};
  whole.compile_seconds = reading.count() + requests.entry().compile_seconds();
  for (const BatchTiming& result : whole.results) {
    whole.kernels = std::max(whole.kernels, result.kernels);
    whole.launches = std::max(whole.launches, result.stats.launches);
  }
  return whole;
}

std::string benchmark_as_json(const Benchmark& benchmark) {
  std::string rows;
  for (const BatchTiming& result : benchmark.results) {
    rows += cat(
        rows.empty() ? "" : ",", "\n    {\"batch\": ", result.batch,
        ", \"p50_ms\": ", result.p50_ms, ", \"p90_ms\": ", result.p90_ms,
        ", \"p99_ms\": ", result.p99_ms, ", \"samples_per_second\": ", result.samples_per_second(),
        ", \"arena_bytes\": ", result.stats.arena_bytes, ", \"requests\": ", result.requests, "}");
  }
  return cat("{\n  \"compile_seconds\": ", benchmark.compile_seconds,
             ",\n  \"kernels\": ", benchmark.kernels, ",\n  \"launches\": ", benchmark.launches,
             ",\n  \"streams\": ", benchmark.streams, ",\n  \"results\": [", rows, "\n  ]\n}\n");
}

}  // namespace tw
