#include "ops/sampling.h"

#include <array>

#include "ops/arguments.h"
#include "ops/elementwise.h"
#include "ops/gather.h"
#include "ops/precision.h"
#include "ops/scalar_math.h"

namespace tw::ops {
namespace {

/// Interpolation reads 2 or 4 cells an axis, all written out in one expression.
constexpr int kMaxSampledAxes = 4;

/// A cell along one axis, as a whole floating-point number, and its share of a sample.
struct Tap {
  Expr cell;
  Expr weight;
};
using Taps = std::vector<Tap>;

Taps taps_around(Expr position, Interpolation interpolation) {
  if (interpolation == Interpolation::Nearest) {
    return {{unary(Op::Round, position), constant(position.dtype(), 1)}};
  }
  const Expr below = floor(position);
  const Expr fraction = position - below;
  if (interpolation == Interpolation::Linear)
    return {{below, 1.0 - fraction}, {below + 1.0, fraction}};
  constexpr double kA = -0.75;
  const auto near = [](Expr d) { return (d * (kA + 2) - (kA + 3)) * d * d + 1.0; };
  const auto far = [](Expr d) { return ((d * kA - 5 * kA) * d + 8 * kA) * d - 4 * kA; };
  return {{below - 1.0, far(fraction + 1.0)},
          {below, near(fraction)},
          {below + 1.0, near(1.0 - fraction)},
          {below + 2.0, far(2.0 - fraction)}};
}

/// Each cell that `axes` select, times its weights. Cells outside the image count as zero.
std::vector<Expr> weighted_cells(Value image, Expr batch, Expr channel,
                                 const std::vector<Taps>& axes) {
  struct Corner {
    Indices at;
    Expr weight;
    Expr inside;
  };
  const DType dtype = axes[0][0].weight.dtype();
  std::vector<Corner> corners = {{{batch, channel}, constant(dtype, 1), boolean(true)}};
  for (const Taps& taps : axes) {
    const Expr size = image.dim(static_cast<int>(corners[0].at.size()));
    image.builder().require(lt(0, size), "the sampled image is empty");
    std::vector<Corner> extended;
    for (const Corner& corner : corners) {
      for (const Tap& tap : taps) {
        const Expr last = cast(dtype, size - 1);
        const Expr cell = cast(DType::Index, cast(DType::I32, clamp(tap.cell, 0.0, last)));
        extended.push_back({joined(corner.at, {clamp(cell, 0, size - 1)}),
                            corner.weight * tap.weight,
                            corner.inside & le(0.0, tap.cell) & le(tap.cell, last)});
      }
    }
    corners = std::move(extended);
  }
  std::vector<Expr> terms;
  for (const auto& [at, weight, inside] : corners) {
    terms.push_back(select(inside, cast(dtype, image(at)) * weight, zero_of(dtype)));
  }
  return terms;
}

Expr fold_terms(Op op, const std::vector<Expr>& terms) {
  Expr total = terms[0];
  for (size_t k = 1; k < terms.size(); ++k) total = binary(op, total, terms[k]);
  return total;
}

/// Brings `position` into an axis of `size` cells, unless zeros lie outside it.
Expr brought_inside(Expr position, Expr size, Outside outside, bool align_corners) {
  if (outside == Outside::Zeros) return position;
  const Expr last = size - 1.0;
  if (outside == Outside::Reflection) {
    const double margin = align_corners ? 0 : 0.5;
    const Expr span = max(last + 2 * margin, 1.0);
    const Expr phase = abs(position + margin) % (span * 2.0);
    position = min(phase, span * 2.0 - phase) - margin;
  }
  return clamp(position, 0.0, last);
}

}  // namespace

Expr sample_linear(Value image, Expr batch, Expr channel, const Indices& point) {
  std::vector<Taps> axes;
  for (const Expr position : point) axes.push_back(taps_around(position, Interpolation::Linear));
  return fold_terms(Op::Add, weighted_cells(image, batch, channel, axes));
}

Value grid_sample(Value image, Value grid, Interpolation interpolation, Outside outside,
                  bool align_corners) {
  Builder& builder = image.builder();
  expect_min_rank(image, 3, "the image");
  expect_float(image, "the image");
  expect_rank(grid, image.rank(), "the grid");
  const int rank = image.rank() - 2;
  if (rank > kMaxSampledAxes) reject(builder, cat("cannot sample along ", rank, " axes"));
  same_shape(builder, {grid.dim(0), grid.dim(-1)}, {image.dim(0), rank});
  const Value points = cast(working_type(image.dtype()), grid);
  const Shape shape = joined({image.dim(0), image.dim(1)}, sublist(grid.shape(), 1, rank + 1));

  return builder.compute(shape, [&](const Indices& i) {
    std::vector<Taps> axes;
    for (int axis = 0; axis < rank; ++axis) {
      const Expr size = cast(points.dtype(), image.dim(axis + 2));
      const Expr unit = points(joined({i[0]}, sublist(i, 2), {rank - 1 - axis})) + 1.0;
      const Expr position = align_corners ? unit * 0.5 * (size - 1.0) : (unit * size - 1.0) * 0.5;
      if (interpolation != Interpolation::Cubic) {
        axes.push_back(
            taps_around(brought_inside(position, size, outside, align_corners), interpolation));
        continue;
      }
      axes.push_back(taps_around(position, interpolation));
      for (Tap& tap : axes.back())
        tap.cell = brought_inside(tap.cell, size, outside, align_corners);
    }
    return cast(image.dtype(), fold_terms(Op::Add, weighted_cells(image, i[0], i[1], axes)));
  });
}

Value affine_grid(Value matrices, const Shape& sizes, bool align_corners) {
  const int rank = static_cast<int>(sizes.size());
  expect_rank(matrices, 3, "the affine matrices");
  expect_float(matrices, "the affine matrices");
  same_shape(matrices.builder(), sublist(matrices.shape(), 1), {rank, rank + 1});
  const Value wide = in_working_type(matrices);
  const auto real = [&](Expr size) { return cast(wide.dtype(), size); };
  return wide.builder().compute(joined({wide.dim(0)}, sizes, {rank}), [&](const Indices& i) {
    Expr total = wide(i[0], i.back(), rank);
    for (int axis = 0; axis < rank; ++axis) {
      const Expr twice = align_corners ? real(i[axis + 1] * 2) / real(max(sizes[axis] - 1, 1))
                                       : real(i[axis + 1] * 2 + 1) / real(sizes[axis]);
      total = total + wide(i[0], i.back(), rank - 1 - axis) * (twice - 1.0);
    }
    return cast(matrices.dtype(), total);
  });
}

Value roi_align(Value images, Value boxes, Value image_numbers, const RoiAlignOptions& options) {
  Builder& builder = images.builder();
  expect_rank(images, 4, "the images");
  expect_float(images, "the images");
  expect_rank(image_numbers, 1, "the batch indices");
  same_shape(builder, boxes.shape(), {image_numbers.dim(0), 4});
  if (options.height < 1 || options.width < 1 || options.samples < 0) {
    reject(builder, "the output's sizes must be positive, and the sampling ratio not negative");
  }
  const DType wide = working_type(images.dtype());
  const auto real = [&](Expr size) { return cast(wide, size); };

  // Axis 0 is y and axis 1 is x.
  const std::array bins = {options.height, options.width};
  const auto edge = [&](Expr box, int column) {
    return cast(wide, boxes(box, column)) * options.scale - (options.half_pixel ? 0.5 : 0.0);
  };
  const auto bin_size = [&](Expr box, int axis) {
    const Expr extent = edge(box, 3 - axis) - edge(box, 1 - axis);
    return (options.half_pixel ? extent : max(extent, 1.0)) / real(bins[axis]);
  };
  const auto samples = [&](Expr box, int axis) {
    return options.samples > 0 ? real(options.samples)
                               : max(unary(Op::Ceil, bin_size(box, axis)), 0.0);
  };
  Shape most_samples = {options.samples, options.samples};
  for (int axis = 0; axis < 2 && options.samples == 0; ++axis) {
    const Value most = builder.reduce(
        Reducer::Max, {}, {boxes.dim(0)},
        [&](const Indices&, const Indices& k) { return cast(DType::I32, samples(k[0], axis)); });
    most_samples[axis] = builder.sizes(map(most, [](Expr count) { return max(count, 1); }))[0];
  }

  const auto term = [&](const Indices& i, const Indices& k) {
    std::vector<Taps> axes;
    Expr counts = boolean(true);
    for (int axis = 0; axis < 2; ++axis) {
      const Expr size = real(images.dim(axis + 2));
      // Samples that a smaller box lacks repeat its last one, which leaves a maximum unchanged.
      const Expr sample = min(real(k[axis]), samples(i[0], axis) - 1.0);
      const Expr position = edge(i[0], 1 - axis) + real(i[axis + 2]) * bin_size(i[0], axis) +
                            (sample + 0.5) * bin_size(i[0], axis) / samples(i[0], axis);
      counts = counts & le(-1.0, position) & le(position, size) &
               le(options.maximum ? real(0) : real(k[axis]), sample);
      axes.push_back(taps_around(clamp(position, 0.0, size - 1.0), Interpolation::Linear));
    }
    const Expr image = read_index(image_numbers, {i[0]}, images.dim(0), NegativeIndices::Refuse);
    const Expr value =
        fold_terms(options.maximum ? Op::Max : Op::Add, weighted_cells(images, image, i[1], axes));
    return select(counts, value, zero_of(wide));
  };
  const Value pooled =
      builder.reduce(options.maximum ? Reducer::Max : Reducer::Sum,
                     {boxes.dim(0), images.dim(1), bins[0], bins[1]}, most_samples, term);
  return builder.compute(pooled.shape(), [&](const Indices& i) {
    const Expr count = max(samples(i[0], 0) * samples(i[0], 1), 1.0);
    return cast(images.dtype(), options.maximum ? pooled(i) : pooled(i) / count);
  });
}

}  // namespace tw::ops
