#include "ops/convolution.h"

#include "expr/index.h"
#include "import/onnx/operators/common.h"
#include "ops/gather.h"
#include "ops/pooling.h"
#include "ops/reduction.h"
#include "ops/sampling.h"

namespace tw::onnx {
namespace {

/// Adds optional input `position` to an NHWC image.
Value with_channel_bias(Call& call, Value image, int position) {
  if (!call.has_input(position)) return image;
  ops::same_shape(call.builder(), call.input(position).shape(), {image.dim(-1)});
  return ops::add(image, call.input(position));
}

Value conv(Call& call) {
  const Value sums = convolve_to_channels_last(call, call.floats(0), call.input(1));
  return ops::to_channels_first(with_channel_bias(call, sums, 2));
}

Value fused_conv(Call& call) {
  const Value y = add_if_given(conv(call), call.optional_input(3));
  if (!call.has("activation")) return y;
  // One list holds alpha and then beta.
  std::vector<double> parameters = call.reals("activation_params");
  return map_floats(y, Activation::named(call, call.text("activation"), parameters, parameters));
}

Value conv_transpose(Call& call) {
  Builder& builder = call.builder();
  const Value image = ops::to_channels_last(call.floats(0));
  const Value weights = call.input(1);
  ops::expect_rank(weights, image.rank(), "the weights");
  const Shape taps = ops::sublist(weights.shape(), 2);
  if (call.has("kernel_shape")) ops::same_shape(builder, taps, to_shape(call.ints("kernel_shape")));
  ops::Window window = window_of(call);
  const std::vector<ops::WindowAxis> axes =
      ops::pad_window(builder, ops::spatial_sizes(image), taps, window);
  Dims extra = call.ints("output_padding");
  Dims wanted = call.ints("output_shape");
  if (extra.empty()) extra.resize(axes.size());
  if (wanted.size() == axes.size() + 2) wanted.erase(wanted.begin(), wanted.begin() + 2);
  if (extra.size() != axes.size() || (!wanted.empty() && wanted.size() != axes.size())) {
    call.reject("output_padding and output_shape need one entry for each spatial axis");
  }

  Shape sizes;
  Dims before;
  for (size_t a = 0; a < axes.size(); ++a) {
    const ops::WindowAxis& axis = axes[a];
    const Expr full = (axis.image - 1) * axis.stride + axis.span() + extra[a];
    if (wanted.empty() && window.padding == ops::Padding::Explicit) {
      sizes.push_back(full - axis.before - axis.after);
      before.push_back(builder.static_size(axis.before, "the padding"));
      continue;
    }
    const Expr size = wanted.empty() ? min(axis.image * axis.stride, full) : Expr(wanted[a]);
    const int64_t total = builder.static_size(max(full - size, 0), "the padding");
    sizes.push_back(size);
    before.push_back(window.padding == ops::Padding::SameUpper ? total / 2 : total - total / 2);
  }
  const Value filter = ops::move_axis(ops::move_axis(weights, 1, -1), 0, -1);
  const Value sums = ops::transposed_convolution(
      image, filter, {.strides = window.strides, .dilations = window.dilations, .before = before},
      sizes, call.integer("group", 1));
  return ops::to_channels_first(with_channel_bias(call, sums, 2));
}

/// A depthwise convolution over time that goes on from the previous call's last samples.
Values causal_conv_with_state(Call& call) {
  const Value x = call.floats(0);
  const Value weights = call.input(1);
  ops::expect_rank(x, 3, "the input");
  ops::expect_rank(weights, 3, "the weights");
  ops::same_shape(call.builder(), ops::sublist(weights.shape(), 0, 2), {x.dim(1), 1});
  const ops::Window window{.dilations = {call.integer("dilation", 1)}};
  const Expr history =
      ops::pad_window(call.builder(), {x.dim(2)}, {weights.dim(2)}, window)[0].span() - 1;
  const Value samples =
      ops::concat({input_or_zeros(call, 3, x.dtype(), {x.dim(0), x.dim(1), history}), x}, 2);
  const Value sums = ops::depthwise_convolution(ops::to_channels_last(samples),
                                                ops::transpose(weights, {2, 0, 1}), window);
  Value y = ops::to_channels_first(with_channel_bias(call, sums, 2));
  if (call.choice<bool>("activation", {{"none", false}, {"silu", true}, {"swish", true}})) {
    y = map_floats(y, [](Expr v) { return v * ops::sigmoid(v); });
  }
  return {y, ops::slice_axis(samples, 2, x.dim(2), history)};
}

/// An im2col that samples each tap at its own offset, and then a 1x1 convolution.
Value deform_conv(Call& call) {
  Builder& builder = call.builder();
  const Value image = ops::in_working_type(call.floats(0));
  const Value weights = ops::cast(image.dtype(), call.input(1));
  ops::expect_rank(image, 4, "the input");
  ops::expect_rank(weights, 4, "the weights");
  const Shape taps = ops::sublist(weights.shape(), 2);
  if (call.has("kernel_shape")) ops::same_shape(builder, taps, to_shape(call.ints("kernel_shape")));
  const auto axes =
      ops::place_window(builder, ops::sublist(image.shape(), 2), taps, window_of(call));
  const Expr channels = image.dim(1);
  const Expr tap_count = product(taps);
  const int64_t offset_groups = call.integer("offset_group", 1);
  builder.require(boolean(offset_groups > 0) &
                      eq(channels % std::max<int64_t>(offset_groups, 1), 0) &
                      eq(weights.dim(1) * call.integer("group", 1), channels),
                  "the groups do not divide the channels");
  const auto per_tap = [&](int position, int64_t numbers) {
    (void)call.floats(position);
    return input_or_zeros(
        call, position, image.dtype(),
        {image.dim(0), tap_count * offset_groups * numbers, axes[0].positions, axes[1].positions});
  };
  const Value offsets = per_tap(2, 2);
  const Value mask = call.has_input(4) ? per_tap(4, 1) : Value();

  const Shape shape = {image.dim(0), axes[0].positions, axes[1].positions,
                       channels,     taps[0],           taps[1]};
  const Value samples = builder.compute(shape, [&](const Indices& i) {
    const Expr slot = i[3] / (channels / offset_groups) * tap_count + i[4] * taps[1] + i[5];
    Indices point;
    for (int a = 0; a < 2; ++a) {
      const Expr cell = axes[a].cell(i[a + 1], i[a + 4]) - axes[a].before;
      point.push_back(cast(image.dtype(), cell) + offsets(i[0], slot * 2 + a, i[1], i[2]));
    }
    const Expr sample = ops::sample_linear(image, i[0], i[3], point);
    return mask.defined() ? sample * mask(i[0], slot, i[1], i[2]) : sample;
  });
  const Value columns =
      ops::reshape(samples, ops::joined(ops::sublist(shape, 0, 3), {channels * tap_count}));
  const Value filter = ops::reshape(ops::move_axis(weights, 0, -1),
                                    {1, 1, weights.dim(1) * tap_count, weights.dim(0)});
  const Value sums = ops::cast(call.input(0).dtype(), ops::convolution(columns, filter, {}));
  return ops::to_channels_first(with_channel_bias(call, sums, 3));
}

/// Adds up overlapping blocks of an image.
Value col_to_im(Call& call) {
  Builder& builder = call.builder();
  const Value columns = call.numbers(0);
  ops::expect_rank(columns, 3, "the input");
  const Shape sizes = to_shape(call.static_ints(1, "the image's shape"));
  const Shape taps = to_shape(call.static_ints(2, "the block's shape"));
  const auto axes = ops::place_window(builder, sizes, taps, window_of(call));
  const Expr channels = columns.dim(1) / product(taps);
  Shape positions;
  for (const ops::WindowAxis& axis : axes) positions.push_back(axis.positions);
  ops::same_shape(builder, ops::sublist(columns.shape(), 1),
                  {channels * product(taps), product(positions)});
  return builder.reduce(Reducer::Sum, ops::joined({columns.dim(0), channels}, sizes), taps,
                        [&](const Indices& i, const Indices& k) {
                          Indices position;
                          Expr covers = boolean(true);
                          for (size_t a = 0; a < axes.size(); ++a) {
                            const Expr start = i[a + 2] + axes[a].before - k[a] * axes[a].dilation;
                            position.push_back(start / axes[a].stride);
                            covers = covers & eq(start % axes[a].stride, 0) & le(0, start) &
                                     lt(position[a], positions[a]);
                          }
                          const Expr element =
                              columns(i[0], i[1] * product(taps) + linearize(k, taps),
                                      linearize(position, positions));
                          return guard(covers, element, ops::zero_of(columns.dtype()));
                        });
}

Values max_pool(Call& call) {
  const Value image = ops::to_channels_last(call.input(0));
  const Dims taps = call.ints("kernel_shape");
  const ops::Window window = pool_window(call);
  const bool column_major = call.flag("storage_order");
  const Value largest = ops::to_channels_first(ops::max_pool(image, taps, window));
  if (!call.wants_output(1)) return {largest};

  const Shape sizes = ops::spatial_sizes(image);
  Shape strides;
  for (size_t a = 0; a < sizes.size(); ++a) {
    strides.push_back(
        product(column_major ? ops::sublist(sizes, 0, a) : ops::sublist(sizes, a + 1)));
  }
  const Value within =
      ops::to_channels_first(ops::max_pool_positions(image, taps, window, strides));
  return {largest, call.builder().compute(within.shape(), [&](const Indices& i) {
            return within(i) + cast(DType::I64, (i[0] * image.dim(-1) + i[1]) * product(sizes));
          })};
}

Value max_unpool(Call& call) {
  Builder& builder = call.builder();
  const Value x = call.input(0);
  ops::expect_min_rank(x, 3, "the input");
  ops::same_shape(builder, x.shape(), call.input(1).shape());
  Shape shape = ops::sublist(x.shape(), 0, 2);
  for (const ops::WindowAxis& axis :
       ops::pad_window(builder, ops::sublist(x.shape(), 2), to_shape(call.ints("kernel_shape")),
                       window_of(call))) {
    shape.push_back((axis.image - 1) * axis.stride + axis.span() - axis.before - axis.after);
  }
  if (call.has_input(2)) shape = call.sizes(2);
  const auto flat = [](Value v) { return ops::reshape(v, {product(v.shape())}); };
  const Value zeros = ops::zeros(builder, x.dtype(), {product(shape)});
  return ops::reshape(ops::scatter_elements(zeros, flat(call.input(1)), flat(x), 0, Reducer::None,
                                            ops::NegativeIndices::Refuse),
                      shape);
}

Value average_pool(Call& call) {
  return ops::to_channels_first(
      average_pool_channels_last(call, ops::to_channels_last(call.floats(0))));
}

/// The p-norm of each group of elements that `sum` adds up.
Value p_norm(Call& call, FunctionRef<Value(Value)> sum) {
  const double p = call.opset() < 2 ? call.real("p", 2) : static_cast<double>(call.integer("p", 2));
  const Value powers =
      ops::map(ops::in_working_type(call.floats(0)), [&](Expr v) { return pow(abs(v), p); });
  return ops::map(sum(powers),
                  [&](Expr total) { return cast(call.input(0).dtype(), pow(total, 1 / p)); });
}

Value lp_pool(Call& call) {
  return p_norm(call, [&](Value x) {
    return ops::to_channels_first(
        ops::sum_pool(ops::to_channels_last(x), call.ints("kernel_shape"), pool_window(call)));
  });
}

/// Sums, or otherwise reduces, over all spatial axes in NHWC, like the other pools.
Value global_pool(Value x, Reducer reducer, bool averaged = false) {
  ops::expect_min_rank(x, 2, "the input");
  const ops::Axes all = ops::all_axes(x.rank());
  const ops::Axes space(all.begin() + 1, all.end() - 1);
  const Value image = ops::move_axis(x, 1, -1);
  return ops::move_axis(
      averaged ? ops::mean(image, space, true) : ops::reduce(reducer, image, space, true), -1, 1);
}

Value global_lp_pool(Call& call) {
  return p_norm(call, [](Value x) { return global_pool(x, Reducer::Sum); });
}

}  // namespace

OperatorTable convolution_operators() {
  return {
      {"AveragePool", average_pool},
      {"CausalConvWithState", causal_conv_with_state},
      {"Col2Im", col_to_im},
      {"Conv", conv},
      {"ConvTranspose", conv_transpose},
      {"DeformConv", deform_conv},
      {"GlobalAveragePool", [](Call& c) { return global_pool(c.floats(0), Reducer::Sum, true); }},
      {"GlobalLpPool", global_lp_pool},
      {"GlobalMaxPool", [](Call& c) { return global_pool(c.floats(0), Reducer::Max); }},
      {"LpPool", lp_pool},
      {"MaxPool", max_pool},
      {"MaxUnpool", max_unpool},
      {"com.microsoft.FusedConv", fused_conv},
  };
}

}  // namespace tw::onnx
