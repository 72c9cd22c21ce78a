#include "benchmark/sweep.h"

#include <chrono>

#include "base/error.h"
#include "base/parallel.h"

namespace tw {
namespace {

constexpr int64_t kLargestSweptBatch = 4096;
constexpr int64_t kLargestSweptInputs = int64_t{2} << 30;
constexpr size_t kFewestTimings = 5;  // A guess.

using Clock = std::chrono::steady_clock;

double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

/// One thread's request, and how long each repeat of it took.
struct alignas(64) RequestStream {
  std::vector<Tensor> inputs;
  std::vector<Tensor> outputs;
  RequestLog log;
};

/// Runs all streams at once, until `seconds` have passed and each has made `fewest` requests.
/// Returns the seconds that this took.
double run_streams(EntryPoint& entry, int64_t batch, std::span<RequestStream> streams,
                   double seconds, size_t fewest) {
  const auto count = static_cast<int>(streams.size());
  const auto start = Clock::now();
  parallel_for(count, count, [&](int number, int /*thread*/) {
    auto& [inputs, outputs, log] = streams[number];
    for (log = {}; log.requests() < fewest || seconds_since(start) < seconds;)
      log.run(entry, batch, inputs, outputs);
  });
  return seconds_since(start);
}

BatchTiming time_batch(const BenchRequests& requests, int64_t batch, const SweepOptions& options) {
  std::vector<RequestStream> streams(options.streams);
  for (RequestStream& stream : streams) stream.inputs = requests.make(batch);
  EntryPoint& entry = requests.entry();
  // The first request of a size may compile or plan, so the warm-up starts after that.
  entry.run(streams[0].inputs, streams[0].outputs);
  run_streams(entry, batch, streams, kWarmUpSeconds, 1);
  const double seconds = run_streams(entry, batch, streams, options.seconds, kFewestTimings);

  RequestLog all;
  for (const RequestStream& stream : streams) all.add(stream.log);
  BatchTiming timing = all.timing();
  timing.requests_per_second =
      streams.size() == 1 ? 1e3 / timing.p50_ms : static_cast<double>(timing.requests) / seconds;
  return timing;
}

std::vector<int64_t> choose_batches(const BenchRequests& requests, const SweepOptions& options) {
  const std::vector<int64_t>& asked = options.batches;
  requests.check_batches(asked);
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
