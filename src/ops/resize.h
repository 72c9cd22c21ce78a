#pragma once

#include <optional>
#include <vector>

#include "graph/builder.h"

namespace tw::ops {

enum class Interpolation : uint8_t { Nearest, Linear, Cubic };

/// Where cell `i` of the result lies in the source, for a `scale` of result size over source size.
enum class Coordinates : uint8_t {
  Asymmetric,          ///< i / scale. TensorFlow without either flag.
  AlignCorners,        ///< The first cells coincide, and so do the last.
  HalfPixel,           ///< (i + 0.5) / scale - 0.5.
  HalfPixelSymmetric,  ///< Also centred, where the result's size was rounded down.
  PytorchHalfPixel,    ///< But 0 for a result of one cell.
  HalfPixelUnshifted,  ///< (i + 0.5) / scale. TensorFlow's nearest with half_pixel_centers.
  Crop,                ///< Corners aligned with `ResizeAxis::start` and `end`.
};

/// Which cell is nearest. TensorFlow uses Floor, or HalfUp when it aligns corners.
enum class Rounding : uint8_t { Floor, Ceil, HalfDown, HalfUp };

struct ResizeAxis {
  int axis = 0;
  Expr size;
  std::optional<double> scale;  ///< Absent: the ratio of the sizes.
  double start = 0;             ///< For Crop, as fractions of the source.
  double end = 1;
};

struct ResizeOptions {
  Interpolation interpolation = Interpolation::Nearest;
  Coordinates coordinates = Coordinates::Asymmetric;
  Rounding rounding = Rounding::Floor;
  /// TensorFlow's is -0.75, or -0.5 and `exclude_outside` with half_pixel_centers.
  double cubic_coefficient = -0.75;
  /// Taps outside the source get no weight, instead of reading its edge.
  bool exclude_outside = false;
  /// Widens the filter when shrinking.
  bool antialias = false;
  double extrapolation = 0;  ///< What Crop gives outside the source.
  /// Rounds as TensorFlow does: coordinates are multiplied by the float32 inverse of the scale, and
  /// cubic weights are those of the nearest 1024th of a cell.
  bool tensorflow_rounding = false;
};

/// Resamples `x` along each of `axes`. The result has the type of `x`; integers are interpolated in
/// float32 and rounded.
[[nodiscard]] Value resize(Value x, const std::vector<ResizeAxis>& axes,
                           const ResizeOptions& options);

}  // namespace tw::ops
