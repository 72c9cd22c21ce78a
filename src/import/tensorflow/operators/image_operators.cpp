#include "expr/index.h"
#include "import/tensorflow/operators/families.h"
#include "ops/detection.h"
#include "ops/elementwise.h"
#include "ops/gather.h"
#include "ops/reduction.h"
#include "ops/resample.h"
#include "ops/resize.h"
#include "ops/search.h"
#include "ops/shape.h"
#include "ops/slicing.h"
#include "ops/window.h"

namespace tw::tf {
namespace {

template <ops::Interpolation kHow>
Value resize_row(OpContext& op) {
  const Value image = op.input(0);
  ops::expect_rank(image, 4, "the image");
  ops::expect_number(image, "the image");
  const Shape size = height_and_width(op, 1);
  const bool aligned = op.bool_attr("align_corners", false);
  const bool centred = op.bool_attr("half_pixel_centers", false);
  if (aligned && centred) {
    ops::reject(op.builder(), "align_corners and half_pixel_centers are both set");
  }

  constexpr bool kNearest = kHow == ops::Interpolation::Nearest;
  ops::ResizeOptions options = {.interpolation = kHow, .tensorflow_rounding = true};
  if (aligned) {
    options.coordinates = ops::Coordinates::AlignCorners;
    options.rounding = ops::Rounding::HalfUp;
  } else if (centred) {
    options.coordinates =
        kNearest ? ops::Coordinates::HalfPixelUnshifted : ops::Coordinates::HalfPixel;
    options.cubic_coefficient = -0.5;
    options.exclude_outside = kHow == ops::Interpolation::Cubic;
  }
  return ops::resize(kNearest ? image : ops::cast(DType::F32, image),
                     {{.axis = 1, .size = size[0]}, {.axis = 2, .size = size[1]}}, options);
}

Value resize_area(OpContext& op) {
  ops::expect_rank(op.input(0), 4, "the image");
  const Shape size = height_and_width(op, 1);
  const bool aligned = op.bool_attr("align_corners", false);
  const Value rows = ops::resize_by_area(ops::cast(DType::F32, op.input(0)), 1, size[0], aligned);
  return ops::resize_by_area(rows, 2, size[1], aligned);
}

ops::Filter read_filter(OpContext& op) {
  static constexpr auto kFilters = std::to_array<std::pair<std::string_view, ops::Filter>>({
      {"box", ops::Filter::Box},
      {"gaussian", ops::Filter::Gaussian},
      {"keyscubic", ops::Filter::KeysCubic},
      {"lanczos1", ops::Filter::Lanczos1},
      {"lanczos3", ops::Filter::Lanczos3},
      {"lanczos5", ops::Filter::Lanczos5},
      {"mitchellcubic", ops::Filter::MitchellCubic},
      {"triangle", ops::Filter::Triangle},
  });
  const std::string asked = op.string_attr("kernel_type", "lanczos3");
  for (const auto& [name, filter] : kFilters) {
    if (name == asked) return filter;
  }
  op.unsupported(cat("kernel_type ", quote(asked)));
}

Value convert_scale_and_translate(OpContext& op) {
  ops::expect_rank(op.input(0), 4, "the image");
  const Shape size = height_and_width(op, 1);
  const Value scale = ops::cast(DType::F32, ops::reshape(op.input(2), {2}));
  const Value translation = ops::cast(DType::F32, ops::reshape(op.input(3), {2}));
  Value image = ops::cast(DType::F32, op.input(0));
  for (int k = 0; k < 2; ++k) {
    image = ops::scale_and_translate(image, k + 1, size[k], scale(k), translation(k),
                                     read_filter(op), op.bool_attr("antialias", true));
  }
  return image;
}

Value convert_crop_and_resize(OpContext& op) {
  const Shape size = height_and_width(op, 3);
  const bool bilinear = op.choice_attr("method", {"bilinear", "nearest"}) == "bilinear";
  return ops::crop_and_resize(op.input(0), op.input(1), op.input(2), size[0], size[1], bilinear,
                              op.float_attr("extrapolation_value", 0));
}

void non_max_suppression(OpContext& op) {
  Builder& builder = op.builder();
  ops::SuppressionLimits limits = {.most = op.input(2)};
  limits.overlap = op.input_count() > 3
                       ? op.input(3)
                       : ops::scalar(builder, DType::F32, op.float_attr("iou_threshold", 0.5));
  if (op.input_count() > 4) limits.score = op.input(4);
  if (op.input_count() > 5) limits.sigma = op.input(5);
  const ops::KeptBoxes kept = ops::suppress_non_maxima(ops::unsqueeze(op.input(0), {0}),
                                                       ops::unsqueeze(op.input(1), {0, 1}), limits);
  const Expr count = kept.scores.dim(0);
  const bool padded = op.bool_attr("pad_to_max_output_size", false);
  const auto finished = [&](Value list) {
    if (!padded) return list;
    return builder.compute({size_input(op, 2)}, [&](const Indices& i) {
      return guard(lt(i[0], count), list(i), ops::zero_of(list.dtype()));
    });
  };
  std::vector<Value> outputs = {finished(ops::cast(DType::I32, ops::take(kept.rows, 1, 2)))};
  if (op.op().ends_with("V5")) outputs.push_back(finished(kept.scores));
  if (op.op().ends_with("V4") || op.op().ends_with("V5"))
    outputs.push_back(ops::from_size(builder, DType::I32, count));
  op.set_outputs(outputs);
}

/// Suppresses within each class, then takes each image's best boxes of any class.
void combined_non_max_suppression(OpContext& op) {
  Builder& builder = op.builder();
  ops::expect_rank(op.input(0), 4, "the boxes");
  ops::expect_rank(op.input(1), 3, "the scores");
  ops::expect_dtype(op.input(1), DType::F32, "the scores");
  const Value scores = ops::move_axis(op.input(1), 2, 1);
  const Expr images = scores.dim(0);
  const Expr classes = scores.dim(1);
  const Expr count = scores.dim(2);
  const Value boxes =
      ops::broadcast_to(ops::move_axis(op.input(0), 2, 1), {images, classes, count, 4});
  const ops::KeptBoxes kept = ops::suppress_non_maxima(
      ops::reshape(boxes, {images * classes, count, 4}),
      ops::reshape(scores, {images * classes, 1, count}), {op.input(2), op.input(4), op.input(5)});

  const Expr dropped = identity_of(Reducer::Max, DType::F32);
  const Value survivors =
      ops::scatter_nd(ops::fill(builder, {images * classes, 1, count}, dropped), kept.rows,
                      kept.scores, Reducer::None, ops::NegativeIndices::Refuse);
  Expr slots = size_input(op, 3);
  if (op.bool_attr("pad_per_class", false)) slots = min(slots, size_input(op, 2) * classes);
  const Expr taken = min(slots, classes * count);
  const ops::Ranked best =
      ops::top_k(ops::reshape(survivors, {images, classes * count}), taken, 1, true);
  const Value valid = ops::map(best.values, [&](Expr score) { return gt(score, dropped); });

  const bool clips = op.bool_attr("clip_boxes", true);
  const Value corners = ops::map(ops::gather(ops::reshape(boxes, {images, classes * count, 4}),
                                             best.positions, 1, ops::NegativeIndices::Refuse, 1),
                                 [&](Expr x) { return clips ? clamp(x, 0, 1) : x; });
  const Value labels = ops::map(best.positions, [&](Expr position) {
    return cast(DType::F32, position / cast(DType::I64, count));
  });
  const auto in_slots = [&](Value list) {
    return builder.compute(ops::replaced(list.shape(), 1, slots), [&](const Indices& i) {
      return guard(lt(i[1], taken), select(valid(i[0], i[1]), list(i), 0), 0);
    });
  };
  op.set_outputs({in_slots(corners), in_slots(best.values), in_slots(labels),
                  ops::reduce(Reducer::Sum, ops::cast(DType::I32, valid), {1}, false)});
}

/// The two spatial entries of an attribute that has one for each axis of an image.
Dims spatial_pair(OpContext& op, std::string_view name) {
  const Dims list = op.ints_attr(name);
  if (list.size() != 4 || list[0] != 1 || list[3] != 1) op.unsupported(cat(name, " ", list));
  return {list[1], list[2]};
}

/// The im2col of the first input: [batch, rows, columns, taps, taps, channels].
Value windows_of(OpContext& op, const Shape& taps, Expr padding) {
  const Value image = op.input(0);
  ops::expect_rank(image, 4, "the image");
  const bool same = op.choice_attr("padding", {"VALID", "SAME"}) == "SAME";
  const ops::Window window = {.strides = spatial_pair(op, "strides"),
                              .dilations = spatial_pair(op, "rates"),
                              .padding = same ? ops::Padding::SameUpper : ops::Padding::Explicit};
  const auto axes = ops::place_window(op.builder(), ops::spatial_sizes(image), taps, window);
  const Value padded = ops::pad_for_window(image, axes, padding);
  const Shape shape = {image.dim(0), axes[0].positions, axes[1].positions,
                       taps[0],      taps[1],           image.dim(3)};
  return op.builder().compute(shape, [&](const Indices& i) {
    return padded(i[0], axes[0].cell(i[1], i[3]), axes[1].cell(i[2], i[4]), i[5]);
  });
}

Value extract_image_patches(OpContext& op) {
  const Shape taps = to_shape(spatial_pair(op, "ksizes"));
  const Value windows = windows_of(op, taps, ops::zero_element(op.builder(), op.input(0).dtype()));
  return ops::reshape(windows, {windows.dim(0), windows.dim(1), windows.dim(2),
                                taps[0] * taps[1] * windows.dim(5)});
}

Value dilation(OpContext& op) {
  const Value filter = op.input(1);
  ops::expect_rank(filter, 3, "the filter");
  ops::expect_float(op.input(0), "the image");
  const Expr never = identity_of(Reducer::Max, op.input(0).dtype());
  const Value windows = windows_of(op, {filter.dim(0), filter.dim(1)}, never);
  return ops::reduce(Reducer::Max, ops::add(windows, filter), {3, 4}, false);
}

Value adjust_contrast(OpContext& op) {
  const Value images = op.input(0);
  ops::expect_float(images, "the images");
  const Value factor = ops::cast(images.dtype(), ops::reshape(op.input(1), {}));
  return ops::map(images, ops::mean(images, {-3, -2}, true), factor,
                  [](Expr x, Expr mean, Expr gain) { return (x - mean) * gain + mean; });
}

using Colour = std::array<Expr, 3>;

Colour to_hsv(const Colour& rgb) {
  const auto [red, green, blue] = rgb;
  const Expr value = max(max(red, green), blue);
  const Expr range = value - min(min(red, green), blue);
  const Expr sixths =
      select(eq(red, value), (green - blue) / range,
             select(eq(green, value), (blue - red) / range + 2, (red - green) / range + 4));
  const Expr hue = select(gt(range, 0), sixths / 6, 0);
  return {select(lt(hue, 0), hue + 1, hue), select(gt(value, 0), range / value, 0), value};
}

Colour to_rgb(const Colour& hsv) {
  const Expr sixths = hsv[0] * 6;
  const auto shade = [&](Expr pure) { return (1 - hsv[1] + hsv[1] * clamp(pure, 0, 1)) * hsv[2]; };
  return {shade(abs(sixths - 3) - 1), shade(2 - abs(sixths - 2)), shade(2 - abs(sixths - 4))};
}

Value recolour(OpContext& op, FunctionRef<Colour(const Colour&)> convert) {
  ops::expect_float(op.input(0), "the images");
  const std::vector<Value> from = ops::unstack(op.input(0), -1, 3);
  std::vector<Value> planes;
  for (int k = 0; k < 3; ++k) {
    planes.push_back(ops::map(from[0], from[1], from[2],
                              [&](Expr a, Expr b, Expr c) { return convert({a, b, c})[k]; }));
  }
  return ops::stack(planes, -1);
}

Value adjust_colour(OpContext& op) {
  const Expr amount = ops::only_element(ops::cast(op.input(0).dtype(), op.input(1)), "the amount");
  return recolour(op, [&](const Colour& rgb) {
    const auto [hue, saturation, value] = to_hsv(rgb);
    if (op.op() == "AdjustHue")
      return to_rgb({hue + amount - floor(hue + amount), saturation, value});
    return to_rgb({hue, clamp(saturation * amount, 0, 1), value});
  });
}

}  // namespace

void add_image_operators(Registry& registry) {
  static constexpr auto kRows = std::to_array<Simple>({
      {"AdjustContrastv2", adjust_contrast},
      {"AdjustHue", adjust_colour},
      {"AdjustSaturation", adjust_colour},
      {"CropAndResize", convert_crop_and_resize},
      {"Dilation2D", dilation},
      {"ExtractImagePatches", extract_image_patches},
      {"HSVToRGB", [](OpContext& op) { return recolour(op, &to_rgb); }},
      {"RGBToHSV", [](OpContext& op) { return recolour(op, &to_hsv); }},
      {"ResizeArea", resize_area},
      {"ResizeBicubic", resize_row<ops::Interpolation::Cubic>},
      {"ResizeBilinear", resize_row<ops::Interpolation::Linear>},
      {"ResizeNearestNeighbor", resize_row<ops::Interpolation::Nearest>},
      {"ScaleAndTranslate", convert_scale_and_translate},
  });
  add_rows(registry, kRows);
  registry.add("CombinedNonMaxSuppression", combined_non_max_suppression,
               {"nmsed_boxes", "nmsed_scores", "nmsed_classes", "valid_detections"});
  registry.add({"NonMaxSuppression", "NonMaxSuppressionV2", "NonMaxSuppressionV3"},
               non_max_suppression);
  registry.add("NonMaxSuppressionV4", non_max_suppression, {"selected_indices", "valid_outputs"});
  registry.add("NonMaxSuppressionV5", non_max_suppression,
               {"selected_indices", "selected_scores", "valid_outputs"});
}

}  // namespace tw::tf
