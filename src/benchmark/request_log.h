#pragma once

#include <optional>
#include <span>
#include <vector>

#include "base/function_ref.h"
#include "model/entry_point.h"

namespace tw {

/// How long whole requests take.
struct BatchTiming {
  int64_t batch = 0;  ///< The nearest whole number to `mean_batch`.
  double mean_batch = 0;
  double mean_ms = 0;
  double p50_ms = 0;
  double p90_ms = 0;
  double p99_ms = 0;
  /// Where each request had a new size: the mean when the same sizes came a second time.
  std::optional<double> later_mean_ms;
  /// 1 over the P50 of a repeated request, or over the mean where sizes change. Of several streams,
  /// all their requests over the elapsed time.
  double requests_per_second = 0;
  size_t requests = 0;
  RequestStats stats;  ///< The most that any request used.
  int kernels = 0;
  double state_compile_seconds = 0;  ///< Of decoding, which has programs of its own.

  [[nodiscard]] double samples_per_second() const { return mean_batch * requests_per_second; }
};

/// Runs requests for one thread, and keeps their times.
class RequestLog {
 public:
  /// Runs and times one request of `batch` samples.
  EntryPoint::Result run(EntryPoint& entry, int64_t batch, std::span<const Tensor> inputs,
                         std::vector<Tensor>& outputs);
  /// The same for any way of running one.
  EntryPoint::Result time(int64_t batch, FunctionRef<EntryPoint::Result()> request);
  void add(const RequestLog& other);

  [[nodiscard]] size_t requests() const { return times_ms_.size(); }
  [[nodiscard]] double seconds() const { return seconds_; }
  /// Requires a request to have run. The rate is that of the mean.
  [[nodiscard]] BatchTiming timing() const;

 private:
  void count_use(const RequestStats& stats, int kernels);

  std::vector<double> times_ms_;
  double seconds_ = 0;
  int64_t samples_ = 0;
  RequestStats stats_;
  int kernels_ = 0;
};

/// Repeats a request for a moment, to wake the workers and fill the caches. The first time, which
/// may compile or plan, does not count towards that.
void warm_up(EntryPoint& entry, std::span<const Tensor> inputs, std::vector<Tensor>& outputs);

inline constexpr double kWarmUpSeconds = 0.05;  // A guess.

}  // namespace tw
