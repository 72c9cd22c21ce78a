#include "benchmark/benchmark.h"

#include <algorithm>
#include <array>
#include <chrono>

#include "base/error.h"
#include "base/text.h"
#include "benchmark/changing_traffic.h"
#include "load/full_toolchain.h"

namespace tw {
namespace {

constexpr int64_t kDefaultPrompt = 128;
constexpr auto kTrafficNames =
    std::to_array<std::string_view>({"repeated", "changing", "decoding"});

/// Throws UserError if the options ask for more than one kind.
TrafficKind traffic_kind(const BenchOptions& bench) {
  const bool has_range = bench.batch_range || !bench.ranged_shapes.empty();
  if (bench.prompt && !bench.decode)
    throw UserError("a prompt is given, but no tokens to decode", "add --decode 64");
  if (!has_range && !bench.decode) return TrafficKind::Repeated;
  if (has_range && bench.decode)
    throw UserError("decoding sets the sizes itself, and takes no range", "give one or the other");
  if (bench.sweep.batches.size() + (bench.batch_range ? 1 : 0) > 1) {
    throw UserError("traffic whose sizes change takes one batch, or one range of them",
                    "time the other batches in a run of their own");
  }
  if (bench.sweep.streams > 1) {
    throw UserError("traffic whose sizes change comes from one stream", "leave out --streams");
  }
  return bench.decode ? TrafficKind::Decoding : TrafficKind::Changing;
}

std::vector<BatchTiming> time_traffic(TrafficKind kind, Model& model,
                                      const std::vector<NamedTensor>& given,
                                      const BenchOptions& bench) {
  const SweepOptions& sweep = bench.sweep;
  if (kind == TrafficKind::Repeated) return sweep_batches(BenchRequests(model, given), sweep);
  const int64_t batch = sweep.batches.empty() ? 0 : sweep.batches.front();
  if (kind == TrafficKind::Changing) {
    const SizeRange one = batch > 0 ? SizeRange{batch, batch} : SizeRange{};
    const TrafficRanges ranges{bench.batch_range.value_or(one), bench.ranged_shapes};
    return {time_changing_sizes(model, given, ranges, sweep.progress)};
  }
  if (!given.empty()) throw UserError("decoding makes up its own tokens", "leave out the inputs");
  return {time_decoding(model, batch, bench.prompt.value_or(kDefaultPrompt), bench.decode.value(),
                        sweep.progress)};
}

}  // namespace

Benchmark benchmark(const std::string& path, ModelOptions options, const BenchOptions& bench,
                    RowsReader rows_for) {
  Benchmark whole{.streams = bench.sweep.streams, .traffic = traffic_kind(bench)};
  for (const auto& [name, shape] : bench.ranged_shapes)
    options.shapes[name] = constant_sizes(shape);
  if (!bench.sweep.batches.empty() || bench.batch_range) open_batch_sizes(options);
  const auto start = std::chrono::steady_clock::now();
  Model model(path, std::move(options), full_toolchain());
  const std::chrono::duration<double> reading = std::chrono::steady_clock::now() - start;
  const std::vector<NamedTensor> given = rows_for(model);

  whole.results = time_traffic(whole.traffic, model, given, bench);
  whole.compile_seconds = reading.count() + bench_entry_point(model, given)->compile_seconds();
  for (const BatchTiming& result : whole.results) {
    whole.compile_seconds += result.state_compile_seconds;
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
        ", \"mean_ms\": ", result.mean_ms,
        result.later_mean_ms ? cat(", \"later_mean_ms\": ", *result.later_mean_ms) : "",
        ", \"p50_ms\": ", result.p50_ms, ", \"p90_ms\": ", result.p90_ms,
        ", \"p99_ms\": ", result.p99_ms, ", \"samples_per_second\": ", result.samples_per_second(),
        ", \"arena_bytes\": ", result.stats.arena_bytes, ", \"requests\": ", result.requests, "}");
  }
  return cat("{\n  \"compile_seconds\": ", benchmark.compile_seconds,
             ",\n  \"kernels\": ", benchmark.kernels, ",\n  \"launches\": ", benchmark.launches,
             ",\n  \"streams\": ", benchmark.streams, ",\n  \"traffic\": \"",
             kTrafficNames.at(static_cast<size_t>(benchmark.traffic)), "\",\n  \"results\": [",
             rows, "\n  ]\n}\n");
}

}  // namespace tw
