#include "custom/scalars.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <map>

#include "base/spelling.h"
#include "expr/index.h"
#include "ops/scalar_math.h"

namespace tw::custom {
namespace {

constexpr double kLargestIndex = 0x1p48;
constexpr int64_t kMostTerms = 10'000;
constexpr int kDeepestExpr = 200;

using Arguments = std::vector<Expr>;

enum class Takes : uint8_t {
  Anything,
  Truths,
  Numbers,
  Reals,  ///< Whole numbers without a type are converted.
};

struct Function {
  size_t arity = 1;
  Takes takes = Takes::Reals;
  Expr (*apply)(const Arguments&) = nullptr;  ///< Null for those that are one Op of that name.
};

Expr floor_quotient(Expr a, Expr b) {
  return a.dtype() == DType::Index ? a / b : ops::floor_div(a, b);
}

Expr floor_remainder(Expr a, Expr b) {
  return a.dtype() == DType::Index ? a % b : ops::floor_mod(a, b);
}

const std::map<std::string, Function>& functions() {
  using enum Takes;
  using A = const Arguments&;
  static const auto table = [] {
    std::map<std::string, Function> all = {
        {"+", {2, Numbers, [](A a) { return a[0] + a[1]; }}},
        {"-", {2, Numbers, [](A a) { return a.size() == 1 ? -a[0] : a[0] - a[1]; }}},
        {"*", {2, Numbers, [](A a) { return a[0] * a[1]; }}},
        {"/", {2, Reals, [](A a) { return a[0] / a[1]; }}},
        {"//", {2, Numbers, [](A a) { return floor_quotient(a[0], a[1]); }}},
        {"%", {2, Numbers, [](A a) { return floor_remainder(a[0], a[1]); }}},
        {"==", {2, Anything, [](A a) { return eq(a[0], a[1]); }}},
        {"!=", {2, Anything, [](A a) { return ne(a[0], a[1]); }}},
        {"<", {2, Numbers, [](A a) { return lt(a[0], a[1]); }}},
        {"<=", {2, Numbers, [](A a) { return le(a[0], a[1]); }}},
        {">", {2, Numbers, [](A a) { return gt(a[0], a[1]); }}},
        {">=", {2, Numbers, [](A a) { return ge(a[0], a[1]); }}},
        {"and", {2, Truths, [](A a) { return a[0] & a[1]; }}},
        {"or", {2, Truths, [](A a) { return a[0] | a[1]; }}},
        {"not", {1, Truths, [](A a) { return ~a[0]; }}},
        {"where", {3, Anything, [](A a) { return select(a[0], a[1], a[2]); }}},
        {"clamp", {3, Numbers, [](A a) { return clamp(a[0], a[1], a[2]); }}},
        {"relu", {1, Numbers, [](A a) { return ops::relu(a[0]); }}},
        {"sign", {1, Numbers, [](A a) { return ops::sign(a[0]); }}},
        {"sigmoid", {1, Reals, [](A a) { return ops::sigmoid(a[0]); }}},
        {"softplus", {1, Reals, [](A a) { return ops::softplus(a[0]); }}},
        {"is_nan", {1, Reals, [](A a) { return ops::is_nan(a[0]); }}},
        {"abs", {1, Numbers}},
        {"min", {2, Numbers}},
        {"max", {2, Numbers}},
        {"pow", {2, Reals}},
        {"atan2", {2, Reals}},
    };
    for (auto op = static_cast<int>(Op::Sqrt); op <= static_cast<int>(Op::Atanh); ++op)
      all.emplace(name_of(static_cast<Op>(op)), Function());
    return all;
  }();
  return table;
}

std::string type_text(const Number& number) {
  if (!number.untyped) return cat(number.expr.dtype());
  return number.expr.dtype() == DType::Index ? "a whole number" : "a real number";
}

/// The type that `numbers` meet in, and whether it is still open.
std::pair<DType, bool> common_type(std::span<const Number> numbers) {
  const auto typed = std::ranges::find(numbers, false, &Number::untyped);
  if (typed != numbers.end()) return {typed->expr.dtype(), false};
  const auto is_real = [](const Number& number) { return is_float(number.expr.dtype()); };
  return {std::ranges::any_of(numbers, is_real) ? DType::F64 : DType::Index, true};
}

Expr converted(const Number& number, DType dtype, size_t at) {
  const Expr value = number.expr;
  if (value.dtype() == dtype) return value;
  if (!number.untyped || !(is_float(dtype) || (is_integer(dtype) && is_integer(value.dtype())))) {
    throw Mistake{at, cat("this mixes ", dtype, " with ", type_text(number)),
                  "convert one of them, as in float32(x[i])"};
  }
  const Expr result = cast(dtype, value);
  const bool wraps =
      value.is_const() && is_integer(dtype) &&
      (result.as_int() != value.as_int() || (is_unsigned(dtype) && value.as_int() < 0));
  if (wraps) throw Mistake{at, cat(value, " does not fit ", dtype), "convert to a wider type"};
  return result;
}

void check_operand_type(const Word& function, Takes takes, const Number& operand) {
  const DType dtype = operand.expr.dtype();
  const auto refuse = [&](std::string_view wanted, const std::string& fix) {
    throw Mistake{function.at,
                  cat(quote(function.text), " takes ", wanted, ", but got ", type_text(operand)),
                  fix};
  };
  if (dtype > DType::F64 && dtype != DType::Index)
    refuse("real numbers or truths", "only move strings and complex numbers");
  if (takes == Takes::Truths && dtype != DType::Bool)
    refuse("truths", "compare it, as in x[i] != 0");
  if (takes >= Takes::Numbers && dtype == DType::Bool)
    refuse("numbers", "convert it, as in float32(x[i])");
  if (takes == Takes::Reals && !is_float(dtype) && !operand.untyped) {
    refuse("floating-point numbers", cat("convert it, as in float32(x[i])",
                                         function.text == "/" ? ", or divide with //" : ""));
  }
}

/// Checks what the simplifier of indices assumes, and returns the magnitude of the result.
double check_index_operation(const Word& function, std::span<const Number> operands) {
  const bool divides = function.text == "//" || function.text == "%";
  if (divides && !provably_le(1, operands[1].expr)) {
    throw Mistake{function.at, "the divisor may be less than 1", "divide by max(..., 1)"};
  }
  double magnitude = function.text == "*" ? 1 : 0;
  for (const Number& operand : operands) {
    if (function.text == "*") {
      magnitude *= operand.magnitude;
    } else if (function.text == "+" || function.text == "-") {
      magnitude += operand.magnitude;
    } else {
      magnitude = std::max(magnitude, operand.magnitude);
    }
  }
  const auto is_fixed = [](const Number& operand) { return operand.expr.is_const(); };
  const bool negates_literal = operands.size() == 1 && is_fixed(operands[0]);
  if (magnitude > kLargestIndex && !negates_literal) {
    throw Mistake{function.at, "the result may be too large for an index",
                  "compute it in another type, as in int64(i)"};
  }
  return magnitude;
}

[[noreturn]] void refuse_function(const Word& function) {
  std::vector<std::string> names = {"float16", "float32", "float64", "int32", "int64", "bool"};
  for (const auto& [name, known] : functions()) {
    if (name.size() > 2) names.push_back(name);
  }
  throw Mistake{function.at, cat("there is no function ", quote(function.text)),
                cat("the nearest is ", quote(nearest_word(function.text, names)),
                    "; tensors are read with [ ]")};
}

void check_arity(const Word& function, size_t wanted, size_t given) {
  if (given == wanted || function.text == "-") return;
  throw Mistake{function.at,
                cat(quote(function.text), " takes ", wanted, wanted == 1 ? " value" : " values",
                    ", but got ", given),
                "see docs/custom-operators.md"};
}

Number apply_function(const Word& function, const std::vector<Number>& arguments) {
  if (const auto dtype = dtype_named(function.text); dtype && *dtype <= DType::F64) {
    check_arity(function, 1, arguments.size());
    check_operand_type(function, Takes::Anything, arguments[0]);
    return {cast(*dtype, arguments[0].expr)};
  }
  const auto found = functions().find(function.text);
  if (found == functions().end()) refuse_function(function);
  const auto [arity, takes, apply] = found->second;
  check_arity(function, arity, arguments.size());

  Arguments values;
  std::span<const Number> operands = arguments;
  if (function.text == "where") {
    check_operand_type(function, Takes::Truths, arguments[0]);
    values.push_back(arguments[0].expr);
    operands = operands.subspan(1);
  }
  for (const Number& operand : operands) check_operand_type(function, takes, operand);
  auto [dtype, untyped] = common_type(operands);
  if (takes == Takes::Reals && untyped) dtype = DType::F64;
  const double magnitude = dtype == DType::Index ? check_index_operation(function, operands) : 1;
  for (const Number& operand : operands) values.push_back(converted(operand, dtype, function.at));

  Expr result;
  if (apply != nullptr) {
    result = apply(values);
  } else {
    const Op op = op_named(function.text).value();
    result = arity == 1 ? unary(op, values[0]) : binary(op, values[0], values[1]);
  }
  if (untyped && result.is_const()) return untyped_number(result);
  return {result, untyped && result.dtype() != DType::Bool, magnitude};
}

}  // namespace

Number untyped_number(Expr value) {
  const Expr largest = value.op() == Op::Var ? value.arg(0) : value;
  return {value, value.dtype() != DType::Bool,
          std::abs(static_cast<double>(largest.as_int().value_or(2)))};
}

Number parse_number(const Word& digits) {
  const char* const end = digits.text.data() + digits.text.size();
  const auto parse = [&](auto value) {
    const auto [last, error] = std::from_chars(digits.text.data(), end, value);
    if (error == std::errc() && last == end) return untyped_number(value);
    throw Mistake{digits.at, cat(quote(digits.text), " is not a number, or is out of range"),
                  "write it like 12, 0.5 or 1e-3"};
  };
  const bool is_whole = digits.text.find_first_not_of("0123456789") == std::string::npos;
  return is_whole ? parse(int64_t{0}) : parse(0.0);
}

Number call_function(const Word& function, const std::vector<Number>& arguments) {
  Number result = apply_function(function, arguments);
  for (const Number& argument : arguments)
    result.terms += result.expr.is_const() ? 0 : argument.terms;
  if (result.terms > kMostTerms || result.expr.depth() > kDeepestExpr) {
    throw Mistake{function.at, "the expression is too large",
                  "compute parts of it in tensors of their own"};
  }
  return result;
}

Expr with_type_of(Expr element, const Number& fallback, size_t at) {
  return converted(fallback, element.dtype(), at);
}

Expr as_element(const Number& number) {
  if (!number.untyped) return number.expr;
  return cast(is_float(number.expr.dtype()) ? DType::F32 : DType::I64, number.expr);
}

}  // namespace tw::custom
