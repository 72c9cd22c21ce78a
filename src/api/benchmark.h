#pragma once

#include <string>
#include <vector>

#include "api/sweep.h"
#include "base/function_ref.h"

namespace tw {

/// What `bench` reports.
struct Benchmark {
  double compile_seconds = 0;
  int kernels = 0;
  int64_t launches = 0;
  int streams = 1;
  std::vector<BatchTiming> results;
};

/// Reads, compiles and times a model. `rows_for` gives the rows to repeat, or none to have values
/// made up.
[[nodiscard]] Benchmark benchmark(const std::string& path, ModelOptions options,
                                  const SweepOptions& sweep,
                                  FunctionRef<std::vector<NamedTensor>(const Model&)> rows_for);

[[nodiscard]] std::string benchmark_as_json(const Benchmark& benchmark);

}  // namespace tw
