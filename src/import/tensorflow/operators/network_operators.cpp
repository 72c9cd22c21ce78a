#include <algorithm>

#include "expr/index.h"
#include "import/tensorflow/operators/families.h"
#include "ops/convolution.h"
#include "ops/elementwise.h"
#include "ops/matmul.h"
#include "ops/normalization.h"
#include "ops/pooling.h"
#include "ops/precision.h"
#include "ops/resize.h"
#include "ops/shape.h"

namespace tw::tf {
namespace {

Value mat_mul(OpContext& op) {
  op.ignore_attrs({"grad_a", "grad_b"});
  ops::expect_rank(op.input(0), 2, "the left matrix");
  ops::expect_rank(op.input(1), 2, "the right matrix");
  return ops::matmul(op.input(0), op.input(1), op.bool_attr("transpose_a", false),
                     op.bool_attr("transpose_b", false));
}

Value sparse_mat_mul(OpContext& op) {
  op.ignore_attrs({"a_is_sparse", "b_is_sparse"});
  const Value a = ops::in_working_type(op.input(0));
  const Value b = ops::in_working_type(op.input(1));
  return ops::matmul(a, b, op.bool_attr("transpose_a", false), op.bool_attr("transpose_b", false));
}

Value batch_mat_mul(OpContext& op) {
  op.ignore_attrs({"grad_x", "grad_y"});
  const auto operand = [&](int input) {
    const Value x = op.input(input);
    ops::expect_min_rank(x, 2, "each operand");
    return ops::cast(op.type_attr("Tout", x.dtype()), x);
  };
  const Value a = operand(0);
  const Value b = operand(1);
  return ops::matmul(a, b, op.bool_attr("adj_x", false), op.bool_attr("adj_y", false));
}

/// The order of a node's image axes. It converts images and per-axis lists to NHWC, and back.
class Layout {
 public:
  Layout(OpContext& op, Value image) : op_(&op), first_(channels_first(op)), rank_(image.rank()) {
    ops::expect_min_rank(image, 3, "the image");
  }

  [[nodiscard]] Value enter(Value x) const { return first_ ? ops::to_channels_last(x) : x; }
  [[nodiscard]] Value leave(Value x) const { return first_ ? ops::to_channels_first(x) : x; }

  /// A list with one entry for each axis, in NHWC order. An empty one is all `fallback`.
  template <typename T>
  [[nodiscard]] std::vector<T> reorder(std::vector<T> list, std::string_view name,
                                       T fallback = 1) const {
    if (list.empty()) list.assign(rank_, fallback);
    if (std::ssize(list) != rank_) {
      ops::reject(op_->builder(), cat(name, " ", list, " must have ", rank_, " entries"));
    }
    if (first_) std::rotate(list.begin() + 1, list.begin() + 2, list.end());
    return list;
  }

