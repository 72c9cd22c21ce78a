#pragma once

#include <span>
#include <vector>

#include "base/function_ref.h"

namespace tw::quantize {

/// A narrow form for one of the weights.
struct Offer {
  double gain = 0;   ///< Gains add up.
  double error = 0;  ///< With all other weights in float32. Positive.
};

/// For each of the weights, a position in its offers, or `kNoOffer`.
using Taken = std::vector<int>;
inline constexpr int kNoOffer = -1;

/// Takes at most one offer from each list, for a large gain with `measure` at most `bound`. If it
/// finds no such set, it takes none.
///
/// Independent errors add in squares, so this is a knapsack problem, which is solved greedily. They
/// are not quite independent, so the knapsack's size is corrected by a few calls of `measure`.
[[nodiscard]] Taken take_offers(std::span<const std::vector<Offer>> offers, double bound,
                                FunctionRef<double(const Taken&)> measure);

}  // namespace tw::quantize
