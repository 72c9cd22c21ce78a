#include "library/estimators.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <numeric>

#include "library/texts.h"

namespace tw::library {
namespace {

/// Finds the probabilities `p` that minimise `p' Q p`, one coordinate at a time.
void minimize_coupling(std::span<const float> q, std::span<float> p, std::span<float> gradient) {
  // LIBSVM's. They are coarse enough to show in the results.
  constexpr int kMostSweeps = 100;
  constexpr float kTolerance = 0.005F;
  const size_t classes = p.size();
  std::ranges::fill(p, 1 / static_cast<float>(classes));
  for (int sweep = 0; sweep < kMostSweeps; ++sweep) {
    for (size_t i = 0; i < classes; ++i)
      gradient[i] = std::inner_product(p.begin(), p.end(), &q[i * classes], 0.0F);
    float objective = std::inner_product(p.begin(), p.end(), gradient.begin(), 0.0F);
    const auto is_off = [&](float slope) {
      return std::abs(slope - objective) >= kTolerance / static_cast<float>(classes);
    };
    if (std::ranges::none_of(gradient, is_off)) return;
    for (size_t i = 0; i < classes; ++i) {
      const std::span<const float> row = q.subspan(i * classes, classes);
      const float step = (objective - gradient[i]) / row[i];
      const float total = 1 + step;
      objective = (objective + step * (step * row[i] + 2 * gradient[i])) / total / total;
      p[i] += step;
      for (size_t j = 0; j < classes; ++j) {
        gradient[j] = (gradient[j] + step * row[j]) / total;
        p[j] /= total;
      }
    }
  }
}

uint32_t murmur3_of(std::string_view bytes, uint32_t hash) {
  const auto length = static_cast<uint32_t>(bytes.size());
  while (!bytes.empty()) {
    uint32_t word = 0;
    const size_t taken = std::min(bytes.size(), sizeof word);
    std::memcpy(&word, bytes.data(), taken);
    bytes.remove_prefix(taken);
    hash ^= std::rotl(word * 0xCC9E2D51, 15) * 0x1B873593;
    if (taken == sizeof word) hash = std::rotl(hash, 13) * 5 + 0xE6546B64;
  }
  hash ^= length;
  hash = (hash ^ hash >> 16) * 0x85EBCA6B;
  hash = (hash ^ hash >> 13) * 0xC2B2AE35;
  return hash ^ hash >> 16;
}

}  // namespace

void couple_probabilities(const LibraryCall& call, Inputs inputs, Outputs outputs) {
  const int64_t rows = inputs[0].dims()[0];
  const int64_t classes = call.ints[0];
  const Elements<float> pairs(inputs[0]);
  outputs[0].reset(DType::F32, std::array{rows, classes});
  std::vector<float> q(classes * classes);
  std::vector<float> gradient(classes);
  for (int64_t row = 0, pair = 0; row < rows; ++row) {
    std::ranges::fill(q, 0.0F);
    for (int64_t i = 0; i < classes; ++i) {
      for (int64_t j = i + 1; j < classes; ++j) {
        const float first = pairs[pair++];
        const float second = 1 - first;
        q[i * classes + i] += second * second;
        q[j * classes + j] += first * first;
        q[i * classes + j] = q[j * classes + i] = -first * second;
      }
    }
    minimize_coupling(q, outputs[0].as<float>().subspan(row * classes, classes), gradient);
  }
}

void expect_categories(const LibraryCall& /*call*/, Inputs inputs, Outputs outputs) {
  const Tensor& given = inputs[0];
  const Elements<int64_t> positions(inputs[1]);
  outputs[0].reset(DType::I64, given.dims());
  const std::span<int64_t> checked = outputs[0].as<int64_t>();
  for (int64_t k = 0; k < given.size(); ++k) {
    checked[k] = positions[k];
    if (checked[k] >= 0) continue;
    const int64_t row = given.rank() == 0 ? 0 : k / (given.size() / given.dims()[0]);
    throw UserError(
        cat("in row ", row, ", the category ",
            given.dtype() == DType::String ? quote(Texts(given)[k]) : cat(given.int_at(k)),
            " is not known"),
        "feed only the categories that the model was fitted on, or fit it with "
        "handle_unknown='ignore'");
  }
}

void murmur3_hash(const LibraryCall& call, Inputs inputs, Outputs outputs) {
  const Tensor& keys = inputs[0];
  const size_t unit = byte_size(keys.dtype());
  outputs[0].reset(DType::U32, keys.dims());
  const std::span<uint32_t> hashes = outputs[0].as<uint32_t>();
  for (int64_t k = 0; k < keys.size(); ++k) {
    const std::string_view bytes = keys.dtype() == DType::String
                                       ? Texts(keys)[k]
                                       : std::string_view(&keys.as<char>()[k * unit], unit);
    hashes[k] = murmur3_of(bytes, static_cast<uint32_t>(call.ints[0]));
  }
}

}  // namespace tw::library
