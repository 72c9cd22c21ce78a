#include "ops/window.h"

#include <algorithm>

#include "ops/arguments.h"
#include "ops/shape.h"

namespace tw::ops {
namespace {

/// Far above any real window, and small enough that no product of two overflows.
constexpr int64_t kMaxWindowSetting = int64_t{1} << 24;

void check_image_rank(Value image) {
  if (image.rank() >= 3) return;
  image.builder().reject(cat("needs batch, channel and spatial axes, but got ", image.shape()),
                         "check the shapes of the model's inputs");
}

/// One setting an axis, each in [lowest, kMaxWindowSetting].
Dims window_setting(Builder& builder, std::string_view name, const Dims& given, size_t axes,
                    int64_t fallback, int64_t lowest) {
  if (given.empty()) return Dims(axes, fallback);
  const auto valid = [&](int64_t value) { return value >= lowest && value <= kMaxWindowSetting; };
  if (given.size() != axes || !std::ranges::all_of(given, valid)) {
    builder.reject(cat("the ", name, ' ', given, " are not valid for ", axes, " spatial axes"),
                   "export the model again");
  }
  return given;
}

}  // namespace

Value to_channels_last(Value image) {
  check_image_rank(image);
  return move_axis(image, 1, -1);
}

Value to_channels_first(Value image) {
  check_image_rank(image);
  return move_axis(image, -1, 1);
}

Shape spatial_sizes(Value image) {
  check_image_rank(image);
  return sublist(image.shape(), 1, image.rank() - 1);
}

std::vector<WindowAxis> pad_window(Builder& builder, const Shape& image, const Shape& taps,
                                   const Window& window) {
  const size_t rank = image.size();
  if (taps.size() != rank) {
    builder.reject(cat("a window of ", taps, " does not fit an image of ", image),
                   "check the shapes of the model's inputs");
  }
  const Dims strides = window_setting(builder, "strides", window.strides, rank, 1, 1);
  const Dims dilations = window_setting(builder, "dilations", window.dilations, rank, 1, 1);
  const Dims before = window_setting(builder, "pads", window.before, rank, 0, -kMaxWindowSetting);
  const Dims after = window_setting(builder, "pads", window.after, rank, 0, -kMaxWindowSetting);
  std::vector<WindowAxis> axes;
  for (size_t i = 0; i < rank; ++i) {
    builder.require(le(1, taps[i]) & le(taps[i], kMaxWindowSetting),
                    cat("the window's size ", taps, " is not valid"));
    WindowAxis axis{image[i], taps[i], strides[i], dilations[i], before[i], after[i]};
    if (window.padding != Padding::Explicit) {
      const Expr last_start = (ceil_div(axis.image, axis.stride) - 1) * axis.stride;
      const Expr total = max(last_start + axis.span() - axis.image, 0);
      axis.before = (window.padding == Padding::SameUpper ? total : total + 1) / 2;
      axis.after = total - axis.before;
    }
    axes.push_back(axis);
  }
  return axes;
}

std::vector<WindowAxis> place_window(Builder& builder, const Shape& image, const Shape& taps,
                                     const Window& window) {
  std::vector<WindowAxis> axes = pad_window(builder, image, taps, window);
  for (WindowAxis& axis : axes) {
    if (window.padding != Padding::Explicit) {
      axis.positions = ceil_div(axis.image, axis.stride);
      continue;
    }
    builder.require(le(0, axis.before) & le(0, axis.after), "the padding is negative");
    const Expr slack = axis.before + axis.image + axis.after - axis.span();
    axis.positions = slack / axis.stride + 1;
    if (window.ceil_mode && axis.stride > 1) {
      const Expr starts_in_image = ceil_div(axis.before + axis.image, axis.stride);
      axis.positions = min(ceil_div(slack, axis.stride) + 1, starts_in_image);
      axis.overhang = max((axis.positions - 1) * axis.stride - slack, 0);
    }
    builder.require(le(0, axis.positions),
                    cat("a window of ", taps, " is larger than the padded image of ", image));
  }
  return axes;
}

Value pad_for_window(Value image, const std::vector<WindowAxis>& axes, Expr fill) {
  Shape shape = image.shape();
  for (size_t i = 0; i < axes.size(); ++i) {
    shape[i + 1] = axes[i].before + axes[i].image + axes[i].after + axes[i].overhang;
  }
  if (shape == image.shape()) return image;
  return image.builder().compute(shape, [&](Indices at) {
    Expr inside = boolean(true);
    for (size_t i = 0; i < axes.size(); ++i) {
      at[i + 1] = at[i + 1] - axes[i].before;
      inside = inside & le(0, at[i + 1]) & lt(at[i + 1], axes[i].image);
    }
    return guard(inside, image(at), fill);
  });
}

}  // namespace tw::ops
