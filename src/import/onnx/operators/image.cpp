#include <algorithm>
#include <cmath>

#include "import/onnx/operators/common.h"
#include "ops/detection.h"
#include "ops/resize.h"
#include "ops/sampling.h"

namespace tw::onnx {
namespace {

using ops::Interpolation;

Interpolation interpolation_of(Call& call, std::string_view fallback) {
  const std::string_view mode = call.text("mode", fallback);
  if (mode == "nearest") return Interpolation::Nearest;
  if (mode == "linear" || mode == "bilinear") return Interpolation::Linear;
  if (mode == "cubic" || mode == "bicubic") return Interpolation::Cubic;
  call.unsupported(cat("mode=", quote(mode)));
}

ops::ResizeAxis scaled_axis(Call& call, Value x, int axis, double scale) {
  constexpr double kLargestScale = 1 << 20;
  constexpr int64_t kDenominator = 16;
  if (!(scale > 0 && scale <= kLargestScale))
    call.reject(cat("the scale ", scale, " is not valid"));
  // Such a fraction multiplies exactly, so the size can stay symbolic.
  const double numerator = scale * kDenominator;
  if (numerator == std::floor(numerator)) {
    return {axis, x.dim(axis) * static_cast<int64_t>(numerator) / kDenominator, scale};
  }
  Builder& builder = call.builder();
  try {
    const auto size = static_cast<float>(builder.static_size(x.dim(axis), "the resized axis"));
    return {axis, static_cast<int64_t>(size * static_cast<float>(scale)), scale};
  } catch (const NeedsSpecialization& need) {
    if (need.inputs().empty()) throw;
    // The size comes from data, as a voice's length does. Fixing it would compile every request.
    const Expr size = cast(DType::I64, cast(DType::F32, x.dim(axis)) * scale);
    return {axis, builder.name_size(size), scale};
  }
}

std::vector<ops::ResizeAxis> scaled_axes(Call& call, Value x, const ops::Axes& axes,
                                         const std::vector<double>& scales) {
  if (scales.size() != axes.size())
    call.reject(cat("the scales ", scales, " do not fit ", x.shape()));
  std::vector<ops::ResizeAxis> result;
  for (size_t k = 0; k < axes.size(); ++k)
    result.push_back(scaled_axis(call, x, ops::axis_of(x, axes[k]), scales[k]));
  return result;
}

std::vector<ops::ResizeAxis> sized_axes(Call& call, Value x, const ops::Axes& axes) {
  enum class Fit : uint8_t { Stretch, Inside, Around };
  const auto fit = call.choice<Fit>(
      "keep_aspect_ratio_policy",
      {{"stretch", Fit::Stretch}, {"not_larger", Fit::Inside}, {"not_smaller", Fit::Around}});
  Builder& builder = call.builder();
  const Shape sizes = call.sizes(3);
  if (sizes.size() != axes.size()) call.reject(cat("the sizes ", sizes, " do not fit ", x.shape()));
  std::vector<ops::ResizeAxis> result;
  for (size_t k = 0; k < axes.size(); ++k) result.push_back({ops::axis_of(x, axes[k]), sizes[k]});
  if (fit == Fit::Stretch || result.empty()) return result;

  const auto real = [&](Expr size) {
    return static_cast<double>(builder.static_size(size, "a size that keeps the aspect ratio"));
  };
  std::vector<double> ratios;
  for (const ops::ResizeAxis& axis : result)
    ratios.push_back(real(axis.size) / std::max(real(x.dim(axis.axis)), 1.0));
  const double scale = fit == Fit::Inside ? std::ranges::min(ratios) : std::ranges::max(ratios);
  for (ops::ResizeAxis& axis : result)
    axis = {axis.axis, std::llround(scale * real(x.dim(axis.axis))), scale};
  return result;
}

ops::ResizeOptions resize_options(Call& call) {
  using ops::Coordinates;
  using ops::Rounding;
  return {
      .interpolation = interpolation_of(call, "nearest"),
      .coordinates =
          call.choice<Coordinates>("coordinate_transformation_mode",
                                   {{"half_pixel", Coordinates::HalfPixel},
                                    {"half_pixel_symmetric", Coordinates::HalfPixelSymmetric},
                                    {"pytorch_half_pixel", Coordinates::PytorchHalfPixel},
                                    {"tf_half_pixel_for_nn", Coordinates::HalfPixelUnshifted},
                                    {"align_corners", Coordinates::AlignCorners},
                                    {"asymmetric", Coordinates::Asymmetric},
                                    {"tf_crop_and_resize", Coordinates::Crop}}),
      .rounding = call.choice<Rounding>("nearest_mode", {{"round_prefer_floor", Rounding::HalfDown},
                                                         {"round_prefer_ceil", Rounding::HalfUp},
                                                         {"floor", Rounding::Floor},
                                                         {"ceil", Rounding::Ceil}}),
      .cubic_coefficient = call.real("cubic_coeff_a", -0.75),
      .exclude_outside = call.flag("exclude_outside"),
      .antialias = call.flag("antialias"),
      .extrapolation = call.real("extrapolation_value", 0),
  };
}

/// Upsample, and Resize before opset 11, where shrinking rounds coordinates up.
Value upsample(Call& call) {
  Value x = call.input(0);
  std::vector<double> scales =
      call.has("scales") ? call.reals("scales") : call.static_floats(1, "the scales");
  if (call.has("height_scale"))
    scales = {1, 1, call.real("height_scale"), call.real("width_scale")};
  const Interpolation interpolation = interpolation_of(call, "nearest");
  for (const ops::ResizeAxis& axis : scaled_axes(call, x, ops::all_axes(x.rank()), scales)) {
    x = ops::resize(x, {axis},
                    {.interpolation = interpolation,
                     .rounding = axis.scale < 1 ? ops::Rounding::Ceil : ops::Rounding::Floor});
  }
  return x;
}

Value resize(Call& call) {
  if (call.opset() < 11) return upsample(call);
  const Value x = call.input(0);
  const ops::ResizeOptions options = resize_options(call);
  const ops::Axes axes = call.has("axes") ? call.ints("axes") : ops::all_axes(x.rank());
  const std::vector<double> scales = call.static_floats(2, "the scales");
  const Value sizes = call.optional_input(3);
  if (scales.empty() == (!sizes.defined() || sizes.shape() == Shape{0}))
    call.reject("it takes either scales or sizes");
  std::vector<ops::ResizeAxis> resized =
      scales.empty() ? sized_axes(call, x, axes) : scaled_axes(call, x, axes, scales);
  // The policy concerns sizes alone, and the region concerns cropping alone.
  call.ignore({"keep_aspect_ratio_policy"});
  (void)call.optional_input(1);

  if (options.coordinates == ops::Coordinates::Crop) {
    const std::vector<double> region = call.static_floats(1, "the region");
    if (region.size() != 2 * axes.size())
      call.reject(cat("the region ", region, " does not fit ", x.shape()));
    for (size_t k = 0; k < axes.size(); ++k) {
      resized[k].start = region[k];
      resized[k].end = region[k + axes.size()];
    }
  }
  return ops::resize(x, resized, options);
}

Value grid_sample(Call& call) {
  using ops::Outside;
  const auto outside = call.choice<Outside>("padding_mode", {{"zeros", Outside::Zeros},
                                                             {"border", Outside::Border},
                                                             {"reflection", Outside::Reflection}});
  return ops::grid_sample(call.input(0), call.floats(1), interpolation_of(call, "linear"), outside,
                          call.flag("align_corners"));
}

Value affine_grid(Call& call) {
  const Shape shape = call.sizes(1);
  if (shape.size() < 3) call.reject(cat("the size ", shape, " is not that of an image"));
  return ops::affine_grid(call.input(0), ops::sublist(shape, 2), call.flag("align_corners"));
}

Value roi_align(Call& call) {
  const bool half_pixel =
      call.opset() >= 16 && call.choice<bool>("coordinate_transformation_mode",
                                              {{"half_pixel", true}, {"output_half_pixel", false}});
  return ops::roi_align(call.input(0), call.floats(1), call.integers(2),
                        {.height = call.integer("output_height", 1),
                         .width = call.integer("output_width", 1),
                         .scale = call.real("spatial_scale", 1),
                         .samples = call.integer("sampling_ratio", 0),
                         .half_pixel = half_pixel,
                         .maximum = call.choice<bool>("mode", {{"avg", false}, {"max", true}})});
}

Value non_max_suppression(Call& call) {
  Value boxes = call.floats(0);
  ops::expect_rank(boxes, 3, "the boxes");
  if (call.flag("center_point_box")) {
    ops::same_shape(call.builder(), {boxes.dim(2)}, {4});
    const Value centred = boxes;
    boxes = call.builder().compute(centred.shape(), [&](const Indices& i) {
      const Expr reach = centred(i[0], i[1], i[2] % 2 + 2) * 0.5;
      return centred(i[0], i[1], i[2] % 2) + select(lt(i[2], 2), -reach, reach);
    });
  }
  const auto or_zero = [&](int position, DType dtype) {
    return call.has_input(position) ? call.input(position) : ops::scalar(call.builder(), dtype, 0);
  };
  const ops::SuppressionLimits limits{or_zero(2, DType::I64), or_zero(3, DType::F32),
                                      call.optional_input(4)};
  return ops::suppress_non_maxima(boxes, call.floats(1), limits).rows;
}

ops::BlockOrder block_order(Call& call) {
  return call.choice<ops::BlockOrder>(
      "mode", {{"DCR", ops::BlockOrder::BlockMajor}, {"CRD", ops::BlockOrder::ChannelMajor}});
}

Value depth_to_space(Call& call) {
  const Value image = ops::to_channels_last(call.input(0));
  return ops::to_channels_first(
      ops::depth_to_space(image, call.integer("blocksize"), block_order(call)));
}

Value space_to_depth(Call& call) {
  const int64_t block = call.integer("blocksize");
  const Value packed =
      ops::to_channels_first(ops::space_to_depth(ops::to_channels_last(call.input(0)), block));
  if (block_order(call) == ops::BlockOrder::BlockMajor) return packed;
  const int64_t cells = block * block;
  return call.builder().compute(packed.shape(), [&](const Indices& i) {
    return packed(ops::replaced(i, 1, i[1] % cells * call.input(0).dim(1) + i[1] / cells));
  });
}

}  // namespace

OperatorTable image_operators() {
  return {
      {"AffineGrid", affine_grid},
      {"DepthToSpace", depth_to_space},
      {"GridSample", grid_sample},
      {"NonMaxSuppression", non_max_suppression},
      {"Resize", resize},
      {"RoiAlign", roi_align},
      {"SpaceToDepth", space_to_depth},
      {"Upsample", upsample},
  };
}

}  // namespace tw::onnx
