#include "benchmark/changing_traffic.h"

#include <algorithm>

#include "base/error.h"
#include "model/feeds.h"

namespace tw {
namespace {

// These four are guesses.
/// Enough for a P99 that is not just the slowest request.
constexpr size_t kMostNewSizes = 1000;
constexpr double kLongestTrafficSeconds = 10;
/// A burst of requests is made beforehand, so that they run back to back. These bound its memory.
constexpr size_t kMostRequestsInBurst = 128;
constexpr int64_t kMostBytesInBurst = int64_t{256} << 20;

using RequestShapes = std::vector<Dims>;

/// The first requests of `shapes`: at least one.
std::vector<std::vector<Tensor>> make_burst(const BenchRequests& requests,
                                            std::span<const RequestShapes> shapes) {
  std::vector<std::vector<Tensor>> burst;
  int64_t bytes = 0;
  while (burst.size() < std::min(shapes.size(), kMostRequestsInBurst) &&
         bytes < kMostBytesInBurst) {
    burst.push_back(requests.make(shapes[burst.size()]));
    for (const Tensor& tensor : burst.back()) bytes += tensor.bytes();
  }
  return burst;
}

/// The most rows of any input that the model leaves them open for.
int64_t batch_of(const BenchRequests& requests, std::span<const Tensor> inputs) {
  int64_t rows = 0;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (requests.is_batched(i)) rows = std::max(rows, inputs[i].dims()[0]);
  }
  return requests.fixed_batch().value_or(rows);
}

/// An error also says which sizes were drawn.
void run_drawn(const BenchRequests& requests, std::span<const Tensor> inputs,
               std::vector<Tensor>& outputs, RequestLog& log) {
  try {
    log.run(requests.entry(), batch_of(requests, inputs), inputs, outputs);
  } catch (const UserError& error) {
    std::vector<std::string> shapes;
    for (size_t i = 0; i < inputs.size(); ++i)
      shapes.push_back(cat(quote(requests.entry().inputs()[i].name), ' ', inputs[i].dims()));
    throw UserError(cat("with ", listing(shapes), ": ", error.cause()),
                    "give ranges that the model accepts, or real data with --inputs");
  }
}

}  // namespace

BatchTiming time_changing_sizes(Model& model, const std::vector<NamedTensor>& given,
                                const TrafficRanges& ranges, const ProgressSink& progress) {
  const std::shared_ptr<EntryPoint> entry = bench_entry_point(model, given);
  const std::vector<Tensor> rows =
      given.empty() ? std::vector<Tensor>() : in_order_of(*entry, given);
  const std::vector<RequestShapes> shapes =
      draw_shapes(resolve_ranges(*entry, ranges, rows), kMostNewSizes + 1);
  const BenchRequests requests(model, given, shapes.front());
  if (ranges.batch.is_given()) requests.check_batches({ranges.batch.least, ranges.batch.most});
  if (shapes.size() == 1) {
    throw UserError("no input follows the range of batches", "give the range in --shape instead");
  }

  const std::vector<Tensor> least = requests.make(shapes.front());
  std::span<const RequestShapes> left = std::span(shapes).subspan(1);
  std::vector<Tensor> outputs;
  RequestLog first;
  RequestLog later;
  while (!left.empty() && first.seconds() < kLongestTrafficSeconds) {
    progress(static_cast<int64_t>(first.requests()), std::ssize(shapes) - 1, "new sizes");
    const std::vector<std::vector<Tensor>> burst = make_burst(requests, left);
    size_t sent = 0;
    warm_up(*entry, least, outputs);
    for (; sent < burst.size() && first.seconds() < kLongestTrafficSeconds; ++sent)
      run_drawn(requests, burst[sent], outputs, first);
    // The whole burst again, so that a later request also follows one of another size.
    for (size_t i = 0; i < sent; ++i) run_drawn(requests, burst[i], outputs, later);
    left = left.subspan(sent);
  }
  BatchTiming timing = first.timing();
  timing.later_mean_ms = later.timing().mean_ms;
  return timing;
}

}  // namespace tw
