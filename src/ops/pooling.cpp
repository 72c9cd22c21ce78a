#include "ops/pooling.h"

#include "expr/index.h"
#include "ops/precision.h"

namespace tw::ops {
namespace {

/// A window placed on an image.
struct Pool {
  Pool(Value image, const Dims& window_taps, const Window& window)
      : taps(to_shape(window_taps)),
        axes(place_window(image.builder(), spatial_sizes(image), taps, window)),
        shape(image.shape()) {
    if (!is_float(image.dtype()) && !is_integer(image.dtype())) {
      image.builder().reject(cat("cannot pool ", image.type()), "cast the image to a number type");
    }
    for (size_t a = 0; a < axes.size(); ++a) shape[a + 1] = axes[a].positions;
  }

  /// The element of the padded image that `tap` reads for the result's element `at`.
  [[nodiscard]] Indices cell(Indices at, const Indices& tap) const {
    for (size_t a = 0; a < axes.size(); ++a) at[a + 1] = axes[a].cell(at[a + 1], tap[a]);
    return at;
  }

  [[nodiscard]] Value padded(Value image, Reducer reducer) const {
    return pad_for_window(image, axes, identity_of(reducer, image.dtype()));
  }

  [[nodiscard]] Value reduce(Value image, Reducer reducer) const {
    const Value source = padded(image, reducer);
    return image.builder().reduce(reducer, shape, taps, [&](const Indices& i, const Indices& k) {
      return source(cell(i, k));
    });
  }

  Shape taps;
  std::vector<WindowAxis> axes;
  Shape shape;
};

/// How many taps of the window at `position` count towards an average.
Expr counted_taps(const WindowAxis& axis, Expr position, bool count_padding) {
  const Expr first_cell = count_padding ? Expr(0) : axis.before;
  const Expr end_cell = axis.before + axis.image + (count_padding ? axis.after : Expr(0));
  const Expr uncounted_after = axis.overhang + (count_padding ? Expr(0) : axis.after);
  if (first_cell == 0 && uncounted_after == 0) return axis.taps;
  const auto taps_before = [&](Expr cell) {
    return clamp(ceil_div(cell - position * axis.stride, axis.dilation), 0, axis.taps);
  };
  return taps_before(end_cell) - taps_before(first_cell);
}

}  // namespace

Value max_pool(Value image, const Dims& taps, const Window& window) {
  return Pool(image, taps, window).reduce(image, Reducer::Max);
}

Value max_pool_positions(Value image, const Dims& taps, const Window& window,
                         const Shape& weights) {
  const Pool pool(image, taps, window);
  const Value largest = pool.reduce(image, Reducer::Max);
  const Value padded = pool.padded(image, Reducer::Max);
  const Value first_tap = image.builder().reduce(
      Reducer::Min, pool.shape, pool.taps, [&](const Indices& i, const Indices& k) {
        const Indices cell = pool.cell(i, k);
        const Expr element = padded(cell);
        Expr wins = eq(element, largest(i)) | ne(element, element);
        for (size_t a = 0; a < pool.axes.size(); ++a) {
          const Expr unpadded = cell[a + 1] - pool.axes[a].before;
          wins = wins & le(0, unpadded) & lt(unpadded, pool.axes[a].image);
        }
        return select(wins, tw::cast(DType::I64, linearize(k, pool.taps)),
                      tw::cast(DType::I64, product(pool.taps) - 1));
      });
  return image.builder().compute(pool.shape, [&](const Indices& i) {
    const Indices cell = pool.cell(i, delinearize(tw::cast(DType::Index, first_tap(i)), pool.taps));
    Expr position = 0;
    for (size_t a = 0; a < pool.axes.size(); ++a) {
      position = position + (cell[a + 1] - pool.axes[a].before) * weights[a];
    }
    return tw::cast(DType::I64, position);
  });
}

Value sum_pool(Value image, const Dims& taps, const Window& window) {
  const Value sums = Pool(image, taps, window).reduce(in_working_type(image), Reducer::Sum);
  return cast(image.dtype(), sums);
}

Value average_pool(Value image, const Dims& taps, const Window& window, bool count_padding) {
  Builder& builder = image.builder();
  const Pool pool(image, taps, window);
  const Value sums = pool.reduce(in_working_type(image), Reducer::Sum);
  const Value counts = builder.compute(spatial_sizes(sums), [&](const Indices& position) {
    Expr count = 1;
    for (size_t a = 0; a < position.size(); ++a) {
      count = count * counted_taps(pool.axes[a], position[a], count_padding);
    }
    return tw::cast(sums.dtype(), count);
  });
  return builder.compute(pool.shape, [&](const Indices& i) {
    return tw::cast(image.dtype(), sums(i) / counts(Indices(i.begin() + 1, i.end() - 1)));
  });
}

}  // namespace tw::ops
