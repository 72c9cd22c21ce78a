#include "api/sweep.h"

#include <algorithm>
#include <chrono>

#include "base/error.h"
#include "base/interrupt.h"
#include "base/parallel.h"

namespace tw {
namespace {

constexpr int64_t kLargestSweptBatch = 4096;
constexpr int64_t kLargestSweptInputs = int64_t{2} << 30;
constexpr double kWarmUpSeconds = 0.05;
constexpr size_t kFewestTimings = 5;

using Clock = std::chrono::steady_clock;

double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

/// One thread's request, and the milliseconds that each repeat of it took.
struct alignas(64) RequestStream {
  std::vector<Tensor> inputs;
  std::vector<Tensor> outputs;
  std::vector<double> times;
};

/// Runs all streams at once, until `seconds` have passed and each has made `fewest` requests.
/// Returns the seconds that this took.
double run_streams(EntryPoint& entry, std::span<RequestStream> streams, double seconds,
                   size_t fewest) {
  const auto count = static_cast<int>(streams.size());
  const auto start = Clock::now();
  parallel_for(count, count, [&](int number, int /*thread*/) {
    auto& [inputs, outputs, times] = streams[number];
    for (times.clear(); times.size() < fewest || seconds_since(start) < seconds;) {
      check_interrupt();
      const auto before = Clock::now();
      entry.run(inputs, outputs);
      times.push_back(1e3 * seconds_since(before));
    }
  });
  return seconds_since(start);
}

BatchTiming time_batch(const BenchRequests& requests, int64_t batch, const SweepOptions& options) {
  std::vector<RequestStream> streams(options.streams);
  for (RequestStream& stream : streams) stream.inputs = requests.make(batch);
  EntryPoint& entry = requests.entry();
  // The first request of a size plans it, so the warm-up starts after that.
  const EntryPoint::Result first = entry.run(streams[0].inputs, streams[0].outputs);
  run_streams(entry, streams, kWarmUpSeconds, 1);
  const double seconds = run_streams(entry, streams, options.seconds, kFewestTimings);

  std::vector<double> times;
  for (const RequestStream& stream : streams)
    times.insert(times.end(), stream.times.begin(), stream.times.end());
  std::ranges::sort(times);
  const auto percentile = [&](size_t percent) {
    return times[(times.size() * percent + 99) / 100 - 1];
  };
  return {.batch = batch,
          .p50_ms = percentile(50),
          .p90_ms = percentile(90),
          .p99_ms = percentile(99),
          .requests_per_second = streams.size() == 1 ? 1e3 / percentile(50)
                                                     : static_cast<double>(times.size()) / seconds,
          .requests = times.size(),
          .stats = first.stats,
          .kernels = first.variant->kernel_count()};
}

std::vector<int64_t> choose_batches(const BenchRequests& requests, const SweepOptions& options) {
  const std::vector<int64_t>& asked = options.batches;
  check_batches(requests, asked);
  if (const std::optional<int64_t> fixed = requests.fixed_batch()) return {*fixed};
  if (!asked.empty()) return asked;
  std::vector<int64_t> batches = {1};
  while (batches.back() < kLargestSweptBatch && 2 * batches.back() * requests.bytes_per_sample() <=
                                                    kLargestSweptInputs / options.streams) {
    batches.push_back(2 * batches.back());
  }
  return batches;
}

}  // namespace

void check_batches(const BenchRequests& requests, const std::vector<int64_t>& batches) {
  const std::optional<int64_t> fixed = requests.fixed_batch();
  if (!fixed || std::ranges::count(batches, *fixed) == std::ssize(batches)) return;
  throw UserError(cat("the model's batch is fixed at ", *fixed),
                  "leave out --batch, or export the model with an open batch size");
}

std::vector<BatchTiming> sweep_batches(const BenchRequests& requests, const SweepOptions& options) {
  const std::vector<int64_t> batches = choose_batches(requests, options);
  const bool may_stop = options.batches.empty();
  std::vector<BatchTiming> results;
  for (const int64_t batch : batches) {
    if (may_stop && !results.empty() && results.back().p50_ms > options.slow_ms) {
      options.notice(cat("stopping before batch ", batch, ", which would take seconds a request"));
      break;
    }
    options.progress(std::ssize(results), std::ssize(batches), cat("batch ", batch));
    try {
      results.push_back(time_batch(requests, batch, options));
    } catch (const UserError& error) {
      if (!may_stop || results.empty()) throw;
      options.notice(cat("stopping at batch ", batch, ": ", error.cause()));
      break;
    }
  }
  return results;
}

}  // namespace tw
