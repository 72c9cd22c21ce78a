#include "ops/resample.h"

#include <limits>
#include <numbers>

#include "ops/elementwise.h"
#include "ops/reduction.h"

namespace tw::ops {
namespace {

Expr as_f32(Expr size) { return cast(DType::F32, size); }

double radius_of(Filter filter) {
  switch (filter) {
    case Filter::Gaussian: return 1.5;
    case Filter::KeysCubic:
    case Filter::MitchellCubic: return 2;
    case Filter::Lanczos3: return 3;
    case Filter::Lanczos5: return 5;
    default: return 1;
  }
}

/// The weight at a distance `d` within the filter's radius.
Expr weight_at(Filter filter, Expr d) {
  switch (filter) {
    case Filter::Box: return (sign(0.5 - d) + 1) * 0.5;
    case Filter::Triangle: return 1 - d;
    case Filter::Gaussian: return exp(d * d * -2);
    case Filter::KeysCubic:
      return select(lt(d, 1), (d * 1.5 - 2.5) * d * d + 1, ((d * -0.5 + 2.5) * d - 4) * d + 2);
    case Filter::MitchellCubic:
      return select(lt(d, 1), (d * (7.0 / 6) - 2) * d * d + 8.0 / 9,
                    ((d * (-7.0 / 18) + 2) * d - 10.0 / 3) * d + 16.0 / 9);
    default: {
      const double radius = radius_of(filter);
      const Expr angle = d * std::numbers::pi;
      const Expr waves = unary(Op::Sin, angle) * unary(Op::Sin, angle / radius);
      return select(le(d, 1e-3), 1, waves * radius / (angle * angle));
    }
  }
}

/// Sums `weights[i, k] * x[first(i) + k]`, where cells past the end repeat the last.
Value weighted_spans(Value x, int axis, Value weights, FunctionRef<Expr(Expr)> first) {
  Builder& builder = x.builder();
  builder.require(gt(x.dim(axis), 0), "the image is empty");
  const Value starts = builder.compute(
      {weights.dim(0)}, [&](const Indices& i) { return cast(DType::I32, first(i[0])); });
  return builder.reduce(Reducer::Sum, replaced(x.shape(), axis, weights.dim(0)), {weights.dim(1)},
                        [&](const Indices& i, const Indices& k) {
                          const Expr cell = cast(DType::Index, starts(i[axis])) + k[0];
                          return x(replaced(i, axis, clamp(cell, 0, x.dim(axis) - 1))) *
                                 weights(i[axis], k[0]);
                        });
}

}  // namespace

Value scale_and_translate(Value x, int axis, Expr size, Expr scale, Expr translation, Filter filter,
                          bool antialias) {
  Builder& builder = x.builder();
  const Expr source = as_f32(x.dim(axis));
  const Expr step = 1 / scale;
  const Expr stretch = antialias ? max(step, 1) : constant(DType::F32, 1);
  const Expr reach = stretch * radius_of(filter);
  const Expr span = builder.sizes(builder.compute({}, [&](const Indices&) {
    return cast(DType::I64, min(unary(Op::Ceil, reach) * 2 + 1, source));
  }))[0];
  const auto centre = [&](Expr i) { return (as_f32(i) + 0.5) * step - step * translation; };
  const auto first = [&](Expr i) {
    return clamp(unary(Op::Ceil, centre(i) - reach - 0.5), 0, source - 1);
  };

  const Value raw = builder.compute({size, span}, [&](const Indices& i) {
    const Expr cell = first(i[0]) + as_f32(i[1]);
    const Expr distance = abs((cell + 0.5 - centre(i[0])) / stretch);
    const Expr counts = ge(centre(i[0]), 0) & le(centre(i[0]), source) & lt(cell, source) &
                        lt(distance, radius_of(filter));
    return select(counts, weight_at(filter, distance), 0);
  });
  const Value weights = map(raw, reduce(Reducer::Sum, raw, {1}, true), [](Expr weight, Expr sum) {
    return select(gt(abs(sum), std::numeric_limits<float>::min()), weight / sum, 0);
  });
  return weighted_spans(x, axis, weights, first);
}

Value resize_by_area(Value x, int axis, Expr size, bool align_corners) {
  const Expr trim = align_corners ? select(gt(size, 1), 1, 0) : Expr(0);
  const Expr width = as_f32(x.dim(axis) - trim) / as_f32(size - trim);
  const auto first = [&](Expr i) { return floor(as_f32(i) * width); };
  const Expr span = x.dim(axis) / max(size - trim, 1) + 2;
  const Value weights = x.builder().compute({size, span}, [&](const Indices& i) {
    const Expr cell = first(i[0]) + as_f32(i[1]);
    const Expr covered = min(cell + 1, as_f32(i[0] + 1) * width) - max(cell, as_f32(i[0]) * width);
    return max(covered, 0) / width;
  });
  return weighted_spans(x, axis, weights, first);
}

}  // namespace tw::ops
