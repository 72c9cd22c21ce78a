#include "library/random.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

#include "library/elements.h"
#include "library/philox.h"
#include "library/random_key.h"

namespace tw::library {
namespace {

Philox open_stream(const Tensor& stream) {
  const Elements<uint64_t> words(stream);
  return {words[0], words[1], words[2]};
}

/// The stream that the next block of `source` names. It starts 2^64 blocks from any other.
void write_stream(Philox source, Tensor& stream) {
  stream.reset(DType::U64, std::array<int64_t, 1>{3});
  const std::span<uint64_t> words = stream.as<uint64_t>();
  words[0] = source.double_word();
  words[1] = 0;
  words[2] = source.double_word();
}

/// Draws in [0, 1), in steps of 2^-bits.
template <typename T>
T unit_real(Philox& philox, int bits = std::numeric_limits<T>::digits - 1) {
  uint64_t drawn = philox.word();
  if constexpr (std::is_same_v<T, double>) drawn = (drawn << 32) | philox.word();
  const int64_t steps = int64_t{1} << bits;
  return static_cast<T>(static_cast<int64_t>(drawn & (steps - 1))) / static_cast<T>(steps);
}

/// The Box-Muller transform.
template <typename T>
std::array<T, 2> normal_pair(Philox& philox) {
  constexpr T kLeast = static_cast<T>(1e-7);
  const T radius = std::sqrt(-2 * std::log(std::max(unit_real<T>(philox), kLeast)));
  const auto angle = static_cast<T>(2 * std::numbers::pi * unit_real<T>(philox));
  return {radius * std::sin(angle), radius * std::cos(angle)};
}

/// Draws again for a value that is not within `limit` of 0.
template <typename T>
void fill_normal(Philox philox, T limit, std::span<T> values) {
  for (size_t filled = 0; filled < values.size();) {
    for (const T value : normal_pair<T>(philox)) {
      if (filled < values.size() && std::abs(value) < limit) values[filled++] = value;
    }
  }
}

template <typename T>
void fill_reals(const LibraryCall& call, Philox philox, std::span<T> values) {
  if (call.strings[0] == "uniform") {
    for (T& value : values) value = unit_real<T>(philox, static_cast<int>(call.ints[0]));
  } else if (call.strings[0] == "normal") {
    fill_normal(philox, std::numeric_limits<T>::infinity(), values);
  } else {
    // TensorFlow starts each block's worth of values anew, with 256 words set aside for each.
    constexpr size_t kGroup = sizeof(Philox::Block) / sizeof(T);
    constexpr uint64_t kBlocksPerValue = 64;
    for (size_t first = 0; first < values.size(); first += kGroup) {
      fill_normal(philox, T{2}, values.subspan(first, std::min(kGroup, values.size() - first)));
      philox.skip_blocks(kGroup * kBlocksPerValue);
    }
  }
}

/// The running sums of one row's weights, of which the largest is 1.
void accumulate_weights(const Tensor& logits, int64_t row, std::vector<double>& sums) {
  const int64_t classes = logits.dims()[1];
  const Elements<double> all(logits);
  sums.resize(classes);
  double largest = -std::numeric_limits<double>::infinity();
  for (int64_t k = 0; k < classes; ++k) {
    sums[k] = all[row * classes + k];
    if (std::isfinite(sums[k])) largest = std::max(largest, sums[k]);
  }
  if (!std::isfinite(largest)) {
    throw UserError(cat("row ", row, " has no finite logit, so no class can be drawn"),
                    "leave at least one class unmasked");
  }
  double total = 0;
  for (double& sum : sums) {
    if (std::isfinite(sum)) total += std::exp(sum - largest);
    sum = total;
  }
}

}  // namespace

void derive_stream(const LibraryCall& call, Inputs inputs, Outputs outputs) {
  const Elements<uint64_t> key(inputs[0]);
  Philox source(key[call.ints[0]], key[random_key::kRequest], key[random_key::kIteration]);
  const auto absorb = [&](uint64_t number) {
    const uint64_t next_key = source.double_word();
    source = Philox(next_key, number, source.double_word());
  };
  std::ranges::for_each(std::span(call.ints).subspan(1), absorb);
  for (const Tensor& step : inputs.subspan(1)) absorb(step.int_at(0));
  write_stream(source, outputs[0]);
}

void seed_stream(const LibraryCall& /*call*/, Inputs inputs, Outputs outputs) {
  constexpr uint64_t kScramblingKey = 0x02461e29'3ec8f720;
  const Elements<uint64_t> seed(inputs[0]);
  write_stream({kScramblingKey, seed[0], seed[1]}, outputs[0]);
}

void random_reals(const LibraryCall& call, Inputs inputs, Outputs outputs) {
  const bool is_double = call.ints[0] >= std::numeric_limits<float>::digits;
  outputs[0].reset(is_double ? DType::F64 : DType::F32, inputs[1].to_ints());
  if (is_double) {
    fill_reals(call, open_stream(inputs[0]), outputs[0].as<double>());
  } else {
    fill_reals(call, open_stream(inputs[0]), outputs[0].as<float>());
  }
}

void random_integers(const LibraryCall& call, Inputs inputs, Outputs outputs) {
  outputs[0].reset(DType::I64, inputs[1].to_ints());
  const std::span<uint64_t> values = outputs[0].as<uint64_t>();
  Philox philox = open_stream(inputs[0]);
  for (uint64_t& value : values) value = call.ints[0] == 1 ? philox.word() : philox.double_word();
  if (inputs.size() == 2 || values.empty()) return;
  const int64_t low = inputs[2].int_at(0);
  const int64_t high = inputs[3].int_at(0);
  if (low >= high) {
    throw UserError(cat("there is no integer from ", low, " up to but excluding ", high),
                    "give a minimum that is less than the maximum");
  }
  const uint64_t range = static_cast<uint64_t>(high) - static_cast<uint64_t>(low);
  for (uint64_t& value : values) value = low + value % range;
}

void random_classes(const LibraryCall& /*call*/, Inputs inputs, Outputs outputs) {
  const Dims dims = inputs[1].to_ints();
  outputs[0].reset(DType::I64, dims);
  Philox philox = open_stream(inputs[0]);
  std::vector<double> sums;
  for (int64_t row = 0; row < dims[0] && dims[1] > 0; ++row) {
    accumulate_weights(inputs[2], row, sums);
    for (int64_t& drawn : outputs[0].as<int64_t>().subspan(row * dims[1], dims[1]))
      drawn =
          std::ranges::upper_bound(sums, unit_real<double>(philox) * sums.back()) - sums.begin();
  }
}

void random_permutation(const LibraryCall& /*call*/, Inputs inputs, Outputs outputs) {
  outputs[0].reset(DType::I64, inputs[1].to_ints());
  const std::span<int64_t> order = outputs[0].as<int64_t>();
  std::iota(order.begin(), order.end(), 0);
  Philox philox = open_stream(inputs[0]);
  for (size_t i = 0; i + 1 < order.size(); ++i)
    std::swap(order[i], order[i + philox.word() % (order.size() - i)]);
}

}  // namespace tw::library
