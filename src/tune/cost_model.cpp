#include "tune/cost_model.h"

#include <cmath>

#include "base/text.h"

namespace tw::tune {
namespace {

using Features = std::map<std::string, double>;

Features features_of(int kernel, const Candidate& candidate) {
  Features features = {{"guess", std::log(candidate.cost)}};
  for (const Choice& choice : candidate.choices) {
    if (choice.value != choice.rule) ++features["departures"];
    features[cat(choice.name, '=', choice.value)] = 1;
    features[cat(choice.name, '=', choice.value, " in ", kernel)] = 1;
  }
  return features;
}

}  // namespace

// The priors here and in Weight are guesses.
CostModel::CostModel() : weights_{{"guess", {1, 0.3 * 0.3}}, {"departures", {0.03, 0.01 * 0.01}}} {}

double CostModel::predict(int kernel, const Candidate& candidate) const {
  double sum = 0;
  for (const auto& [name, value] : features_of(kernel, candidate)) {
    if (const auto weight = weights_.find(name); weight != weights_.end())
      sum += weight->second.mean * value;
  }
  return sum;
}

void CostModel::learn(int kernel, const Candidate& first, const Candidate& second,
                      double log_ratio) {
  constexpr double kNoise = 0.04;  // The deviation of one measured `log_ratio`. A guess.
  const double surprise = log_ratio - (predict(kernel, second) - predict(kernel, first));
  Features change = features_of(kernel, second);
  for (const auto& [name, value] : features_of(kernel, first)) change[name] -= value;
  double variance = kNoise * kNoise;
  for (const auto& [name, value] : change) variance += weights_[name].variance * value * value;
  for (const auto& [name, value] : change) {
    Weight& weight = weights_[name];
    const double gain = weight.variance * value / variance;
    weight.mean += gain * surprise;
    weight.variance *= 1 - gain * value;
  }
}

}  // namespace tw::tune
