#include <limits>
#include <numbers>

#include "import/onnx/operators/common.h"
#include "ops/search.h"

namespace tw::onnx {
namespace {

/// The second operand. Before opset 7, `axis` says where its axes line up with the first one's.
Value second_operand(Call& call) {
  const Value b = call.input(1);
  if (call.opset() >= 7) return b;
  call.ignore({"broadcast"});
  if (!call.has("axis")) return b;
  const int trailing =
      call.input(0).rank() - ops::axis_of(call.input(0), call.integer("axis")) - b.rank();
  return ops::reshape(b, ops::joined(b.shape(), Shape(std::max(trailing, 0), 1)));
}

template <Op kOp>
Value unary_op(Call& call) {
  return ops::unary(kOp, call.input(0));
}

template <Op kOp>
Value binary_op(Call& call) {
  return ops::binary(kOp, call.input(0), second_operand(call));
}

template <Op kOp>
Value swapped_op(Call& call) {
  return ops::binary(kOp, second_operand(call), call.input(0));
}

template <Op kOp>
Value variadic_op(Call& call) {
  (void)call.numbers(0);
  return ops::combine(kOp, call.inputs());
}

template <Expr (*kFormula)(Expr)>
Value on_floats(Call& call) {
  return map_floats(call.input(0), [](Expr x) { return kFormula(x); });
}

template <Expr (*kFormula)(Expr)>
Value on_numbers(Call& call) {
  return ops::map(call.numbers(0), [](Expr x) { return kFormula(x); });
}

Expr reciprocal(Expr x) { return 1.0 / x; }
Expr mish(Expr x) { return x * tanh(ops::softplus(x)); }
Expr hard_swish(Expr x) { return x * clamp(x * (1.0 / 6) + 0.5, 0.0, 1.0); }

/// An operator that recurrent layers also know by name, with its parameters as attributes.
Value named_activation(Call& call, std::string_view name) {
  return map_floats(call.input(0), Activation::from_attributes(call, name, "alpha", "beta"));
}

Value selu(Call& call) {
  const double alpha = call.real("alpha", call.opset() < 6 ? 1.6732 : 1.67326319217681884765625);
  const double gamma = call.real("gamma", call.opset() < 6 ? 1.0507 : 1.05070102214813232421875);
  return map_floats(call.input(0), [&](Expr x) { return ops::elu(x, alpha) * gamma; });
}

Value celu(Call& call) {
  const double alpha = call.real("alpha", 1);
  return map_floats(call.input(0), [&](Expr x) {
    return max(x, 0.0) + min(unary(Op::Expm1, x / alpha) * alpha, 0.0);
  });
}

Value swish(Call& call, double default_alpha) {
  const double alpha = call.real("alpha", default_alpha);
  return map_floats(call.input(0), [&](Expr x) { return x * ops::sigmoid(x * alpha); });
}

/// Through erfc, because `1 + erf` keeps few digits of the negative tail. Far out it is 0, as
/// that sum is even in float64: a tail of subnormals would make the next product three times as
/// slow.
Expr exact_gelu(Expr x) {
  constexpr double kEndOfTail = -10;
  constexpr double kVanishes = 28;  // erfc is 0 here, in any type.
  const Expr scaled = x * -(std::numbers::sqrt2 / 2);
  return x * 0.5 * unary(Op::Erfc, select(lt(x, kEndOfTail), kVanishes, scaled));
}

Value gelu(Call& call) {
  using Formula = Expr (*)(Expr);
  const auto formula =
      call.choice<Formula>("approximate", {{"none", exact_gelu}, {"tanh", ops::gelu_tanh}});
  return map_floats(call.input(0), formula);
}

Value gated(Call& call, Value gate) {
  ops::same_shape(call.builder(), gate.shape(), call.input(1).shape());
  return ops::multiply(gate, call.input(1));
}

template <Expr (*kFormula)(Expr)>
Value with_bias(Call& call) {
  return map_floats(add_if_given(call.input(0), call.optional_input(1)), kFormula);
}

Value bias_split_gelu(Call& call) {
  const Values halves = ops::split_evenly(ops::add(call.input(0), call.input(1)), -1, 2);
  return ops::multiply(halves[0], map_floats(halves[1], &ops::gelu));
}

Value prelu(Call& call) {
  const Value x = call.numbers(0);
  Value slope = call.input(1);
  if (call.opset() < 7 && slope.rank() == 1 && x.rank() > 1)
    slope = ops::along_axis(slope, 1, x.rank());
  return ops::map(x, slope, [](Expr a, Expr b) { return select(lt(a, 0), a * b, a); });
}

Value shrink(Call& call) {
  const double bias = call.real("bias", 0);
  const double limit = call.real("lambd", 0.5);
  return ops::map(call.numbers(0), [&](Expr element) {
    const Expr x = cast(is_float(element.dtype()) ? element.dtype() : DType::F64, element);
    const Expr shrunk = select(gt(x, limit), x - bias, ops::zero_of(x.dtype()));
    return cast(element.dtype(), select(lt(x, -limit), x + bias, shrunk));
  });
}

Value clip(Call& call) {
  const Value x = call.numbers(0);
  const auto bound = [&](int position, std::string_view name, double fallback) -> Expr {
    if (call.opset() < 11 && call.input_count() == 1) {
      return call.has(name) || call.opset() >= 6 ? constant(x.dtype(), call.real(name, fallback))
                                                 : Expr();
    }
    if (!call.has_input(position)) return {};
    ops::expect_same_dtype(x, call.input(position));
    return ops::only_element(call.input(position), name);
  };
  const Expr low = bound(1, "min", std::numeric_limits<float>::lowest());
  const Expr high = bound(2, "max", std::numeric_limits<float>::max());
  return ops::map(x, [&](Expr element) {
    if (low.defined()) element = max(element, low);
    return high.defined() ? min(element, high) : element;
  });
}

Value power(Call& call) {
  const Value base = call.numbers(0);
  (void)call.numbers(1);
  const Value exponent = second_operand(call);
  DType common = base.dtype();
  if (!is_float(base.dtype()) && is_float(exponent.dtype())) common = DType::F64;
  if (exponent.dtype() != base.dtype()) common = ops::working_type(common);
  return ops::cast(base.dtype(),
                   ops::binary(Op::Pow, ops::cast(common, base), ops::cast(common, exponent)));
}

Value modulo(Call& call) {
  if (call.flag("fmod")) return ops::binary(Op::Mod, call.input(0), call.input(1));
  return ops::map_division(call.input(0), call.input(1), [](Expr a, Expr b) {
    const Expr remainder = ops::floor_mod(a, b);
    if (!is_float(a.dtype())) return remainder;
    // A zero takes the divisor's sign too.
    return select(eq(remainder, 0), ops::sign(b) * 0.0, remainder);
  });
}

Value mean_of_inputs(Call& call) {
  (void)call.floats(0);
  return ops::map(ops::combine(Op::Add, call.inputs()),
                  [&](Expr sum) { return sum / call.input_count(); });
}

Value bit_shift(Call& call) {
  (void)call.text("direction");
  const Op op = call.choice<Op>("direction", {{"LEFT", Op::Shl}, {"RIGHT", Op::Shr}});
  return ops::binary(op, call.input(0), call.input(1));
}

Value is_not_a_number(Call& call) {
  (void)call.narrow_type(0);
  return on_numbers<ops::is_nan>(call);
}

Value is_infinite(Call& call) {
  (void)call.narrow_type(0);
  const Expr positive = boolean(call.flag("detect_positive", true));
  const Expr negative = boolean(call.flag("detect_negative", true));
  return ops::map(call.floats(0),
                  [&](Expr x) { return ops::is_inf(x) & select(gt(x, 0), positive, negative); });
}

/// Converts input 0 to `narrow`, or if that is null to `dtype`.
Value cast_to(Call& call, const NarrowType* narrow, DType dtype) {
  using ops::PowerRounding;
  const bool saturate = call.flag("saturate", true);
  const auto rounding =
      call.choice<PowerRounding>("round_mode", {{"up", PowerRounding::Up},
                                                {"down", PowerRounding::Down},
                                                {"nearest", PowerRounding::Nearest}});
  const Value x = input_of_any_type(call, 0);
  const bool has_text = dtype == DType::String || x.dtype() == DType::String;
  if (narrow == nullptr) return has_text ? cast_text(dtype, x) : ops::cast(dtype, x);
  call.set_result_type(narrow);
  // A node of its own, so that a half is rounded as for any other Cast.
  const Value number =
      is_integer(x.dtype()) || x.dtype() == DType::F64 ? x : ops::cast(DType::F32, x);
  return ops::map(number,
                  [&](Expr v) { return convert_to_narrow(*narrow, v, saturate, rounding); });
}

Value convert_cast(Call& call) {
  const NarrowType* narrow = narrow_type_of(call.integer("to"));
  return cast_to(call, narrow, narrow != nullptr ? DType::F32 : call.dtype("to"));
}

Value cast_like(Call& call) {
  const NarrowType* narrow = call.narrow_type(1);
  return cast_to(call, narrow, call.input(1).dtype());
}

Value bit_cast(Call& call) {
  const DType dtype = call.dtype("to");
  if (byte_size(dtype) != byte_size(call.input(0).dtype()))
    call.reject("the types differ in width");
  const Value x = call.input(0);
  const Value source = x.dtype() == DType::Bool ? ops::cast(DType::U8, x) : x;
  if (dtype == DType::Bool) return ops::cast(dtype, source);
  return ops::bitcast(dtype, source);
}

}  // namespace

OperatorTable elementwise_operators() {
  return {
      {"Abs", unary_op<Op::Abs>},
      {"Acos", unary_op<Op::Acos>},
      {"Acosh", unary_op<Op::Acosh>},
      {"Add", binary_op<Op::Add>},
      {"And", binary_op<Op::And>},
      {"Asin", unary_op<Op::Asin>},
      {"Asinh", unary_op<Op::Asinh>},
      {"Atan", unary_op<Op::Atan>},
      {"Atanh", unary_op<Op::Atanh>},
      {"BitCast", bit_cast},
      {"BitShift", bit_shift},
      {"BitwiseAnd", binary_op<Op::And>},
      {"BitwiseNot", unary_op<Op::Not>},
      {"BitwiseOr", binary_op<Op::Or>},
      {"BitwiseXor", binary_op<Op::Xor>},
      {"Cast", convert_cast},
      {"CastLike", cast_like},
      {"Ceil", unary_op<Op::Ceil>},
      {"Celu", celu},
      {"Clip", clip},
      {"Cos", unary_op<Op::Cos>},
      {"Cosh", unary_op<Op::Cosh>},
      {"Div", binary_op<Op::Div>},
      {"Elu", [](Call& c) { return named_activation(c, "Elu"); }},
      {"Equal", [](Call& c) { return ops::equal(c.input(0), second_operand(c)); }},
      {"Erf", unary_op<Op::Erf>},
      {"Exp", unary_op<Op::Exp>},
      {"Expm1", unary_op<Op::Expm1>},
      {"Floor", unary_op<Op::Floor>},
      {"GeGLU", [](Call& c) { return gated(c, gelu(c)); }},
      {"Gelu", gelu},
      {"Greater", swapped_op<Op::Lt>},
      {"GreaterOrEqual", swapped_op<Op::Le>},
      {"HardSigmoid", [](Call& c) { return named_activation(c, "HardSigmoid"); }},
      {"HardSwish", on_floats<hard_swish>},
      {"IsInf", is_infinite},
      {"IsNaN", is_not_a_number},
      {"LeakyRelu", [](Call& c) { return named_activation(c, "LeakyRelu"); }},
      {"Less", binary_op<Op::Lt>},
      {"LessOrEqual", binary_op<Op::Le>},
      {"Log", unary_op<Op::Log>},
      {"Log1p", unary_op<Op::Log1p>},
      {"Max", variadic_op<Op::Max>},
      {"Mean", mean_of_inputs},
      {"Min", variadic_op<Op::Min>},
      {"Mish", on_floats<mish>},
      {"Mod", modulo},
      {"Mul", binary_op<Op::Mul>},
      {"Neg", unary_op<Op::Neg>},
      {"Not", unary_op<Op::Not>},
      {"Or", binary_op<Op::Or>},
      {"PRelu", prelu},
      {"Pow", power},
      {"Reciprocal", on_floats<reciprocal>},
      {"Relu", on_numbers<ops::relu>},
      {"Round", unary_op<Op::Round>},
      {"Selu", selu},
      {"Shrink", shrink},
      {"Sigmoid", on_floats<ops::sigmoid>},
      {"Sign", on_numbers<ops::sign>},
      {"Sin", unary_op<Op::Sin>},
      {"Sinh", unary_op<Op::Sinh>},
      {"Softplus", on_floats<ops::softplus>},
      {"Softsign", on_floats<ops::softsign>},
      {"Sqrt", unary_op<Op::Sqrt>},
      {"Sub", binary_op<Op::Sub>},
      {"Sum", variadic_op<Op::Add>},
      {"SwiGLU", [](Call& c) { return gated(c, swish(c, 1)); }},
      {"Swish", [](Call& c) { return swish(c, 1); }},
      {"Tan", unary_op<Op::Tan>},
      {"Tanh", unary_op<Op::Tanh>},
      {"ThresholdedRelu", [](Call& c) { return named_activation(c, "ThresholdedRelu"); }},
      {"Where", [](Call& c) { return ops::where(c.input(0), c.input(1), c.input(2)); }},
      {"Xor", binary_op<Op::Xor>},
      {"com.microsoft.BiasAdd", variadic_op<Op::Add>},
      {"com.microsoft.BiasGelu", with_bias<ops::gelu>},
      {"com.microsoft.BiasSplitGelu", bias_split_gelu},
      {"com.microsoft.FastGelu", with_bias<ops::gelu_tanh>},
      {"com.microsoft.Gelu", on_floats<ops::gelu>},
      {"com.microsoft.QuickGelu", [](Call& c) { return swish(c, 1.702); }},
  };
}

}  // namespace tw::onnx
