#include "quantize/encoding.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/interrupt.h"
#include "passes/patterns.h"

namespace tw::quantize {
namespace {

/// Rounding errors are made up for within runs of this many terms. The time grows with it. A guess.
constexpr int64_t kFeedbackTerms = 128;

// These two differ from `store_scalar` and `load_scalar` only in being fast enough for a model's
// weights. Multiplying by a power of two moves the exponent, and also makes the subnormals.

uint16_t to_float16(float value) {
  const auto sign = static_cast<uint16_t>((std::bit_cast<uint32_t>(value) >> 16) & 0x8000);
  const float magnitude = std::fabs(value);
  // In a sum with 0.5 the last place is that of a subnormal float16.
  if (magnitude < 0x1p-14F) return sign | (std::bit_cast<uint32_t>(magnitude + 0.5F) & 0x7ff);
  const auto bits = std::bit_cast<uint32_t>(magnitude * 0x1p-112F);
  return sign | ((bits + 0xfff + ((bits >> 13) & 1)) >> 13);
}

float from_float16(uint16_t bits) {
  const uint32_t magnitude = bits & 0x7fff;
  const float value = magnitude < 0x400 ? static_cast<float>(magnitude) * 0x1p-24F
                                        : std::bit_cast<float>((magnitude << 13) + (112U << 23));
  return std::bit_cast<float>(std::bit_cast<uint32_t>(value) | (uint32_t{bits} >> 15 << 31));
}

std::optional<Encoding> encode_float16(const Weights& weights) {
  constexpr float kLargestFloat16 = 65504;
  const std::span<const float> values = weights.values.as<float>();
  if (std::ranges::any_of(values, [](float value) { return std::fabs(value) > kLargestFloat16; }))
    return {};
  Encoding encoding{Form::Float16Weights, Tensor(DType::F16, weights.values.dims())};
  std::ranges::transform(values, encoding.elements.as<uint16_t>().begin(), to_float16);
  return encoding;
}

/// One group's matrix, on its way to int8.
struct MatrixToRound {
  std::span<const float> values;
  int64_t columns = 0;
  int64_t block = 0;  ///< Terms that share a scale.
  float* scales = nullptr;
  int8_t* levels = nullptr;

  [[nodiscard]] int64_t terms() const { return std::ssize(values) / columns; }
  [[nodiscard]] float* scales_of(int64_t term) const { return scales + term / block * columns; }

  void set_scales() const {
    for (int64_t first = 0; first < terms(); first += block) {
      float* const peaks = scales_of(first);
      for (int64_t k = first; k < std::min(first + block, terms()); ++k) {
        for (int64_t n = 0; n < columns; ++n)
          peaks[n] = std::max(peaks[n], std::fabs(values[k * columns + n]));
      }
      for (int64_t n = 0; n < columns; ++n) peaks[n] /= 127;
    }
  }

  /// Rounds `count` terms. See `error_feedback`; without it, each goes to the nearest level.
  void round(int64_t first, int64_t count, std::span<const float> feedback) const {
    // A float32 sum with this has no fraction.
    constexpr float kRounder = 0x1.8p23F;
    std::vector<float> errors(count * columns);
    for (int64_t k = 0; k < count; ++k) {
      const float* const exact = &values[(first + k) * columns];
      const float* const steps = scales_of(first + k);
      int8_t* const rounded = levels + (first + k) * columns;
      float* const error = &errors[k * columns];
      for (int64_t j = 0; j < k && !feedback.empty(); ++j) {
        const float share = feedback[k * count + j];
        if (share == 0) continue;
        for (int64_t n = 0; n < columns; ++n) error[n] += share * errors[j * columns + n];
      }
      for (int64_t n = 0; n < columns; ++n) {
        const float wanted = steps[n] > 0 ? (exact[n] + error[n]) / steps[n] : 0;
        const float level = (std::min(127.0F, std::max(-127.0F, wanted)) + kRounder) - kRounder;
        rounded[n] = static_cast<int8_t>(level);
        error[n] = exact[n] - level * steps[n];
      }
    }
  }
};

Tensor divided_by(const Tensor& multipliers, const Weights& weights) {
  Tensor result = weights.values.clone();
  float* value = result.as<float>().data();
  for (const float multiplier : multipliers.as<float>()) {
    for (int64_t n = 0; n < weights.columns(); ++n) *value++ /= multiplier;
  }
  return result;
}

}  // namespace

std::optional<Encoding> encode(const Weights& weights, Form form, const SeenRows& seen) {
  if (form == Form::Float16Weights) return encode_float16(weights);
  const int64_t terms = weights.terms();
  const int64_t columns = weights.columns();
  const int64_t stored = form == Form::Int8Blocks ? padded_to_blocks(terms) : terms;
  const int64_t block = form == Form::Int8Blocks ? kBlockTerms : terms;
  Encoding encoding{form, Tensor::zeros(DType::I8, {weights.groups(), stored, columns}),
                    Tensor::zeros(DType::F32, {weights.groups(), stored / block, columns})};
  if (rounds_activations(form)) encoding.rows = choose_row_rounding(weights, seen, block);
  const Tensor& multipliers = encoding.rows.multipliers;
  const Tensor values = multipliers.size() > 0 ? divided_by(multipliers, weights) : weights.values;

  for (int64_t group = 0; group < weights.groups(); ++group) {
    const MatrixToRound matrix{values.as<float>().subspan(group * terms * columns, terms * columns),
                               columns, block,
                               &encoding.scales.as<float>()[group * (stored / block) * columns],
                               &encoding.elements.as<int8_t>()[group * stored * columns]};
    matrix.set_scales();
    const float* const own =
        multipliers.size() > 0 ? &multipliers.as<float>()[group * terms] : nullptr;
    for (int64_t first = 0; first < terms; first += kFeedbackTerms) {
      check_interrupt();
      const int64_t count = std::min(kFeedbackTerms, terms - first);
      matrix.round(first, count,
                   seen.empty() ? std::vector<float>()
                                : error_feedback(seen[group], terms, first, count, own));
    }
  }
  if (!all_finite(encoding.scales)) return {};
  return encoding;
}

Tensor decode(const Encoding& encoding, const Weights& weights) {
  Tensor result(DType::F32, weights.values.dims());
  float* value = result.as<float>().data();
  if (encoding.form == Form::Float16Weights) {
    std::ranges::transform(encoding.elements.as<uint16_t>(), value, from_float16);
    return result;
  }
  const int64_t terms = weights.terms();
  const int64_t columns = weights.columns();
  const int64_t stored = encoding.elements.dims()[1];
  const int64_t block = stored / encoding.scales.dims()[1];
  for (int64_t group = 0; group < weights.groups(); ++group) {
    for (int64_t row = group * stored; row < group * stored + terms; ++row, value += columns) {
      const int8_t* const levels = &encoding.elements.as<int8_t>()[row * columns];
      const float* const scales = &encoding.scales.as<float>()[row / block * columns];
      for (int64_t n = 0; n < columns; ++n) value[n] = static_cast<float>(levels[n]) * scales[n];
    }
  }
  return result;
}

}  // namespace tw::quantize
