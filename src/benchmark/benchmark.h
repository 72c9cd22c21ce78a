#pragma once

#include <string>
#include <vector>

#include "benchmark/decoding.h"
#include "benchmark/size_ranges.h"
#include "benchmark/sweep.h"

namespace tw {

/// With no range and no tokens to decode, each batch of the sweep repeats one request.
struct BenchOptions {
  SweepOptions sweep;
  std::optional<SizeRange> batch_range;
  std::map<std::string, RangedShape> ranged_shapes;
  std::optional<int64_t> decode;  ///< How many tokens to time.
  std::optional<int64_t> prompt;
};

enum class TrafficKind : uint8_t { Repeated, Changing, Decoding };

/// What `bench` reports.
struct Benchmark {
  double compile_seconds = 0;
  int kernels = 0;
  int64_t launches = 0;
  int streams = 1;
  TrafficKind traffic = TrafficKind::Repeated;
  std::vector<BatchTiming> results;
};

/// Reads, compiles and times a model.
[[nodiscard]] Benchmark benchmark(const std::string& path, ModelOptions options,
                                  const BenchOptions& bench, RowsReader rows_for);

[[nodiscard]] std::string benchmark_as_json(const Benchmark& benchmark);

}  // namespace tw
