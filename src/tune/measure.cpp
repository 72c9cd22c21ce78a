#include "tune/measure.h"

#include <algorithm>
#include <cmath>
#include <optional>

#include "base/interrupt.h"
#include "base/strings.h"
#include "base/trace.h"
#include "io/literals.h"

namespace tw::tune {
namespace {

// Guesses, in seconds. A request longer than the second needs no warm-up before a sample, since it
// soon pushes the other build out of the caches.
constexpr double kSampleSeconds = 0.002;
constexpr double kLongestWarmUp = 0.01;

double median_of(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[values.size() / 2] + values[(values.size() - 1) / 2]) / 2;
}

/// One build, with outputs of its own.
class Runner {
 public:
  Runner(Executable& build, const Request& request, const Clock& clock)
      : build_(build), request_(request), clock_(clock) {
    const double start = clock();
    run();  // The first request of a size plans it.
    latest_seconds_ = clock() - start;
  }

  /// The mean seconds of each kernel, or else of the whole request.
  std::vector<double> sample(bool by_kernel) {
    std::optional<Trace> trace;
    if (by_kernel) trace.emplace();
    if (latest_seconds_ < kLongestWarmUp) run();
    if (trace) trace->calls.clear();
    int count = 0;
    const double start = clock_();
    for (; count == 0 || clock_() - start < kSampleSeconds; ++count) run();
    latest_seconds_ = (clock_() - start) / count;
    if (!trace) return {latest_seconds_};
    std::vector<double> seconds(build_.kernel_count());
    for (const Trace::Call& call : trace->calls) {
      const int kernel = trace->groups[call.group].kernel;
      if (kernel >= 0)
        seconds[kernel] += 1e-9 * static_cast<double>(call.end_ns - call.start_ns) / count;
    }
    return seconds;
  }

 private:
  void run() {
    check_interrupt();
    const StringScope scope;
    build_.run(request_, outputs_);
  }

  Executable& build_;
  const Request& request_;
  const Clock& clock_;
  std::vector<Tensor> outputs_;
  double latest_seconds_ = 0;
};

using Samples = std::vector<std::vector<double>>;

Contrast summarize_samples(const Samples& first, const Samples& second, size_t item) {
  // For n normal samples, the standard error of the median is this times MAD / sqrt(n).
  constexpr double kErrorPerDeviation = 1.86;
  std::vector<double> seconds;
  std::vector<double> ratios;
  for (size_t pair = 0; pair < first.size(); ++pair) {
    const double a = first[pair][item];
    const double b = second[pair][item];
    seconds.push_back(a);
    ratios.push_back(a > 0 && b > 0 ? std::log(b / a) : 0);
  }
  const double ratio = median_of(ratios);
  for (double& deviation : ratios) deviation = std::abs(deviation - ratio);
  return {median_of(seconds), ratio,
          kErrorPerDeviation * median_of(ratios) / std::sqrt(ratios.size())};
}

bool is_identical(const Tensor& a, const Tensor& b) {
  if (a.dtype() != b.dtype() || a.dims() != b.dims()) return false;
  if (std::equal(a.data(), a.data() + a.bytes(), b.data())) return true;
  for (int64_t i = 0; i < a.size(); ++i) {
    if (a.dtype() > DType::F64) {
      if (format_element(a, i) != format_element(b, i)) return false;
    } else if (a.at(i) != b.at(i)) {
      const auto is_nan = [&](const Tensor& t) { return std::isnan(t.at(i).as_float()); };
      if (!is_float(a.dtype()) || !is_nan(a) || !is_nan(b)) return false;
    }
  }
  return true;
}

}  // namespace

std::vector<Contrast> Stopwatch::contrast(Executable& first, Executable& second,
                                          const Request& request, bool by_kernel,
                                          Effort effort) const {
  const double end = clock_() + effort.seconds / static_cast<double>(requests_.size());
  Runner a(first, request, clock_);
  Runner b(second, request, clock_);
  Samples of_a;
  Samples of_b;
  for (int pair = 0; pair < effort.pairs || clock_() < end; ++pair) {
    if (pair % 2 == 1) of_b.push_back(b.sample(by_kernel));
    of_a.push_back(a.sample(by_kernel));
    if (pair % 2 == 0) of_b.push_back(b.sample(by_kernel));
  }
  std::vector<Contrast> contrasts;
  for (size_t item = 0; item < of_a[0].size(); ++item)
    contrasts.push_back(summarize_samples(of_a, of_b, item));
  return contrasts;
}

std::vector<std::vector<Contrast>> Stopwatch::kernels(Executable& first, Executable& second,
                                                      Effort effort) const {
  std::vector<std::vector<Contrast>> all;
  for (const Request& request : requests_)
    all.push_back(contrast(first, second, request, true, effort));
  return all;
}

std::vector<Contrast> Stopwatch::requests(Executable& first, Executable& second,
                                          Effort effort) const {
  std::vector<Contrast> all;
  for (const Request& request : requests_)
    all.push_back(contrast(first, second, request, false, effort)[0]);
  return all;
}

std::vector<Tensor> results_of(Executable& build, std::span<const Request> requests) {
  std::vector<Tensor> all;
  for (const Request& request : requests) {
    const StringScope scope;
    std::vector<Tensor> outputs;
    build.run(request, outputs);
    for (const Tensor& output : outputs)
      all.push_back(output.dtype() == DType::String ? own_strings(output) : output);
  }
  return all;
}

bool are_identical(std::span<const Tensor> a, std::span<const Tensor> b) {
  return std::ranges::equal(a, b, is_identical);
}

}  // namespace tw::tune
