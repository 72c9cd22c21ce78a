#pragma once

#include <vector>

#include "base/function_ref.h"
#include "base/trace.h"

namespace tw {

/// What the traces of many equal requests showed.
struct Recording {
  /// Times in nanoseconds, of one request or as the mean of several.
  struct Times {
    double untraced = 0;  ///< The length of the request before, which was not traced.
    double length = 0;
    double span = 0;                ///< From the first call's start to the last one's end.
    std::vector<double> computing;  ///< For each group, summed over the tracks.
    std::vector<double> moving;     ///< The same for the tracks that transfer.
  };

  Trace::Device device;
  std::vector<Trace::Group> groups;
  int64_t requests = 0;
  /// Over the middle half of the pairs of an untraced and a traced request, by their joint length.
  /// Unlike medians these add up, and when the machine changes speed both kinds feel it alike.
  Times mean;

  // The traced request nearest to the median, on a clock that starts with it.
  std::vector<Trace::Call> calls;
  std::vector<Trace::Run> runs;
  int64_t length_ns = 0;

  /// The tracks that compute.
  [[nodiscard]] int workers() const;
  [[nodiscard]] int track_count() const;
};

/// Repeats `request` for about `seconds`, alternately traced and untraced, so that both meet the
/// same noise. A request whose times are estimates is not repeated.
[[nodiscard]] Recording record_requests(FunctionRef<void()> request, double seconds);

}  // namespace tw
