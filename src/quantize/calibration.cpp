#include "quantize/calibration.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace tw::quantize {
namespace {

// Each costs some time, and so must cut the variance to this share. Guesses.
constexpr double kVarianceWorthRescaling = 0.85;
constexpr double kVarianceWorthZeroPoints = 0.7;

std::vector<float> mean_squares(std::span<const float> rows, int64_t terms) {
  std::vector<float> means(terms);
  const float share = static_cast<float>(terms) / static_cast<float>(rows.size());
  for (size_t start = 0; start < rows.size(); start += terms) {
    for (int64_t k = 0; k < terms; ++k) means[k] += share * rows[start + k] * rows[start + k];
  }
  return means;
}

/// Shrinks the channels above the median, and enlarges none: a channel that is quiet in the
/// samples need not be so in other requests.
Tensor outlier_multipliers(const Weights& weights, const SeenRows& seen, float strength) {
  constexpr float kLeastMultiplier = 1.0F / 256;  // A guess, which keeps the weights finite.
  const int64_t terms = weights.terms();
  Tensor multipliers(DType::F32, {weights.groups(), terms});
  for (int64_t group = 0; group < weights.groups(); ++group) {
    const std::vector<float> energy = mean_squares(seen[group], terms);
    std::vector<float> sorted = energy;
    std::ranges::nth_element(sorted, sorted.begin() + terms / 2);
    const float median = sorted[terms / 2];
    for (int64_t k = 0; k < terms; ++k) {
      multipliers.as<float>()[group * terms + k] =
          median > 0 && energy[k] > median
              ? std::max(std::pow(median / energy[k], strength / 2), kLeastMultiplier)
              : 1;
    }
  }
  return multipliers;
}

/// The mean square of the distance between the levels of some terms of a row.
double squared_row_step(std::span<const float> rows, std::span<const float> multipliers,
                        int64_t first, int64_t end, bool has_zero_points) {
  double sum = 0;
  for (size_t start = 0; start < rows.size(); start += multipliers.size()) {
    float low = 0;
    float high = 0;
    for (int64_t k = first; k < end; ++k) {
      low = std::min(low, rows[start + k] * multipliers[k]);
      high = std::max(high, rows[start + k] * multipliers[k]);
    }
    const double step = has_zero_points ? (high - low) / 254.0 : std::max(high, -low) / 127.0;
    sum += step * step;
  }
  return sum * static_cast<double>(multipliers.size()) / static_cast<double>(rows.size());
}

/// Of the product's results, up to a factor, if every rounding is independent noise.
double expected_variance(const Weights& weights, const SeenRows& seen, int64_t block,
                         const RowRounding& rounding) {
  const int64_t terms = weights.terms();
  const int64_t columns = weights.columns();
  const std::vector<float> ones(terms, 1);
  double variance = 0;
  for (int64_t group = 0; group < weights.groups(); ++group) {
    const std::span<const float> multipliers =
        rounding.multipliers.size() > 0
            ? rounding.multipliers.as<float>().subspan(group * terms, terms)
            : ones;
    const std::vector<float> energy = mean_squares(seen[group], terms);
    for (int64_t first = 0; first < terms; first += block) {
      const int64_t end = std::min(first + block, terms);
      std::vector<float> peaks(columns);
      std::vector<float> norms(columns);
      double row_energy = 0;
      for (int64_t k = first; k < end; ++k) {
        const float* const row = &weights.values.as<float>()[(group * terms + k) * columns];
        const float inverse = 1 / multipliers[k];
        for (int64_t n = 0; n < columns; ++n) {
          const float square = row[n] * inverse * row[n] * inverse;
          peaks[n] = std::max(peaks[n], square);
          norms[n] += square;
        }
        row_energy += energy[k] * multipliers[k] * multipliers[k];
      }
      variance += row_energy * std::accumulate(peaks.begin(), peaks.end(), 0.0) / (127 * 127) +
                  squared_row_step(seen[group], multipliers, first, end, rounding.has_zero_points) *
                      std::accumulate(norms.begin(), norms.end(), 0.0);
    }
  }
  return variance;
}

/// Scales the correlations down by the share of them that sampling noise explains (Ledoit and
/// Wolf), and adds to the diagonal, so that the matrix is well conditioned. Uses the lower
/// triangle.
void shrink_moments(std::vector<double>& moments, int64_t count, int64_t rows) {
  // Guesses. Rows of one sample are not independent, so they are noisier than their number says.
  constexpr double kNoisePerRow = 1.5;
  constexpr double kDamping = 0.01;
  double trace = 0;
  double correlation = 0;
  double noise = 0;
  for (int64_t k = 0; k < count; ++k) {
    trace += moments[k * count + k];
    for (int64_t j = 0; j < k; ++j) {
      const double both = moments[k * count + k] * moments[j * count + j];
      if (both == 0) continue;
      correlation += moments[k * count + j] * moments[k * count + j] / both;
      noise += kNoisePerRow / static_cast<double>(rows);
    }
  }
  const double kept = correlation > noise ? 1 - noise / correlation : 0;
  for (int64_t k = 0; k < count; ++k) {
    for (int64_t j = 0; j < k; ++j) moments[k * count + j] *= kept;
    moments[k * count + k] += kDamping * trace / static_cast<double>(count);
  }
}

}  // namespace

RowRounding choose_row_rounding(const Weights& weights, const SeenRows& seen, int64_t block) {
  if (seen.empty() || std::ranges::any_of(seen, &std::vector<float>::empty)) return {};
  RowRounding best;
  double least = expected_variance(weights, seen, block, best);
  const auto consider = [&](RowRounding rounding, double limit) {
    const double variance = expected_variance(weights, seen, block, rounding);
    if (variance < std::min(least, limit)) {
      least = variance;
      best = std::move(rounding);
    }
  };
  // Overlapping windows meet an element as several terms, which cannot each have a multiplier.
  if (!weights.is_convolved) {
    const double limit = kVarianceWorthRescaling * least;
    for (const float strength : {0.25F, 0.5F, 0.75F})
      consider({outlier_multipliers(weights, seen, strength)}, limit);
  }
  // With blocks, a zero point would cost a multiplication for each, and not one for the whole sum.
  if (block == weights.terms())
    consider({best.multipliers, true}, kVarianceWorthZeroPoints * least);
  return best;
}

std::vector<float> error_feedback(std::span<const float> rows, int64_t terms, int64_t first,
                                  int64_t count, const float* multipliers) {
  std::vector<double> moments(count * count);
  std::vector<double> row(count);
  for (size_t start = first; start < rows.size(); start += terms) {
    for (int64_t k = 0; k < count; ++k)
      row[k] = rows[start + k] * (multipliers != nullptr ? multipliers[first + k] : 1);
    for (int64_t k = 0; k < count; ++k) {
      for (int64_t j = 0; j <= k; ++j) moments[k * count + j] += row[k] * row[j];
    }
  }
  shrink_moments(moments, count, std::ssize(rows) / terms);

  // Factors the moments as L' D L, with ones on the diagonal of L.
  std::vector<float> feedback(count * count);
  for (int64_t k = count - 1; k > 0; --k) {
    const double* const last = &moments[k * count];
    if (last[k] <= 0) continue;
    for (int64_t i = 0; i < k; ++i) {
      const double share = last[i] / last[k];
      feedback[k * count + i] = static_cast<float>(share);
      for (int64_t j = 0; j <= i; ++j) moments[i * count + j] -= share * last[j];
    }
  }
  return feedback;
}

}  // namespace tw::quantize
