#pragma once

#include <functional>
#include <vector>

#include "api/bench_requests.h"

namespace tw {

/// How long whole requests of one batch size take.
struct BatchTiming {
  int64_t batch = 0;
  double p50_ms = 0;
  double p90_ms = 0;
  double p99_ms = 0;
  /// Of one stream, 1 over the P50. Of several, all their requests over the elapsed time.
  double requests_per_second = 0;
  size_t requests = 0;
  RequestStats stats;
  int kernels = 0;

  [[nodiscard]] double samples_per_second() const {
    return static_cast<double>(batch) * requests_per_second;
  }
};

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

/// Throws UserError if the model fixes its batch at a size other than these.
void check_batches(const BenchRequests& requests, const std::vector<int64_t>& batches);

/// Times each batch size in turn. The result is never empty.
[[nodiscard]] std::vector<BatchTiming> sweep_batches(const BenchRequests& requests,
                                                     const SweepOptions& options);

}  // namespace tw