 private:
  OpContext* op_;
  bool first_;
  int rank_;
};

/// A window over every axis of the image, its batch and channels included.
ops::Window read_window(OpContext& op, const Layout& layout, const Dims& strides) {
  ops::Window window = {.strides = layout.reorder(strides, "strides"),
                        .dilations = layout.reorder(op.ints_attr("dilations"), "dilations")};
  const std::string padding = op.choice_attr("padding", {"VALID", "SAME", "EXPLICIT"});
  if (padding == "SAME") window.padding = ops::Padding::SameUpper;
  if (padding == "EXPLICIT") {
    const Dims pairs = op.ints_attr("explicit_paddings");
    for (size_t k = 0; k < pairs.size(); ++k) {
      (k % 2 == 0 ? window.before : window.after).push_back(pairs[k]);
    }
  }
  window.before = layout.reorder<int64_t>(window.before, "explicit_paddings", 0);
  window.after = layout.reorder<int64_t>(window.after, "explicit_paddings", 0);
  return window;
}

bool ends_are(const Dims& list, int64_t value) {
  return list.front() == value && list.back() == value;
}

bool is_spatial(const ops::Window& window) {
  return ends_are(window.strides, 1) && ends_are(window.dilations, 1) &&
         ends_are(window.before, 0) && ends_are(window.after, 0);
}

Dims without_ends(const Dims& list) { return {list.begin() + 1, list.end() - 1}; }

ops::Window spatial_part(OpContext& op, const ops::Window& window) {
  if (!is_spatial(window)) op.unsupported("a window that moves over the batch or the channels");
  return {without_ends(window.strides), without_ends(window.dilations), window.padding,
          without_ends(window.before), without_ends(window.after)};
}

ops::Window filter_window(OpContext& op, const Layout& layout) {
  op.ignore_attrs({"use_cudnn_on_gpu"});
  op.choice_attr("filter_format", {"HWIO"});
  return spatial_part(op, read_window(op, layout, op.ints_attr("strides")));
}

Value conv(OpContext& op) {
  op.ignore_attrs({"groups"});  // The shapes say the same.
  if (op.int_attr("batch_dims", 1) != 1) op.unsupported("a number of batch axes other than 1");
  const Layout layout(op, op.input(0));
  return layout.leave(
      ops::convolution(layout.enter(op.input(0)), op.input(1), filter_window(op, layout)));
}

Value depthwise_conv(OpContext& op) {
  const Layout layout(op, op.input(0));
  return layout.leave(ops::depthwise_convolution(layout.enter(op.input(0)), op.input(1),
                                                 filter_window(op, layout)));
}

Value conv_backprop_input(OpContext& op) {
  const Layout layout(op, op.input(2));
  const Value image = layout.enter(op.input(2));
  Value filter = op.input(1);
  ops::expect_rank(filter, image.rank(), "the filter");
  if (op.op().starts_with("Depthwise")) {
    const Shape taps = ops::sublist(filter.shape(), 0, filter.rank() - 2);
    filter = ops::reshape(filter, ops::joined(taps, {1, filter.dim(-2) * filter.dim(-1)}));
  }
  Shape sizes = sizes_input(op, 0);
  int64_t groups = 1;
  if (std::ssize(sizes) != image.rank() - 2) {
    const Shape shape = layout.reorder(sizes, "input_sizes");
    op.builder().same_size(shape[0], image.dim(0), "input_sizes has another batch size");
    groups = op.builder().static_size(shape.back() / max(filter.dim(-2), 1), "the channels");
    op.builder().same_size(shape.back(), filter.dim(-2) * groups,
                           "the filter does not fit the channels of input_sizes");
    sizes = ops::sublist(shape, 1, shape.size() - 1);
  }
  return layout.leave(
      ops::transposed_convolution(image, filter, filter_window(op, layout), sizes, groups));
}

/// What `optimize_for_inference` makes of a mirror padding and a convolution, after a resize or
/// not.
Value padded_conv(OpContext& op) {
  Value image = op.input(0);
  ops::expect_rank(image, 4, "the image");
  const bool resizes = op.op() == "FusedResizeAndPadConv2D";
  if (resizes) {
    const Shape size = height_and_width(op, 1);
    const bool aligned = op.bool_attr("resize_align_corners", false);
    image = ops::resize(
        image, {{.axis = 1, .size = size[0]}, {.axis = 2, .size = size[1]}},
        {.interpolation = ops::Interpolation::Linear,
         .coordinates = aligned ? ops::Coordinates::AlignCorners : ops::Coordinates::Asymmetric,
         .tensorflow_rounding = true});
  }
  image = mirror_padded(op, image, resizes ? 2 : 1);
  return ops::convolution(image, op.input(resizes ? 3 : 2), filter_window(op, Layout(op, image)));
}

Value pool(OpContext& op) {
  const Layout layout(op, op.input(0));
  const bool from_inputs = op.op() == "MaxPoolV2";
  const Dims taps =
      layout.reorder(from_inputs ? static_ints(op, 1, "ksize") : op.ints_attr("ksize"), "ksize");
  const ops::Window window = read_window(
      op, layout, from_inputs ? static_ints(op, 2, "strides") : op.ints_attr("strides"));
  const auto apply = [&](Value image, const Dims& size, const ops::Window& over) {
    return op.op().starts_with("Max") ? ops::max_pool(image, size, over)
                                      : ops::average_pool(image, size, over);
  };
  const Value image = layout.enter(op.input(0));
  if (is_spatial(window) && ends_are(taps, 1)) {
    return layout.leave(apply(image, without_ends(taps), spatial_part(op, window)));
  }
  // Pooling over channels: every axis counts as spatial.
  return layout.leave(ops::squeeze(apply(ops::unsqueeze(image, {0, -1}), taps, window), {0, -1}));
}

void max_pool_with_argmax(OpContext& op) {
  const Value x = op.input(0);
  ops::expect_rank(x, 4, "the image");
  const Layout layout(op, x);
  const Dims all_taps = layout.reorder(op.ints_attr("ksize"), "ksize");
  if (!ends_are(all_taps, 1)) op.unsupported("pooling over the batch or the channels");
  const Dims taps = without_ends(all_taps);
  const ops::Window window = spatial_part(op, read_window(op, layout, op.ints_attr("strides")));
  const Expr row = x.dim(2) * x.dim(3);
  const Expr sample = op.bool_attr("include_batch_in_index", false) ? x.dim(1) * row : Expr(0);
  const Value cells = ops::max_pool_positions(x, taps, window, {row, x.dim(3)});
  const Value positions = op.builder().compute(cells.shape(), [&](const Indices& i) {
    return cells(i) + cast(DType::I64, i[0] * sample + i[3]);
  });
  op.set_output(0, ops::max_pool(x, taps, window));
  op.set_output(1, ops::cast(op.type_attr("Targmax", DType::I64), positions));
}

Value local_response_norm(OpContext& op) {
  ops::expect_rank(op.input(0), 4, "the image");
  const int64_t radius = op.int_attr("depth_radius", 5);
  return ops::local_response_norm(op.input(0), 3, radius, radius, op.float_attr("bias", 1),
                                  op.float_attr("alpha", 1), op.float_attr("beta", 0.5));
}

double batch_norm_epsilon(OpContext& op) { return op.float_attr("epsilon", 1e-4F); }

/// The statistics that a training step hands on: the batch's own, blended into the running ones.
ops::Moments running_moments(OpContext& op, const ops::Moments& batch, Expr samples) {
  const double factor = op.float_attr("exponential_avg_factor", 1);
  const Value unbiased = ops::map(batch.variance, [&](Expr variance) {
    return variance * cast(variance.dtype(), samples) / cast(variance.dtype(), max(samples - 1, 1));
  });
  if (factor == 1) return {batch.mean, unbiased};
  const auto blend = [&](Expr before, Expr now) { return before * (1 - factor) + now * factor; };
  return {ops::map(op.input(3), batch.mean, blend), ops::map(op.input(4), unbiased, blend)};
}

void fused_batch_norm(OpContext& op) {
  const Value x = op.input(0);
  ops::expect_min_rank(x, 2, "the input");
  const int axis = channels_first(op) ? 1 : x.rank() - 1;
  ops::Moments used = {op.input(3), op.input(4)};
  ops::Moments running = used;
  if (op.bool_attr("is_training", true)) {
    std::vector<int> others;
    for (int k = 0; k < x.rank(); ++k) {
      if (k != axis) others.push_back(k);
    }
    used = ops::moments(x, others);
    running = running_moments(op, used, product(ops::erased(x.shape(), axis)));
  }
  op.ignore_attrs({"exponential_avg_factor"});
  const Value y = ops::batch_norm(x, axis, op.input(1), op.input(2), used.mean, used.variance,
                                  batch_norm_epsilon(op));
  op.set_outputs({y, running.mean, running.variance, used.mean, used.variance});
}

Value global_batch_norm(OpContext& op) {
  ops::expect_rank(op.input(0), 4, "the image");
  const Value scale = op.bool_attr("scale_after_normalization") ? op.input(4) : Value();
  return ops::batch_norm(op.input(0), 3, scale, op.input(3), op.input(1), op.input(2),
                         op.float_attr("variance_epsilon"));
}

Expr fused_activation(OpContext& op, std::string_view name, Expr x) {
  if (name == "Relu") return ops::relu(x);
  if (name == "Relu6") return clamp(x, 0, 6);
  if (name == "Elu") return ops::elu(x, 1);
  if (name == "LeakyRelu") return ops::leaky_relu(x, op.float_attr("leakyrelu_alpha", 0.2F));
  if (name == "Tanh") return tanh(x);
  if (name == "Sigmoid") return ops::sigmoid(x);
  if (name == "GeluApproximate") return ops::gelu_tanh(x);
  if (name == "GeluExact") return ops::gelu(x);
  op.unsupported(cat("the fused operator ", quote(name)));
}

/// What Grappler leaves in optimised graphs: a product, then the steps that `fused_ops` lists.
template <Value (*kProduct)(OpContext&)>
Value fused(OpContext& op) {
  op.ignore_attrs({"num_args", "epsilon", "leakyrelu_alpha"});
  Value y = kProduct(op);
  ops::expect_float(y, "the result");
  const int axis = channels_first(op) ? 1 : y.rank() - 1;
  int next = 2;
  for (const std::string& step : op.strings_attr("fused_ops")) {
    if (step == "BiasAdd") {
      const Value bias = op.input(next++);
      y = ops::add(y, ops::along_axis(ops::reshape(bias, {y.dim(axis)}), axis, y.rank()));
    } else if (step == "Add") {
      y = ops::add(y, op.input(next++));
    } else if (step == "FusedBatchNorm") {
      y = ops::batch_norm(y, axis, op.input(next), op.input(next + 1), op.input(next + 2),
                          op.input(next + 3), batch_norm_epsilon(op));
      next += 4;
    } else {
      y = ops::map(y, [&](Expr x) { return fused_activation(op, step, x); });
    }
  }
  if (next != op.input_count()) ops::reject(op.builder(), "fused_ops does not use every input");
  return y;
}

}  // namespace

void add_network_operators(Registry& registry) {
  static constexpr auto kRows = std::to_array<Simple>({
      {"AvgPool", pool},
      {"AvgPool3D", pool},
      {"BatchMatMul", batch_mat_mul},
      {"BatchMatMulV2", batch_mat_mul},
      {"BatchMatMulV3", batch_mat_mul},
      {"BatchNormWithGlobalNormalization", global_batch_norm},
      {"Conv", conv},
      {"Conv2D", conv},
      {"Conv2DBackpropInput", conv_backprop_input},
      {"Conv3D", conv},
      {"Conv3DBackpropInputV2", conv_backprop_input},
      {"DepthwiseConv2dNative", depthwise_conv},
      {"DepthwiseConv2dNativeBackpropInput", conv_backprop_input},
      {"Einsum",
       [](OpContext& op) { return ops::einsum(op.string_attr("equation"), input_list(op)); }},
      {"FusedPadConv2D", padded_conv},
      {"FusedResizeAndPadConv2D", padded_conv},
      {"LRN", local_response_norm},
      {"MatMul", mat_mul},
      {"MaxPool", pool},
      {"MaxPool3D", pool},
      {"MaxPoolV2", pool},
      {"SparseMatMul", sparse_mat_mul},
      {"_FusedConv2D", fused<conv>},
      {"_FusedDepthwiseConv2dNative", fused<depthwise_conv>},
      {"_FusedMatMul", fused<mat_mul>},
  });
  add_rows(registry, kRows);
  registry.add({"FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3"}, fused_batch_norm,
               {"y", "batch_mean", "batch_variance", "reserve_space_1", "reserve_space_2",
                "reserve_space_3"});
  registry.add("MaxPoolWithArgmax", max_pool_with_argmax, {"output", "argmax"});
}

}  // namespace tw::tf
