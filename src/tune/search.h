#pragma once

#include <map>
#include <optional>
#include <vector>

#include "compiler/tunable.h"
#include "tune/cost_model.h"

namespace tw::tune {

/// What is known of one kernel's candidates, and which to measure next. One of them is the
/// incumbent, which the others are measured against.
class KernelSearch {
 public:
  /// Illegal picks count as none.
  KernelSearch(const Tunable& tunable, int kernel, const Picks& start);

  [[nodiscard]] const Picks& incumbent() const { return incumbent_; }
  /// Requires picks that this search has given out.
  void set_incumbent(const Picks& picks) { incumbent_ = picks; }

  /// The unmeasured candidate that `model` likes best, of those met while walking down its
  /// predictions, one choice at a time, from the fastest so far. Nothing if none is promising.
  [[nodiscard]] std::optional<Picks> propose(const CostModel& model);
  /// Notes a time against the incumbent's, in place of any earlier one, and teaches it to `model`.
  void record(const Picks& picks, double log_ratio, CostModel& model);
  /// Never gives these picks out again.
  void reject(const Picks& picks);
  /// The fastest candidate, if it has beaten the incumbent by `margin`.
  [[nodiscard]] std::optional<Picks> challenger(double margin) const;

 private:
  struct Point {
    Candidate candidate;
    std::optional<double> log_time;
    std::optional<std::vector<Picks>> neighbours;
  };

  const std::vector<Picks>& neighbours_of(const Picks& picks);
  [[nodiscard]] std::vector<Picks> fastest_first() const;

  const Tunable* tunable_;
  int kernel_;
  std::map<Picks, Point> points_;  ///< By `Candidate::picks`.
  Picks incumbent_;
};

/// The plainest legal value of each of a kernel's choices: a poor schedule.
[[nodiscard]] Picks plainest_picks(const Tunable& tunable, int kernel);

}  // namespace tw::tune
