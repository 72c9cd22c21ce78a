#pragma once

#include <map>
#include <string>

#include "kernel/choices.h"

namespace tw::tune {

/// Predicts the logarithm of a candidate's time, up to a constant for each kernel.
///
/// It is linear in these features: the back end's own guess; the number of departures from the back
/// end's rules; and each choice's value, both for all kernels and for this one. At first it
/// believes the guess, and slightly prefers the rules. Measurements then move the weights, as in a
/// Kalman filter with no covariances, so that what one kernel shows reorders the candidates of the
/// others.
class CostModel {
 public:
  CostModel();

  [[nodiscard]] double predict(int kernel, const Candidate& candidate) const;
  /// `log_ratio` is that of the second candidate's time to the first's.
  void learn(int kernel, const Candidate& first, const Candidate& second, double log_ratio);

 private:
  struct Weight {
    double mean = 0;
    double variance = 0.05 * 0.05;
  };
  std::map<std::string, Weight> weights_;
};

}  // namespace tw::tune
