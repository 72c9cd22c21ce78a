#include "library/accumulate.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <type_traits>

#include "library/elements.h"

namespace tw::library {
namespace {

template <Combine kHow, typename T>
T combined(T a, T b) {
  using Wrapping = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;
  const auto x = static_cast<Wrapping>(a);
  const auto y = static_cast<Wrapping>(b);
  if constexpr (kHow == Combine::Sum) return static_cast<T>(x + y);
  if constexpr (kHow == Combine::Product) return static_cast<T>(x * y);
  if (std::isnan(b)) return b;
  if constexpr (kHow == Combine::LogSum && std::is_floating_point_v<T>) {
    const T larger = std::max(a, b);
    return std::isinf(larger) ? larger : larger + std::log1p(std::exp(-std::abs(a - b)));
  }
  return kHow == Combine::Min ? std::min(a, b) : std::max(a, b);
}

/// Calls `update(to, from, width)` with the positions at which each pair of rows starts.
template <typename Update>
void for_each_scattered_row(Inputs inputs, Update update) {
  const int64_t count = inputs[1].size();
  if (inputs[2].size() == 0) return;
  const int64_t width = inputs[2].size() / count;
  const int64_t limit = inputs[0].size() / width;
  const Elements<int64_t> rows(inputs[1]);
  for (int64_t k = 0; k < count; ++k) {
    if (rows[k] >= limit) {
      throw UserError(cat("index ", rows[k], " at position ", k, " is not in [0, ", limit, ")"),
                      "check the inputs that these indices come from");
    }
    if (rows[k] >= 0) update(rows[k] * width, k * width, width);
  }
}

}  // namespace

template <Combine kHow>
void scatter(const LibraryCall& /*call*/, Inputs inputs, Outputs outputs) {
  const Tensor& target = inputs[0];
  const Tensor& updates = inputs[2];
  Tensor& result = outputs[0];
  result.reset(target.dtype(), target.dims());
  std::copy_n(target.data(), target.bytes(), result.data());

  if constexpr (kHow == Combine::Replace) {
    const int64_t bytes = byte_size(target.dtype());
    for_each_scattered_row(inputs, [&](int64_t to, int64_t from, int64_t width) {
      std::copy_n(updates.data() + from * bytes, width * bytes, result.data() + to * bytes);
    });
  } else {
    with_number_type(target.dtype(), [&]<typename T>(T) {
      const std::span<T> out = result.as<T>();
      const Elements<T> in(updates);
      for_each_scattered_row(inputs, [&](int64_t to, int64_t from, int64_t width) {
        for (int64_t k = 0; k < width; ++k) out[to + k] = combined<kHow>(out[to + k], in[from + k]);
      });
    });
  }
}

template <Combine kHow>
void cumulative(const LibraryCall& call, Inputs inputs, Outputs outputs) {
  const Tensor& x = inputs[0];
  const AroundAxis view(x, call.ints[0]);
  const bool exclusive = call.ints[1] != 0;
  const bool reverse = call.ints[2] != 0;
  const int64_t step = reverse ? -view.inner : view.inner;
  outputs[0].reset(x.dtype(), x.dims());
  if (x.size() == 0) return;

  with_number_type(x.dtype(), [&]<typename T>(T) {
    const std::span<T> out = outputs[0].as<T>();
    const Elements<T> in(x);
    T identity = kHow == Combine::Sum ? 0 : 1;
    if (kHow == Combine::LogSum) identity = static_cast<T>(-std::numeric_limits<T>::infinity());
    for (int64_t o = 0; o < view.outer; ++o) {
      int64_t row = (o * view.length + (reverse ? view.length - 1 : 0)) * view.inner;
      for (int64_t k = row; k < row + view.inner; ++k) out[k] = exclusive ? identity : in[k];
      for (int64_t n = 1; n < view.length; ++n) {
        row += step;
        for (int64_t k = row; k < row + view.inner; ++k) {
          out[k] = combined<kHow>(out[k - step], in[exclusive ? k - step : k]);
        }
      }
    }
  });
}

Tasks cumulative_tasks(const LibraryCall& call, InputShapes /*shapes*/) {
  return {.row_axes = static_cast<int>(call.ints[0]), .element_ns = 2};  // A guess.
}

template void scatter<Combine::Replace>(const LibraryCall&, Inputs, Outputs);
template void scatter<Combine::Sum>(const LibraryCall&, Inputs, Outputs);
template void scatter<Combine::Product>(const LibraryCall&, Inputs, Outputs);
template void scatter<Combine::Min>(const LibraryCall&, Inputs, Outputs);
template void scatter<Combine::Max>(const LibraryCall&, Inputs, Outputs);
template void cumulative<Combine::Sum>(const LibraryCall&, Inputs, Outputs);
template void cumulative<Combine::Product>(const LibraryCall&, Inputs, Outputs);
template void cumulative<Combine::LogSum>(const LibraryCall&, Inputs, Outputs);

}  // namespace tw::library
