#pragma once

#include <functional>
#include <span>
#include <vector>

#include "base/executable.h"

namespace tw::tune {

/// The arguments of a graph.
using Request = std::vector<Tensor>;
/// Gives seconds since some fixed moment.
using Clock = std::function<double()>;

/// How long one thing takes in a second build, against a first.
struct Contrast {
  double first_seconds = 0;
  double log_ratio = 0;  ///< Negative if the second is faster.
  double error = 0;      ///< The standard error of that.
};

/// Times two builds of one graph in short alternating samples, so that whatever else the machine
/// does hits both alike, and takes medians over pairs of samples.
class Stopwatch {
 public:
  Stopwatch(std::span<const Request> requests, Clock clock)
      : requests_(requests), clock_(std::move(clock)) {}

  /// A measurement lasts `seconds`, but has at least `pairs` pairs of samples for each request.
  struct Effort {
    double seconds = 0;
    int pairs = 1;
  };

  /// For each request, and each kernel: all of that kernel's calls, on all workers.
  [[nodiscard]] std::vector<std::vector<Contrast>> kernels(Executable& first, Executable& second,
                                                           Effort effort) const;
  /// For each request: the whole of it, with no trace.
  [[nodiscard]] std::vector<Contrast> requests(Executable& first, Executable& second,
                                               Effort effort) const;

 private:
  [[nodiscard]] std::vector<Contrast> contrast(Executable& first, Executable& second,
                                               const Request& request, bool by_kernel,
                                               Effort effort) const;

  std::span<const Request> requests_;
  Clock clock_;
};

/// The outputs of every request, one after another.
[[nodiscard]] std::vector<Tensor> results_of(Executable& build, std::span<const Request> requests);

/// Whether they are the same bit for bit, except that any NaN equals any other.
[[nodiscard]] bool are_identical(std::span<const Tensor> a, std::span<const Tensor> b);

}  // namespace tw::tune
