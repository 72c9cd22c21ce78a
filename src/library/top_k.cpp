#include "library/top_k.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <functional>

#include "library/elements.h"
#include "library/reservoir.h"

namespace tw::library {
namespace {

/// To pass over a score that is below the threshold, and to keep one that is not. Guesses.
constexpr double kScoreNs = 0.3;
constexpr double kContenderNs = 10;

/// An empty one in this thread's memory, which lasts until the next call.
Reservoir own_reservoir(int64_t k) {
  thread_local std::vector<uint64_t> memory;
  memory.resize(std::max<size_t>(memory.size(), Reservoir::words(k)));
  Reservoir reservoir(memory.data(), k);
  reservoir.clear();
  return reservoir;
}

std::span<const Contender> best_first(Reservoir& reservoir) {
  const std::span<Contender> best = reservoir.best();
  std::ranges::sort(best, std::greater());
  return best;
}

/// Fills one run's part of a shortlist.
void write_part(std::span<const Contender> contenders, uint64_t* part, int64_t width) {
  std::ranges::copy(contenders, part);
  if (std::ssize(contenders) < width) part[contenders.size()] = 0;
}

/// The elements of a tensor along one axis, and where their best positions go.
struct RankedLine {
  const Tensor& x;
  int64_t first;
  int64_t length;
  int64_t stride;  ///< Also of the positions.
  int64_t k;
  bool greatest;
  int64_t* positions;
};

/// For types that float32 holds.
void rank_floats(const RankedLine& line) {
  constexpr int64_t kCopied = 1024;
  Reservoir reservoir = own_reservoir(line.k);
  const bool is_float32 = line.x.dtype() == DType::F32;
  if (is_float32 && line.stride == 1) {
    reservoir.offer(line.x.as<float>().subspan(line.first, line.length), 0, line.greatest);
  } else {
    std::array<float, kCopied> copy;
    for (int64_t done = 0; done < line.length; done += kCopied) {
      const int64_t count = std::min(kCopied, line.length - done);
      for (int64_t i = 0; i < count; ++i) {
        const int64_t at = line.first + (done + i) * line.stride;
        copy[i] =
            is_float32 ? Elements<float>(line.x)[at] : static_cast<float>(line.x.float_at(at));
      }
      reservoir.offer(std::span(copy).first(count), done, line.greatest);
    }
  }
  for (int64_t n = 0; const Contender contender : best_first(reservoir))
    line.positions[n++ * line.stride] = position_of(contender);
}

/// A number that orders as the element does.
template <typename T>
uint64_t rank_key(T element) {
  constexpr uint64_t kSign = uint64_t{1} << 63;
  if constexpr (std::is_floating_point_v<T>) {
    if (std::isnan(element)) return UINT64_MAX;
    const auto magnitude = std::bit_cast<uint64_t>(std::abs(static_cast<double>(element)));
    return element < 0 ? kSign - magnitude : kSign + magnitude;
  } else {
    return static_cast<uint64_t>(element) ^ (std::is_signed_v<T> ? kSign : 0);
  }
}

/// As a Reservoir does, for keys that leave no room for a position. Lesser keys are better.
void rank_wide_keys(const RankedLine& line) {
  thread_local std::vector<std::pair<uint64_t, int64_t>> storage;
  auto& kept = storage;
  kept.clear();
  bool has_threshold = false;
  uint64_t threshold = 0;
  const auto thin_out = [&] {
    std::nth_element(kept.begin(), kept.begin() + line.k - 1, kept.end());
    kept.resize(line.k);
    has_threshold = true;
    threshold = kept.back().first;
  };
  const auto keep = [&](uint64_t key, int64_t position) {
    kept.emplace_back(key, position);
    if (std::ssize(kept) > 2 * line.k) thin_out();
  };
  const uint64_t flip = line.greatest ? UINT64_MAX : 0;
  with_number_type(line.x.dtype(), [&]<typename T>(T) {
    const Elements<T> elements(line.x);
    for (int64_t n = 0; n < line.length; ++n) {
      const uint64_t key = rank_key(elements[line.first + n * line.stride]) ^ flip;
      if (!has_threshold || key < threshold) keep(key, n);
    }
  });
  thin_out();
  std::ranges::sort(kept);
  for (int64_t n = 0; n < line.k; ++n) line.positions[n * line.stride] = kept[n].second;
}

/// The shape of a result, in memory that this thread keeps.
Dims& result_dims(std::span<const int64_t> leading) {
  thread_local Dims dims;
  dims.assign(leading.begin(), leading.end());
  return dims;
}

}  // namespace

void top_k(const LibraryCall& call, Inputs inputs, Outputs outputs) {
  const Tensor& x = inputs[0];
  const int64_t k = inputs[1].int_at(0);
  const auto [outer, length, inner] = AroundAxis(x, call.ints[0]);
  TW_ASSERT(k >= 0 && k <= length);
  Dims& dims = result_dims(x.dims());
  dims[call.ints[0]] = k;
  outputs[0].reset(DType::I64, dims);
  if (outputs.size() > 1) outputs[1].reset(x.dtype(), dims);
  if (outputs[0].size() == 0) return;

  const int64_t size = byte_size(x.dtype());
  const bool fits_contenders = is_float(x.dtype()) && size <= 4 && length <= kMostContenders;
  for (int64_t o = 0; o < outer; ++o) {
    for (int64_t i = 0; i < inner; ++i) {
      const int64_t result = o * k * inner + i;
      const RankedLine line{x,
                            o * length * inner + i,
                            length,
                            inner,
                            k,
                            call.ints[1] != 0,
                            &outputs[0].as<int64_t>()[result]};
      fits_contenders ? rank_floats(line) : rank_wide_keys(line);
      for (int64_t n = 0; outputs.size() > 1 && n < k; ++n) {
        std::memcpy(outputs[1].data() + (result + n * inner) * size,
                    x.data() + (line.first + line.positions[n * inner] * inner) * size, size);
      }
    }
  }
}

Tasks top_k_tasks(const LibraryCall& call, InputShapes /*shapes*/) {
  // Most lines are short, so that many of their elements are kept for a while.
  return {.row_axes = static_cast<int>(call.ints[0]),
          .whole_inputs = {1},
          .row_ns = 10 * kContenderNs,
          .element_ns = 5 * kScoreNs,
          .costly_input = 0};
}

void shortlist(const LibraryCall& call, Inputs inputs, Outputs outputs) {
  const std::span<const float> scores = inputs[0].as<float>();
  const int64_t length = inputs[0].dims()[call.ints[0]];
  const int64_t run_length = call.ints[2];
  const int64_t runs = (length + run_length - 1) / run_length;
  const int64_t width = std::min(inputs[1].int_at(0), run_length);
  const bool is_numbered = inputs.size() > 2;
  Dims& dims = result_dims(is_numbered ? std::span(inputs[2].dims())
                                       : std::span(inputs[0].dims()).first(call.ints[0]));
  if (!is_numbered) dims.push_back(runs);
  dims.push_back(width);
  outputs[0].reset(DType::U64, dims);
  if (outputs[0].size() == 0) return;

  const int64_t first = is_numbered ? inputs[2].int_at(0) : 0;
  const int64_t end = first + outputs[0].size() / width;
  Reservoir reservoir = own_reservoir(width);
  for (int64_t number = first; number < end; ++number) {
    const int64_t begin = number % runs * run_length;
    reservoir.offer(
        scores.subspan(number / runs * length + begin, std::min(run_length, length - begin)), begin,
        call.ints[1] != 0);
    // Unless k is more than a part holds, the next run of this line can keep the threshold.
    const bool goes_on = width < run_length && number + 1 < end && (number + 1) % runs != 0;
    write_part(goes_on ? std::span<Contender>() : reservoir.best(),
               &outputs[0].as<uint64_t>()[(number - first) * width], width);
    if (!goes_on) reservoir.clear();
  }
}

Tasks shortlist_tasks(const LibraryCall& call, InputShapes shapes) {
  const auto axis = static_cast<int>(call.ints[0]);
  if (shapes.size() == 2)
    return {.row_axes = axis, .whole_inputs = {1}, .element_ns = kScoreNs, .costly_input = 0};
  return {.row_axes = axis + 1,
          .whole_inputs = {0, 1},
          .row_ns = kScoreNs * static_cast<double>(call.ints[2]),
          .costly_input = 2};
}

void rank_shortlist(const LibraryCall& call, Inputs inputs, Outputs outputs) {
  const Dims& given = inputs[0].dims();
  const int64_t k = inputs[1].int_at(0);
  Dims& dims = result_dims(std::span(given).first(given.size() - 2));
  dims.push_back(k);
  dims.resize(call.ints[0], 1);
  outputs[0].reset(DType::I64, dims);
  outputs[1].reset(DType::F32, dims);

  const int64_t runs = given[given.size() - 2];
  const int64_t width = given.back();
  std::span<const Contender> parts = inputs[0].as<uint64_t>();
  for (int64_t done = 0; done < outputs[0].size();) {
    Reservoir reservoir = own_reservoir(k);
    for (int64_t run = 0; run < runs; ++run, parts = parts.subspan(width))
      reservoir.offer(parts.first(width));
    const std::span<const Contender> best = best_first(reservoir);
    TW_ASSERT(std::ssize(best) == k);
    for (const Contender contender : best) {
      outputs[0].as<int64_t>()[done] = position_of(contender);
      outputs[1].as<float>()[done++] = score_of(contender, call.ints[1] != 0);
    }
  }
}

Tasks rank_shortlist_tasks(const LibraryCall& /*call*/, InputShapes shapes) {
  return {.row_axes = static_cast<int>(shapes[0].size()) - 2,
          .whole_inputs = {1},
          .element_ns = kContenderNs / 4,  // Most parts are empty.
          .costly_input = 0};
}

void shortlist_block(const ScoreBlock* block) noexcept {
  const auto [scores, reservoirs, shortlist, rows, score_pitch, shortlist_pitch, begin, end,
              call_begin, call_end, run_length, width, greatest] = *block;
  if (width == 0) return;
  // Unless k is more than a part holds, the call's first part gets the best of all its runs.
  const bool runs_share = width < run_length;
  const int64_t first = runs_share ? call_begin : begin / run_length * run_length;
  const int64_t last = runs_share ? call_end : std::min(first + run_length, call_end);
  const VectorSet vectors = widest_vector_set();
  for (int64_t row = 0; row < rows; ++row) {
    Reservoir reservoir(reservoirs + row * Reservoir::words(width), width);
    if (begin == first) reservoir.clear();
    reservoir.offer(std::span(scores + row * score_pitch, end - begin), begin, greatest != 0,
                    vectors);
    if (end != last) continue;
    for (int64_t run = first / run_length; run * run_length < last; ++run) {
      write_part(run * run_length == first ? reservoir.best() : std::span<Contender>(),
                 shortlist + row * shortlist_pitch + run * width, width);
    }
  }
}

}  // namespace tw::library
