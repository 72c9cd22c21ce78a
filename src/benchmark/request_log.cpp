#include "benchmark/request_log.h"

#include <algorithm>
#include <chrono>
#include <cmath>

#include "base/interrupt.h"

namespace tw {

EntryPoint::Result RequestLog::run(EntryPoint& entry, int64_t batch, std::span<const Tensor> inputs,
                                   std::vector<Tensor>& outputs) {
  return time(batch, [&] { return entry.run(inputs, outputs); });
}

EntryPoint::Result RequestLog::time(int64_t batch, FunctionRef<EntryPoint::Result()> request) {
  check_interrupt();
  const auto start = std::chrono::steady_clock::now();
  EntryPoint::Result result = request();
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
  times_ms_.push_back(1e3 * elapsed.count());
  seconds_ += elapsed.count();
  samples_ += batch;
  count_use(result.stats, result.variant->kernel_count());
  return result;
}

void RequestLog::add(const RequestLog& other) {
  times_ms_.insert(times_ms_.end(), other.times_ms_.begin(), other.times_ms_.end());
  seconds_ += other.seconds_;
  samples_ += other.samples_;
  count_use(other.stats_, other.kernels_);
}

void RequestLog::count_use(const RequestStats& stats, int kernels) {
  stats_.arena_bytes = std::max(stats_.arena_bytes, stats.arena_bytes);
  stats_.launches = std::max(stats_.launches, stats.launches);
  kernels_ = std::max(kernels_, kernels);
}

BatchTiming RequestLog::timing() const {
  TW_ASSERT(!times_ms_.empty());
  std::vector<double> times = times_ms_;
  std::ranges::sort(times);
  const auto percentile = [&](size_t percent) {
    return times[(times.size() * percent + 99) / 100 - 1];
  };
  const auto count = static_cast<double>(times.size());
  const double mean_batch = static_cast<double>(samples_) / count;
  return {.batch = std::llround(mean_batch),
          .mean_batch = mean_batch,
          .mean_ms = 1e3 * seconds_ / count,
          .p50_ms = percentile(50),
          .p90_ms = percentile(90),
          .p99_ms = percentile(99),
          .requests_per_second = count / seconds_,
          .requests = times.size(),
          .stats = stats_,
          .kernels = kernels_};
}

void warm_up(EntryPoint& entry, std::span<const Tensor> inputs, std::vector<Tensor>& outputs) {
  entry.run(inputs, outputs);
  for (RequestLog log; log.seconds() < kWarmUpSeconds;) log.run(entry, 1, inputs, outputs);
}

}  // namespace tw
