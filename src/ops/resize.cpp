#include "ops/resize.h"

#include <bit>
#include <cmath>

#include "expr/index.h"
#include "ops/arguments.h"
#include "ops/precision.h"

namespace tw::ops {
namespace {

/// Filters of up to this many taps are written out, so that they fuse like element-wise work. A
/// guess.
constexpr int64_t kMaxUnrolledTaps = 4;
constexpr double kTensorFlowCubicSteps = 1024;

/// Resamples one axis. Coordinates are float32, as in the frameworks, which decides their ties.
/// Cells and weights are small tables, so they fold when the sizes are known.
class AxisResampler {
 public:
  AxisResampler(Value x, const ResizeAxis& axis, const ResizeOptions& options)
      : builder_(&x.builder()), x_(x), axis_(axis), options_(options), source_(x.dim(axis.axis)) {}

  [[nodiscard]] Value run() const {
    const std::optional<int64_t> factor = whole_factor();
    if (!factor) {
      builder_->require(le(0, axis_.size) & (lt(0, source_) | eq(axis_.size, 0)),
                        cat("cannot resize an axis of ", source_, " to ", axis_.size));
    }
    const bool shifts = options_.coordinates == Coordinates::HalfPixelUnshifted;
    if (factor == 1 && !shifts) return x_;
    if (options_.interpolation != Interpolation::Nearest) return interpolate();
    if (factor && repeats_cells(*factor)) {
      return map([&](const Indices& i) { return read(i, i[axis_.axis] / *factor); });
    }
    const Value cells = builder_->compute(
        {axis_.size}, [&](const Indices& i) { return cell_number(nearest(coordinate(i[0]))); });
    return map([&](const Indices& i) { return read_clamped(i, cells(i[axis_.axis])); });
  }

  /// Whether cell `i` of the result lies outside the source.
  [[nodiscard]] Expr outside(Expr i) const {
    return lt(coordinate(i), 0.0) | gt(coordinate(i), real(source_ - 1));
  }

 private:
  static Expr real(Expr size) { return tw::cast(DType::F32, size); }

  [[nodiscard]] Expr cell_number(Expr whole) const {
    return tw::cast(DType::I32, clamp(whole, 0.0, real(source_ - 1)));
  }

  /// The scale, if it is a whole number that applies to the entire axis.
  [[nodiscard]] std::optional<int64_t> whole_factor() const {
    if (options_.coordinates == Coordinates::Crop || source_ == 0) return std::nullopt;
    const std::optional<Expr> ratio = exact_quotient(axis_.size, source_);
    const std::optional<int64_t> factor = ratio ? ratio->as_int() : std::nullopt;
    if (!factor || *factor < 1) return std::nullopt;
    return !axis_.scale || *axis_.scale == static_cast<double>(*factor) ? factor : std::nullopt;
  }

  /// Whether the nearest cell of `i` is just `i / factor`.
  [[nodiscard]] bool repeats_cells(int64_t factor) const {
    const bool exact_inverse = std::has_single_bit(static_cast<uint64_t>(factor));
    if (options_.tensorflow_rounding && !exact_inverse) return false;
    switch (options_.coordinates) {
      case Coordinates::Asymmetric:
      case Coordinates::HalfPixelUnshifted: return options_.rounding == Rounding::Floor;
      case Coordinates::AlignCorners:
      case Coordinates::Crop: return false;
      default:
        return options_.rounding == Rounding::HalfDown || options_.rounding == Rounding::HalfUp;
    }
  }

  [[nodiscard]] Expr scale() const {
    return axis_.scale ? constant(DType::F32, *axis_.scale) : real(axis_.size) / real(source_);
  }

  [[nodiscard]] Expr unscale(Expr position) const {
    if (options_.tensorflow_rounding) return position * (real(source_) / real(axis_.size));
    return position / scale();
  }

  /// Where cell `i` of the result lies in the source.
  [[nodiscard]] Expr coordinate(Expr i) const {
    const Expr position = real(i);
    const Expr last = real(source_ - 1);
    const Expr steps = real(max(axis_.size - 1, 1));
    const Expr single = eq(axis_.size, 1);
    const Expr half_pixel = unscale(position + 0.5) - 0.5;
    switch (options_.coordinates) {
      case Coordinates::Asymmetric: return unscale(position);
      case Coordinates::AlignCorners:
        return options_.tensorflow_rounding ? position * (last / steps) : position * last / steps;
      case Coordinates::HalfPixel: return half_pixel;
      case Coordinates::HalfPixelSymmetric: {
        const Expr covered = real(axis_.size) / (scale() * real(source_));
        return real(source_) * 0.5 * (1.0 - covered) + half_pixel;
      }
      case Coordinates::PytorchHalfPixel:
        return select(single, constant(DType::F32, 0), half_pixel);
      case Coordinates::HalfPixelUnshifted: return unscale(position + 0.5);
      case Coordinates::Crop: {
        const Expr start = constant(DType::F32, axis_.start);
        const Expr end = constant(DType::F32, axis_.end);
        return select(single, (start + end) * 0.5 * last,
                      start * last + position * (end - start) * last / steps);
      }
    }
    TW_UNREACHABLE("coordinate mode");
  }

  [[nodiscard]] Expr nearest(Expr position) const {
    const Expr below = tw::floor(position);
    switch (options_.rounding) {
      case Rounding::Floor: return below;
      case Rounding::Ceil: return tw::unary(Op::Ceil, position);
      case Rounding::HalfDown: return select(le(position - below, 0.5), below, below + 1.0);
      case Rounding::HalfUp: return select(lt(position - below, 0.5), below, below + 1.0);
    }
    TW_UNREACHABLE("rounding mode");
  }

