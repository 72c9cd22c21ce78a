#include "quantize/knapsack.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>

namespace tw::quantize {
namespace {

struct Filling {
  Taken taken;
  double gain = 0;
  double variance = 0;
};

/// Keeps making the exchange that gains most for the variance that it adds.
Filling fill(std::span<const std::vector<Offer>> offers, double capacity) {
  Filling filling{Taken(offers.size(), kNoOffer)};
  while (true) {
    struct Exchange {
      size_t weights = 0;
      int offer = kNoOffer;
      double gain = 0;
      double variance = 0;
      double worth = 0;
    } best;
    for (size_t i = 0; i < offers.size(); ++i) {
      const Offer held = filling.taken[i] == kNoOffer ? Offer() : offers[i][filling.taken[i]];
      for (int j = 0; j < std::ssize(offers[i]); ++j) {
        const double gain = offers[i][j].gain - held.gain;
        const double variance = std::pow(offers[i][j].error, 2) - std::pow(held.error, 2);
        const double worth = gain / std::max(variance, std::numeric_limits<double>::min());
        if (worth > best.worth && filling.variance + variance <= capacity)
          best = {i, j, gain, variance, worth};
      }
    }
    if (best.offer == kNoOffer) return filling;
    filling.taken[best.weights] = best.offer;
    filling.gain += best.gain;
    filling.variance += best.variance;
  }
}

}  // namespace

Taken take_offers(std::span<const std::vector<Offer>> offers, double bound,
                  FunctionRef<double(const Taken&)> measure) {
  // Guesses. The search goes on past the first limit only while nothing has kept the bound.
  constexpr int kRounds = 6;
  constexpr int kMostRounds = 24;
  constexpr double kLargestCorrection = 16;
  constexpr double kAim = 0.98;

  Filling best{Taken(offers.size(), kNoOffer)};
  std::map<Taken, double> measured = {{best.taken, 0}};
  double fits = 0;
  double too_large = std::numeric_limits<double>::infinity();
  double capacity = bound * bound;
  for (int round = 0; round < (best.gain > 0 ? kRounds : kMostRounds); ++round) {
    const Filling filling = fill(offers, capacity);
    const auto [known, is_new] = measured.try_emplace(filling.taken);
    if (is_new) known->second = measure(filling.taken);
    const double error = known->second;
    const double correction =
        std::clamp(kAim * std::pow(bound / error, 2), 1 / kLargestCorrection, kLargestCorrection);
    if (error <= bound) {
      if (filling.gain > best.gain) best = filling;
      if (filling.gain == 0 && std::isinf(too_large)) break;
      fits = capacity;
      capacity *= std::max(correction, 1 / kAim);
    } else {
      too_large = filling.variance;
      capacity = too_large * correction;
    }
    if (capacity <= fits || capacity >= too_large) capacity = std::sqrt(fits * too_large);
  }
  return best.taken;
}

}  // namespace tw::quantize
