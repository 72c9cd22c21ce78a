#pragma once

#include <functional>
#include <vector>

#include "benchmark/bench_requests.h"
#include "benchmark/request_log.h"

namespace tw {

/// Hears what is about to be done, after `done` steps of `total`.
using ProgressSink = std::function<void(int64_t done, int64_t total, const std::string& label)>;

struct SweepOptions {
  /// Empty: 1, 2, 4 ... 4096, ending early if a batch fails or takes over `slow_ms`.
  std::vector<int64_t> batches;
  int streams = 1;  ///< Threads that make requests at once, each one after another.
  double slow_ms = 1000;
  double seconds = 0.4;  ///< Of timed requests, for each batch.
  NoticeSink notice = [](const std::string&) {};
  ProgressSink progress = [](int64_t, int64_t, const std::string&) {};
};

/// Times each batch size in turn. The result is never empty.
[[nodiscard]] std::vector<BatchTiming> sweep_batches(const BenchRequests& requests,
                                                     const SweepOptions& options);

}  // namespace tw
