#pragma once

#include <functional>
#include <string>
#include <vector>

#include "compiler/tunable.h"
#include "tune/measure.h"

namespace tw::tune {

struct Task {
  std::vector<Request> requests;  ///< They count equally, and none may get slower.
  PicksByKernel saved;            ///< What compiles get now.
  bool from_plain = false;        ///< Starts from the plainest schedules, and not from `saved`.
  Clock clock;
  double deadline = 0;
  /// Gets the picks of the kernels that change, each time that a gain is confirmed.
  std::function<void(const PicksByKernel&)> save;
  std::function<void(const std::string& status)> progress;
};

struct Outcome {
  /// The seconds that one request takes.
  struct Timing {
    double start = 0;   ///< Where the search started.
    double before = 0;  ///< With `Task::saved`.
    double tuned = 0;   ///< Where it ended.
  };
  struct Change {
    int kernel = 0;      ///< As traces number it.
    double share = 0;    ///< Of all kernels' time at the start, on average over the requests.
    double speedup = 1;  ///< Over the start.
    Picks picks;
  };

  std::vector<Timing> timings;
  std::vector<Change> saved;  ///< Largest share first.
  int kernels = 0;            ///< That were searched.
  int candidates = 0;         ///< That were built and checked.
  int wrong = 0;              ///< Those of them that gave other results than the default schedules.
};

/// Searches for faster picks, in epochs of three steps:
///
/// 1. In each round, every kernel that takes time gets its most promising candidate. The model is
///    built with all of them, checked, and timed kernel by kernel. So a kernel is measured among
///    its real neighbours, and one round tries dozens of candidates.
/// 2. The fastest of many measurements is probably a lucky one, so winners are measured afresh.
/// 3. Those that hold up must together make whole requests faster. Only then are they saved.
///
/// Ends at about the deadline, or sooner if no candidate is left.
[[nodiscard]] Outcome tune_kernels(Tunable& tunable, const Task& task);

}  // namespace tw::tune
