#include <bit>

#include "expr/index.h"
#include "import/onnx/operators/common.h"
#include "ops/gather.h"
#include "ops/matmul.h"
#include "ops/quantization.h"
#include "ops/reduction.h"

// Integer products are exact, in int32. Scales apply afterwards in float32, in the order that
// ONNX Runtime uses, because a last bit there can move a result by a whole step.

namespace tw::onnx {
namespace {

using ops::centered;
using ops::round_and_saturate;
using ops::times_scale;

/// Input `position`, a scale or zero point for all of `x` or for each slice along `axis`, shaped to
/// broadcast. Undefined if it is left out.
Value parameter_for(Call& call, int position, Value x, int64_t axis) {
  const Value parameter = call.optional_input(position);
  if (!parameter.defined()) return {};
  if (product(parameter.shape()) == 1) return ops::reshape(parameter, {});
  if (parameter.rank() != 1) return parameter;
  ops::same_shape(call.builder(), parameter.shape(), {x.dim(ops::axis_of(x, axis))});
  return ops::along_axis(parameter, axis, x.rank());
}

/// The same for QuantizeLinear and DequantizeLinear, which may also have one for each block.
Value linear_parameter(Call& call, int position) {
  const Value x = call.input(0);
  const int64_t block = call.integer("block_size", 0);
  const int64_t given_axis = call.integer("axis", 1);
  if (block == 0 || !call.has_input(position)) {
    if (call.has_input(position) && call.input(position).rank() > 1)
      call.reject("a scale of several axes needs a block_size");
    return parameter_for(call, position, x, given_axis);
  }
  if (block < 0 || block > INT32_MAX) call.reject("the block size is not valid");
  const Value parameter = call.input(position);
  const int axis = ops::axis_of(x, given_axis);
  ops::same_shape(call.builder(), parameter.shape(),
                  ops::replaced(x.shape(), axis, ceil_div(x.dim(axis), block)));
  return call.builder().compute(x.shape(), [&](const Indices& i) {
    return parameter(ops::replaced(i, axis, i[axis] / block));
  });
}

Value quantize_linear(Call& call) {
  call.ignore({"saturate"});  // It concerns float8 alone.
  const DType precision = call.dtype("precision", call.floats(1).dtype());
  const DType dtype =
      call.dtype("output_dtype", call.has_input(2) ? call.input(2).dtype() : DType::U8);
  const Value zero_point =
      call.has_input(2) ? linear_parameter(call, 2) : ops::scalar(call.builder(), dtype, 0);
  ops::expect_dtype(zero_point, dtype, "the zero point");
  const Value ratio = ops::divide(ops::cast(precision, call.numbers(0)),
                                  ops::cast(precision, linear_parameter(call, 1)));
  ops::expect_float(ratio, "the precision");
  return round_and_saturate(ratio, zero_point);
}

Value dequantize_linear(Call& call) {
  const DType dtype = call.dtype("output_dtype", call.floats(1).dtype());
  const Value levels = centered(call.input(0), linear_parameter(call, 2));
  return ops::cast(dtype, times_scale(levels, linear_parameter(call, 1)));
}

Values dynamic_quantize_linear(Call& call) {
  const ops::Quantized x = ops::quantize_dynamically(call.input(0));
  return {x.levels, x.scale, x.zero_point};
}

/// The integer product of inputs `a` and `b`, less the zero points at the other two positions.
Value integer_product(Call& call, int a, int a_zero, int b, int b_zero) {
  return ops::matmul(centered(call.input(a), parameter_for(call, a_zero, call.input(a), -2)),
                     centered(call.input(b), parameter_for(call, b_zero, call.input(b), -1)));
}

/// With channels last.
Value integer_convolution(Call& call, int x, int x_zero, int w, int w_zero) {
  return convolve_to_channels_last(
      call, centered(call.input(x), parameter_for(call, x_zero, call.input(x), 1)),
      centered(call.input(w), parameter_for(call, w_zero, call.input(w), 0)));
}

/// A scale of rows (axis -2) or columns (axis -1) of `sums`, as float32.
Value scale_for(Call& call, int position, Value sums, int64_t axis = -1) {
  (void)call.floats(position);
  return ops::cast(DType::F32, parameter_for(call, position, sums, axis));
}

/// Turns sums of levels into the result's levels, whose scale and zero point start at `position`.
Value requantize(Call& call, Value sums, Value scale, int position) {
  const Value factor = ops::divide(scale, scale_for(call, position, sums));
  (void)call.input(position + 1);
  return round_and_saturate(times_scale(sums, factor), parameter_for(call, position + 1, sums, -1));
}

Value qlinear_matmul(Call& call) {
  const Value sums = integer_product(call, 0, 2, 3, 5);
  return requantize(call, sums,
                    ops::multiply(scale_for(call, 1, sums, -2), scale_for(call, 4, sums)), 6);
}

Value qlinear_conv(Call& call) {
  const Value sums = add_if_given(integer_convolution(call, 0, 2, 3, 5), call.optional_input(8));
  const Value scale = ops::multiply(scale_for(call, 1, sums), scale_for(call, 4, sums));
  return ops::to_channels_first(requantize(call, sums, scale, 6));
}

Value qgemm(Call& call) {
  const auto operand = [&](int position, std::string_view transposed, int64_t axis) {
    const Value x =
        call.flag(transposed) ? ops::transpose(call.input(position), {1, 0}) : call.input(position);
    return centered(x, parameter_for(call, position + 2, x, axis));
  };
  const Value sums = add_if_given(ops::matmul(operand(0, "transA", 0), operand(3, "transB", 1)),
                                  call.optional_input(6));
  const double alpha = call.real("alpha", 1);
  const Value scale = ops::map(scale_for(call, 1, sums, -2), scale_for(call, 4, sums),
                               [&](Expr a, Expr b) { return a * alpha * b; });
  return call.has_input(7) ? requantize(call, sums, scale, 7) : times_scale(sums, scale);
}

Value matmul_integer_to_float(Call& call) {
  const Value sums = integer_product(call, 0, 4, 1, 5);
  const Value y =
      times_scale(sums, ops::multiply(scale_for(call, 2, sums, -2), scale_for(call, 3, sums)));
  return add_if_given(ops::cast(call.input(2).dtype(), y), call.optional_input(6));
}

Value dynamic_quantize_matmul(Call& call) {
  const ops::Quantized a = ops::quantize_dynamically(call.input(0));
  const Value sums =
      ops::matmul(centered(a.levels, a.zero_point),
                  centered(call.input(1), parameter_for(call, 3, call.input(1), -1)));
  return add_if_given(times_scale(sums, ops::multiply(a.scale, scale_for(call, 2, sums))),
                      call.optional_input(4));
}

/// Whether ONNX Runtime's CPU kernels round the activations of this MatMulNBits to int8.
bool has_int8_activations(Call& call, int64_t bits, int64_t block) {
  const bool float_zeros = call.has_input(3) && call.input(3).dtype() != DType::U8;
  const bool has_kernel = std::has_single_bit(static_cast<uint64_t>(block)) &&
                          (bits == 2 ? block >= 32 && block <= 128 : block >= 16 && block <= 256);
  return call.integer("accuracy_level", 0) == 4 && has_kernel && !float_zeros && !call.has_input(4);
}

/// A product with weights that are packed into bytes, in blocks along the summed axis.
Value matmul_n_bits(Call& call) {
  Builder& builder = call.builder();
  const int64_t depth = call.integer("K");
  const int64_t width = call.integer("N");
  const int64_t given_bits = call.integer("bits", 4);
  const int64_t block = call.integer("block_size");
  if (given_bits != 2 && given_bits != 4 && given_bits != 8)
    call.unsupported(cat("bits=", given_bits));
  if (call.flag("weight_prepacked")) call.unsupported("weight_prepacked");
  if (std::min({depth, width, block}) < 1 || std::max({depth, width, block}) > INT32_MAX)
    call.reject("K, N and block_size must be positive");
  const auto bits = static_cast<int>(given_bits);
  const Expr blocks = ceil_div(depth, block);
  const auto rows = [&](int position, Expr columns) {
    return ops::reshape(call.numbers(position), {width, columns});
  };
  const Value packed = rows(1, ceil_div(blocks * block, 8 / bits));
  const Value scales = ops::cast(DType::F32, rows(2, blocks));
  Value zeros;
  if (call.has_input(3)) {
    zeros = call.input(3).dtype() == DType::U8
                ? ops::unpack_fields(rows(3, ceil_div(blocks, 8 / bits)), blocks, bits)
                : ops::cast(DType::F32, rows(3, blocks));
  }
  const Value groups = call.optional_input(4);
  if (groups.defined()) {
    ops::expect_integer(groups, "g_idx");
    ops::expect_rank(groups, 1, "g_idx");
    builder.require(le(depth, groups.dim(0)), "g_idx is shorter than K");
  }
  const Value weights = builder.compute({depth, width}, [&](const Indices& i) {
    const Expr group = groups.defined()
                           ? ops::read_index(groups, {i[0]}, blocks, ops::NegativeIndices::Refuse)
                           : i[0] / block;
    const Expr zero =
        zeros.defined() ? zeros(i[1], group) : int_constant(DType::I32, 1 << (bits - 1));
    const Expr level = cast(zero.dtype(), ops::packed_field(packed, {i[1]}, i[0], bits));
    return cast(DType::F32, level - zero) * scales(i[1], group);
  });

  const DType dtype = call.floats(0).dtype();
  Value a = ops::cast(DType::F32, call.input(0));
  if (has_int8_activations(call, bits, block) && depth % block == 0) {
    ops::expect_min_rank(a, 1, "input 0");
    builder.same_size(a.dim(-1), depth, cat("K is ", depth, ", but input 0 is ", a.shape()));
    a = ops::round_blocks_to_int8(ops::slice_axis(a, -1, 0, depth), block);
  }
  return add_if_given(ops::cast(dtype, ops::matmul(a, weights)), call.optional_input(5));
}

// ONNX Runtime's QLinear operators: a float32 operator between a tensor's scale and zero point,
// which follow it as inputs, and the result's.

Value dequantized(Call& call, int position) {
  const Value x = call.input(position);
  return times_scale(centered(x, parameter_for(call, position + 2, x, -1)),
                     scale_for(call, position + 1, x));
}

Value quantized(Call& call, Value y, int position, DType dtype) {
  const Value zero_point = call.has_input(position + 1) ? parameter_for(call, position + 1, y, -1)
                                                        : ops::scalar(call.builder(), dtype, 0);
  return round_and_saturate(ops::divide(y, scale_for(call, position, y)), zero_point);
}

template <Op kOp>
Value qlinear_binary(Call& call) {
  return quantized(call, ops::binary(kOp, dequantized(call, 0), dequantized(call, 3)), 6,
                   call.input(0).dtype());
}

template <Value (*kOperator)(Call&, Value)>
Value qlinear_unary(Call& call) {
  return quantized(call, kOperator(call, dequantized(call, 0)), 3, call.input(0).dtype());
}

Value real_sigmoid(Call& /*call*/, Value x) { return ops::map(x, &ops::sigmoid); }

Value real_leaky_relu(Call& call, Value x) {
  return ops::map(x, [&](Expr v) { return ops::leaky_relu(v, call.real("alpha", 0.01)); });
}

Value real_average_pool(Call& call, Value x) {
  if (call.flag("channels_last")) return average_pool_channels_last(call, x);
  return ops::to_channels_first(average_pool_channels_last(call, ops::to_channels_last(x)));
}

Value real_global_average_pool(Call& call, Value x) {
  ops::expect_min_rank(x, 3, "the input");
  const ops::Axes all = ops::all_axes(x.rank());
  const int first = call.flag("channels_last") ? 1 : 2;
  return ops::mean(x, {all.begin() + first, all.end() - 2 + first}, true);
}

Value qlinear_concat(Call& call) {
  Values parts = {dequantized(call, 2)};
  for (int position = 5; position < call.input_count(); position += 3)
    parts.push_back(dequantized(call, position));
  return quantized(call, ops::concat(parts, call.integer("axis")), 0, call.input(2).dtype());
}

}  // namespace

OperatorTable quantized_operators() {
  return {
      {"ConvInteger",
       [](Call& c) { return ops::to_channels_first(integer_convolution(c, 0, 2, 1, 3)); }},
      {"DequantizeLinear", dequantize_linear},
      {"DynamicQuantizeLinear", dynamic_quantize_linear},
      {"MatMulInteger", [](Call& c) { return integer_product(c, 0, 2, 1, 3); }},
      {"QLinearConv", qlinear_conv},
      {"QLinearMatMul", qlinear_matmul},
      {"QuantizeLinear", quantize_linear},
      {"com.microsoft.DequantizeLinear", dequantize_linear},
      {"com.microsoft.DynamicQuantizeMatMul", dynamic_quantize_matmul},
      {"com.microsoft.MatMulIntegerToFloat", matmul_integer_to_float},
      {"com.microsoft.MatMulNBits", matmul_n_bits},
      {"com.microsoft.QGemm", qgemm},
      {"com.microsoft.QLinearAdd", qlinear_binary<Op::Add>},
      {"com.microsoft.QLinearAveragePool", qlinear_unary<real_average_pool>},
      {"com.microsoft.QLinearConcat", qlinear_concat},
      {"com.microsoft.QLinearGlobalAveragePool", qlinear_unary<real_global_average_pool>},
      {"com.microsoft.QLinearLeakyRelu", qlinear_unary<real_leaky_relu>},
      {"com.microsoft.QLinearMul", qlinear_binary<Op::Mul>},
      {"com.microsoft.QLinearSigmoid", qlinear_unary<real_sigmoid>},
      {"com.microsoft.QuantizeLinear", quantize_linear},
  };
}

}  // namespace tw::onnx