  /// The weight of a cell at `distance` from the point sampled.
  [[nodiscard]] Expr filter(Expr distance) const {
    const Expr d = tw::abs(distance);
    if (options_.interpolation == Interpolation::Linear) return max(1.0 - d, 0.0);
    const double a = options_.cubic_coefficient;
    const Expr near = (d * (a + 2) - (a + 3)) * d * d + 1.0;
    const Expr far = ((d * a - 5 * a) * d + 8 * a) * d - 4 * a;
    return select(le(d, 1.0), near, select(lt(d, 2.0), far, constant(DType::F32, 0)));
  }

  /// By how much antialiasing scales distances: at most 1.
  [[nodiscard]] double shrinkage() const {
    if (!options_.antialias) return 1;
    if (axis_.scale) return std::min(*axis_.scale, 1.0);
    const int64_t size = builder_->static_size(axis_.size, "the size of an antialiased image");
    const int64_t source = builder_->static_size(source_, "the size of an antialiased image");
    return size == 0 || size > source ? 1 : static_cast<double>(size) / static_cast<double>(source);
  }

  /// [size, 2 * reach]: the weights of the cells around each point.
  [[nodiscard]] Value tap_weights(int64_t reach, double shrink) const {
    const Shape shape = {axis_.size, 2 * reach};
    const Value weights = builder_->compute(shape, [&](const Indices& i) {
      const Expr position = coordinate(i[0]);
      const Expr offset = real(i[1] + 1 - reach);
      Expr fraction = position - tw::floor(position);
      if (options_.tensorflow_rounding && options_.interpolation == Interpolation::Cubic) {
        fraction = tw::unary(Op::Round, fraction * kTensorFlowCubicSteps) / kTensorFlowCubicSteps;
      }
      const Expr weight = filter((offset - fraction) * shrink);
      if (!options_.exclude_outside) return weight;
      const Expr cell = tw::floor(position) + offset;
      return select(le(0.0, cell) & lt(cell, real(source_)), weight, constant(DType::F32, 0));
    });
    if (!options_.exclude_outside && shrink == 1) return weights;
    const Value totals =
        builder_->reduce(Reducer::Sum, {shape[0]}, {shape[1]},
                         [&](const Indices& i, const Indices& k) { return weights(i[0], k[0]); });
    return builder_->compute(shape, [&](const Indices& i) { return weights(i) / totals(i[0]); });
  }

  [[nodiscard]] Value interpolate() const {
    const double shrink = shrinkage();
    const double radius = options_.interpolation == Interpolation::Linear ? 1 : 2;
    builder_->require(boolean(radius / shrink < INT32_MAX), "the scale is too small");
    const auto reach = static_cast<int64_t>(std::ceil(radius / shrink));
    const Value weights = cast(x_.dtype(), tap_weights(reach, shrink));
    const Value cells = builder_->compute(weights.shape(), [&](const Indices& i) {
      return cell_number(tw::floor(coordinate(i[0])) + real(i[1] + 1 - reach));
    });
    const auto term = [&](const Indices& i, const Indices& tap) {
      return read_clamped(i, cells(i[axis_.axis], tap[0])) * weights(i[axis_.axis], tap[0]);
    };
    if (2 * reach > kMaxUnrolledTaps) {
      return builder_->reduce(Reducer::Sum, result_shape(), {2 * reach}, term);
    }
    return map([&](const Indices& i) {
      Expr total = term(i, {0});
      for (int64_t tap = 1; tap < 2 * reach; ++tap) total = total + term(i, {tap});
      return total;
    });
  }

  [[nodiscard]] Shape result_shape() const { return replaced(x_.shape(), axis_.axis, axis_.size); }

  [[nodiscard]] Value map(FunctionRef<Expr(const Indices&)> element) const {
    return builder_->compute(result_shape(), element);
  }

  [[nodiscard]] Expr read(const Indices& at, Expr cell) const {
    return x_(replaced(at, axis_.axis, cell));
  }

  /// Clamps again, to tell the compiler the range of a cell that comes from a table.
  [[nodiscard]] Expr read_clamped(const Indices& at, Expr cell) const {
    return read(at, clamp(tw::cast(DType::Index, cell), 0, source_ - 1));
  }

  Builder* builder_;
  Value x_;
  ResizeAxis axis_;
  ResizeOptions options_;
  Expr source_;
};

}  // namespace

Value resize(Value x, const std::vector<ResizeAxis>& axes, const ResizeOptions& options) {
  const DType dtype = x.dtype();
  const bool blends = options.interpolation != Interpolation::Nearest;
  const bool rounds = blends && is_integer(dtype);
  if ((blends || options.coordinates == Coordinates::Crop) && !is_integer(dtype)) check_floating(x);
  Value result = x;
  if (blends) result = rounds ? cast(DType::F32, x) : in_working_type(x);
  for (const ResizeAxis& axis : axes) result = AxisResampler(result, axis, options).run();

  if (result.dtype() == dtype && options.coordinates != Coordinates::Crop) return result;
  return x.builder().compute(result.shape(), [&](const Indices& i) {
    Expr element = result(i);
    if (rounds) {
      element =
          clamp(tw::unary(Op::Round, element), tw::cast(DType::F32, Expr(dtype, lowest(dtype))),
                tw::cast(DType::F32, Expr(dtype, highest(dtype))));
    }
    element = tw::cast(dtype, element);
    if (options.coordinates != Coordinates::Crop) return element;
    Expr outside = boolean(false);
    for (const ResizeAxis& axis : axes) {
      outside = outside | AxisResampler(x, axis, options).outside(i[axis.axis]);
    }
    return select(outside, constant(dtype, options.extrapolation), element);
  });
}

}  // namespace tw::ops
