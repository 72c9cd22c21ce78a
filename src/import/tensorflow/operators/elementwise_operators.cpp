#include "import/tensorflow/operators/families.h"
#include "ops/complex.h"
#include "ops/elementwise.h"
#include "ops/search.h"

namespace tw::tf {
namespace {

template <Op kOp>
Value unary_row(OpContext& op) {
  return ops::unary(kOp, op.input(0));
}

template <Op kOp>
Value binary_row(OpContext& op) {
  return ops::binary(kOp, op.input(0), op.input(1));
}

template <Op kOp>
Value swapped_row(OpContext& op) {
  return ops::binary(kOp, op.input(1), op.input(0));
}

Value of_number(OpContext& op, FunctionRef<Expr(Expr)> function) {
  ops::expect_number(op.input(0), "the input");
  return ops::map(op.input(0), function);
}

Value of_float(OpContext& op, FunctionRef<Expr(Expr)> function) {
  ops::expect_float(op.input(0), "the input");
  return ops::map(op.input(0), function);
}

Value of_numbers(OpContext& op, FunctionRef<Expr(Expr, Expr)> function) {
  ops::expect_number(op.input(0), "the input");
  return ops::map(op.input(0), op.input(1), function);
}

Value of_floats(OpContext& op, FunctionRef<Expr(Expr, Expr)> function) {
  ops::expect_float(op.input(0), "the input");
  return ops::map(op.input(0), op.input(1), function);
}

Value division(OpContext& op, FunctionRef<Expr(Expr, Expr)> function) {
  return ops::map_division(op.input(0), op.input(1), function);
}

/// 0 where `factor` is, even if `result` is not a number there.
Expr zero_with(Expr factor, Expr result) { return select(eq(factor, 0), 0, result); }

Expr squared(Expr x) { return x * x; }
Expr relu6(Expr x) { return clamp(x, 0, 6); }
Expr selu(Expr x) { return ops::elu(x, 1.6732632423543772) * 1.0507009873554805; }
Expr rounded(Expr x) { return is_float(x.dtype()) ? unary(Op::Round, x) : x; }
Expr truncated_div(Expr a, Expr b) { return is_float(a.dtype()) ? unary(Op::Trunc, a / b) : a / b; }
Expr div_no_nan(Expr a, Expr b) { return zero_with(b, a / b); }
Expr mul_no_nan(Expr a, Expr b) { return zero_with(b, a * b); }
Expr x_div_y(Expr x, Expr y) { return zero_with(x, x / y); }
Expr x_log_y(Expr x, Expr y) { return zero_with(x, x * log(y)); }
Expr x_log1p_y(Expr x, Expr y) { return zero_with(x, x * unary(Op::Log1p, y)); }

/// Neighbouring floats of one sign have neighbouring bit patterns.
Expr next_after(Expr from, Expr toward) {
  const int bytes = byte_size(from.dtype());
  const DType narrow = bytes == 2 ? DType::I16 : DType::I32;
  const DType bits = bytes == 8 ? DType::I64 : narrow;
  const Expr grows = eq(gt(toward, from), gt(from, 0)) | eq(from, 0);
  const Expr start = bitcast(bits, select(eq(from, 0), ops::sign(toward) * 0, from));
  const Expr next = bitcast(from.dtype(), select(grows, start + 1, start - 1));
  return select(lt(from, toward) | gt(from, toward), next, max(from, toward));
}

/// TensorFlow clamps the count.
template <Op kOp>
Value shift(OpContext& op) {
  ops::expect_integer(op.input(0), "the input");
  return of_numbers(op, [](Expr x, Expr count) {
    return binary(kOp, x, clamp(count, 0, 8 * byte_size(x.dtype()) - 1));
  });
}

Value leaky_relu(OpContext& op) {
  const double alpha = op.float_attr("alpha", 0.2F);
  return of_float(op, [&](Expr x) { return ops::leaky_relu(x, alpha); });
}

bool cannot_broadcast(Value a, Value b) {
  for (int k = 1; k <= std::min(a.rank(), b.rank()); ++k) {
    const int64_t left = a.dim(-k).as_int().value_or(1);
    const int64_t right = b.dim(-k).as_int().value_or(1);
    if (left != 1 && right != 1 && left != right) return true;
  }
  return false;
}

Value equal(OpContext& op) {
  if (!op.bool_attr("incompatible_shape_error", true) &&
      cannot_broadcast(op.input(0), op.input(1))) {
    return ops::scalar(op.builder(), DType::Bool, 0);
  }
  return ops::equal(op.input(0), op.input(1));
}

Value approximate_equal(OpContext& op) {
  const double tolerance = op.float_attr("tolerance", 1e-5F);
  return of_floats(op, [&](Expr a, Expr b) { return lt(abs(a - b), tolerance); });
}

Value convert_cast(OpContext& op) {
  const Value x = op.input(0);
  const DType to = op.type_attr("DstT");
  const bool loses_digits = is_float(x.dtype()) && is_float(to) && x.dtype() != to &&
                            byte_size(to) <= byte_size(x.dtype());
  if (op.bool_attr("Truncate", false) && loses_digits) op.unsupported("Truncate between floats");
  const bool is_complex = ops::is_complex(to) || ops::is_complex(x.dtype());
  return is_complex ? cast_complex(to, x) : ops::cast(to, x);
}

Value clip_by_value(OpContext& op) {
  ops::expect_number(op.input(0), "the input");
  return ops::map(op.input(0), op.input(1), op.input(2),
                  [](Expr x, Expr low, Expr high) { return max(min(x, high), low); });
}

/// Unlike SelectV2, it lines a vector of conditions up with the first axis.
Value select_v1(OpContext& op) {
  Value condition = op.input(0);
  const Shape shape = ops::same_shape(op.builder(), op.input(1).shape(), op.input(2).shape());
  if (condition.rank() == 1) {
    ops::same_shape(op.builder(), condition.shape(), ops::sublist(shape, 0, 1));
    condition = ops::along_axis(condition, 0, op.input(1).rank());
  } else if (condition.rank() > 1) {
    ops::same_shape(op.builder(), condition.shape(), shape);
  }
  return ops::where(condition, op.input(1), op.input(2));
}

Value add_n(OpContext& op) {
  op.ignore_attrs({"shape"});
  const std::vector<Value> terms = input_list(op);
  for (const Value term : terms) ops::same_shape(op.builder(), terms[0].shape(), term.shape());
  return ops::combine(Op::Add, terms);
}

Value bias_add(OpContext& op) {
  const Value x = op.input(0);
  ops::expect_min_rank(x, 1, "the input");
  const int axis = channels_first(op) && x.rank() > 1 ? 1 : x.rank() - 1;
  ops::same_shape(op.builder(), op.input(1).shape(), {x.dim(axis)});
  return ops::add(x, ops::along_axis(op.input(1), axis, x.rank()));
}

Value cross(OpContext& op) {
  const Value a = op.input(0);
  const Value b = op.input(1);
  ops::expect_number(a, "the input");
  ops::expect_min_rank(a, 1, "the input");
  ops::expect_same_dtype(a, b);
  const Shape shape = ops::same_shape(op.builder(), a.shape(), b.shape());
  op.builder().require(eq(shape.back(), 3), cat("the last size of ", shape, " must be 3"));
  return op.builder().compute(shape, [&](const Indices& i) {
    const Indices next = ops::replaced(i, a.rank() - 1, (i.back() + 1) % 3);
    const Indices last = ops::replaced(i, a.rank() - 1, (i.back() + 2) % 3);
    return a(next) * b(last) - a(last) * b(next);
  });
}

}  // namespace

void add_elementwise_operators(Registry& registry) {
  static constexpr auto kRows = std::to_array<Simple>({
      {"Abs", unary_row<Op::Abs>},
      {"Acos", unary_row<Op::Acos>},
      {"Acosh", unary_row<Op::Acosh>},
      {"Asin", unary_row<Op::Asin>},
      {"Asinh", unary_row<Op::Asinh>},
      {"Atan", unary_row<Op::Atan>},
      {"Atanh", unary_row<Op::Atanh>},
      {"Bitcast", [](OpContext& op) { return ops::bitcast(op.type_attr("type"), op.input(0)); }},
      {"Cast", convert_cast},
      {"Ceil", unary_row<Op::Ceil>},
      {"Cos", unary_row<Op::Cos>},
      {"Cosh", unary_row<Op::Cosh>},
      {"Elu", [](OpContext& op) { return of_float(op, [](Expr x) { return ops::elu(x, 1); }); }},
      {"Erf", unary_row<Op::Erf>},
      {"Erfc", unary_row<Op::Erfc>},
      {"Exp", unary_row<Op::Exp>},
      {"Expm1", unary_row<Op::Expm1>},
      {"Floor", unary_row<Op::Floor>},
      {"Inv", [](OpContext& op) { return of_float(op, [](Expr x) { return 1 / x; }); }},
      {"Invert", unary_row<Op::Not>},
      {"IsFinite", [](OpContext& op) { return of_float(op, &ops::is_finite); }},
      {"IsInf", [](OpContext& op) { return of_float(op, &ops::is_inf); }},
      {"IsNan", [](OpContext& op) { return of_float(op, &ops::is_nan); }},
      {"LeakyRelu", leaky_relu},
      {"Lgamma", unary_row<Op::Lgamma>},
      {"Log", unary_row<Op::Log>},
      {"Log1p", unary_row<Op::Log1p>},
      {"LogicalNot", unary_row<Op::Not>},
      {"Neg", unary_row<Op::Neg>},
      {"Reciprocal", [](OpContext& op) { return of_float(op, [](Expr x) { return 1 / x; }); }},
      {"Relu", [](OpContext& op) { return of_number(op, &ops::relu); }},
      {"Relu6", [](OpContext& op) { return of_number(op, &relu6); }},
      {"Rint", unary_row<Op::Round>},
      {"Round", [](OpContext& op) { return of_number(op, &rounded); }},
      {"Rsqrt", [](OpContext& op) { return of_float(op, [](Expr x) { return 1 / sqrt(x); }); }},
      {"Selu", [](OpContext& op) { return of_float(op, &selu); }},
      {"Sigmoid", [](OpContext& op) { return of_float(op, &ops::sigmoid); }},
      {"Sign", [](OpContext& op) { return of_number(op, &ops::sign); }},
      {"Sin", unary_row<Op::Sin>},
      {"Sinh", unary_row<Op::Sinh>},
      {"Softplus", [](OpContext& op) { return of_float(op, &ops::softplus); }},
      {"Softsign", [](OpContext& op) { return of_float(op, &ops::softsign); }},
      {"Sqrt", unary_row<Op::Sqrt>},
      {"Square", [](OpContext& op) { return of_number(op, &squared); }},
      {"Tan", unary_row<Op::Tan>},
      {"Tanh", unary_row<Op::Tanh>},
      // Two operands.
      {"Add", binary_row<Op::Add>},
      {"AddV2", binary_row<Op::Add>},
      {"ApproximateEqual", approximate_equal},
      {"Atan2", binary_row<Op::Atan2>},
      {"BiasAdd", bias_add},
      {"BiasAddV1", bias_add},
      {"BitwiseAnd", binary_row<Op::And>},
      {"BitwiseOr", binary_row<Op::Or>},
      {"BitwiseXor", binary_row<Op::Xor>},
      {"Cross", cross},
      {"Div", binary_row<Op::Div>},
      {"DivNoNan", [](OpContext& op) { return of_floats(op, &div_no_nan); }},
      {"Equal", equal},
      {"FloorDiv", [](OpContext& op) { return division(op, &ops::floor_div); }},
      {"FloorMod", [](OpContext& op) { return division(op, &ops::floor_mod); }},
      {"Greater", swapped_row<Op::Lt>},
      {"GreaterEqual", swapped_row<Op::Le>},
      {"LeftShift", shift<Op::Shl>},
      {"Less", binary_row<Op::Lt>},
      {"LessEqual", binary_row<Op::Le>},
      {"LogicalAnd", binary_row<Op::And>},
      {"LogicalOr", binary_row<Op::Or>},
      {"Maximum", binary_row<Op::Max>},
      {"Minimum", binary_row<Op::Min>},
      {"Mod", binary_row<Op::Mod>},
      {"Mul", binary_row<Op::Mul>},
      {"MulNoNan", [](OpContext& op) { return of_floats(op, &mul_no_nan); }},
      {"NextAfter", [](OpContext& op) { return of_floats(op, &next_after); }},
      {"NotEqual", [](OpContext& op) { return ops::unary(Op::Not, equal(op)); }},
      {"Pow", binary_row<Op::Pow>},
      {"RealDiv", binary_row<Op::Div>},
      {"RightShift", shift<Op::Shr>},
      {"SquaredDifference",
       [](OpContext& op) { return of_numbers(op, [](Expr a, Expr b) { return squared(a - b); }); }},
      {"Sub", binary_row<Op::Sub>},
      {"TruncateDiv", [](OpContext& op) { return division(op, &truncated_div); }},
      {"TruncateMod", binary_row<Op::Mod>},
      {"Xdivy", [](OpContext& op) { return of_floats(op, &x_div_y); }},
      {"Xlog1py", [](OpContext& op) { return of_floats(op, &x_log1p_y); }},
      {"Xlogy", [](OpContext& op) { return of_floats(op, &x_log_y); }},
      // More operands.
      {"AccumulateNV2", add_n},
      {"AddN", add_n},
      {"ClipByValue", clip_by_value},
      {"Select", select_v1},
      {"SelectV2", [](OpContext& op) { return ops::where(op.input(0), op.input(1), op.input(2)); }},
  });
  add_rows(registry, kRows);
}

}  // namespace tw::tf
