#include "expr/index.h"
#include "import/onnx/operators/common.h"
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

/// `parameter_for` QuantizeLinear and DequantizeLinear, which may also have one for each block.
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

void expect_same_narrow_type(Call& call, const NarrowType* type) {
  if (call.has_input(2) && call.narrow_type(2) != type)
    call.reject("the zero point and the quantised tensor differ in type");
}

Value quantize_linear(Call& call) {
  const bool saturate = call.flag("saturate", true);
  (void)call.narrow_type(1);
  const DType precision = call.dtype("precision", call.floats(1).dtype());
  const Value ratio = ops::divide(ops::cast(precision, call.numbers(0)),
                                  ops::cast(precision, linear_parameter(call, 1)));
  ops::expect_float(ratio, "the precision");

  const int64_t asked = call.integer("output_dtype", 0);
  const NarrowType* narrow = asked != 0 ? narrow_type_of(asked) : call.narrow_type(2);
  expect_same_narrow_type(call, narrow);
  const auto zero_point = [&](DType dtype) {
    return call.has_input(2) ? linear_parameter(call, 2) : ops::scalar(call.builder(), dtype, 0);
  };
  if (narrow != nullptr) {
    call.set_result_type(narrow);
    return ops::map({ratio, zero_point(DType::F32)}, [&](std::span<const Expr> v) {
      return quantize_to_narrow(*narrow, v[0], v[1], saturate);
    });
  }
  const DType dtype =
      call.dtype("output_dtype", call.has_input(2) ? call.input(2).dtype() : DType::U8);
  const Value zero = zero_point(dtype);
  ops::expect_dtype(zero, dtype, "the zero point");
  return round_and_saturate(ratio, zero);
}

Value dequantize_linear(Call& call) {
  const NarrowType* narrow = call.narrow_type(0);
  expect_same_narrow_type(call, narrow);
  (void)call.narrow_type(1);
  const DType dtype = call.dtype("output_dtype", call.floats(1).dtype());
  const Value zero_point = linear_parameter(call, 2);
  Value levels = call.input(0);
  if (narrow == nullptr || narrow->is_integer()) {
    levels = centered(levels, zero_point);
  } else if (zero_point.defined()) {
    levels = ops::subtract(levels, zero_point);
  }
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

Value qlinear_where(Call& call) {
  return quantized(call, ops::where(call.input(0), dequantized(call, 1), dequantized(call, 4)), 7,
                   call.input(1).dtype());
}

Value qlinear_softmax(Call& call) {
  const Value x = dequantized(call, 0);
  const bool flattens = call.integer("opset") < 13;
  const int axis = ops::axis_of(x, call.integer("axis", flattens ? 1 : -1));
  const ops::Axes all = ops::all_axes(x.rank());
  const Value y =
      ops::softmax(x, {all.begin() + axis, flattens ? all.end() : all.begin() + axis + 1});
  // ONNX Runtime multiplies by a whole number of levels.
  const Value levels =
      ops::map(scale_for(call, 3, y), [](Expr scale) { return floor(1.0 / scale); });
  (void)call.input(4);
  return round_and_saturate(ops::multiply(y, levels), parameter_for(call, 4, y, -1));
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
      {"com.microsoft.QGemm", qgemm},
      {"com.microsoft.QLinearAdd", qlinear_binary<Op::Add>},
      {"com.microsoft.QLinearAveragePool", qlinear_unary<real_average_pool>},
      {"com.microsoft.QLinearConcat", qlinear_concat},
      {"com.microsoft.QLinearGlobalAveragePool", qlinear_unary<real_global_average_pool>},
      {"com.microsoft.QLinearLeakyRelu", qlinear_unary<real_leaky_relu>},
      {"com.microsoft.QLinearMul", qlinear_binary<Op::Mul>},
      {"com.microsoft.QLinearSigmoid", qlinear_unary<real_sigmoid>},
      {"com.microsoft.QLinearSoftmax", qlinear_softmax},
      {"com.microsoft.QLinearWhere", qlinear_where},
      {"com.microsoft.QuantizeLinear", quantize_linear},
  };
}

}  // namespace tw::onnx
