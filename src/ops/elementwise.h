#pragma once

#include <span>
#include <vector>

#include "ops/arguments.h"
#include "ops/broadcast.h"
#include "ops/scalar_math.h"

namespace tw::ops {

/// A tensor of rank 0.
[[nodiscard]] Value scalar(Builder& builder, DType dtype, double value);
/// The element of a tensor that has exactly one, whatever its rank.
[[nodiscard]] Expr only_element(Value x, std::string_view role);
/// As `zero_of`, for any type of tensor.
[[nodiscard]] Expr zero_element(Builder& builder, DType dtype);

/// Applies a function to corresponding elements, with broadcasting:
///
///     map(a, b, [](Expr x, Expr y) { return (x - y) * (x - y); })
///     map(a, &sigmoid)
///
/// The result has the type that the function returns. The caller checks the operands' types.
[[nodiscard]] Value map(const std::vector<Value>& operands,
                        FunctionRef<Expr(std::span<const Expr>)> function);
[[nodiscard]] Value map(Value a, FunctionRef<Expr(Expr)> function);
/// Requires both operands to have one type.
[[nodiscard]] Value map(Value a, Value b, FunctionRef<Expr(Expr, Expr)> function);
/// Requires all three operands to have one type.
[[nodiscard]] Value map(Value a, Value b, Value c, FunctionRef<Expr(Expr, Expr, Expr)> function);

/// One scalar operation on every element. Types that the operation lacks are refused, and an
/// integer division by zero fails the request.
[[nodiscard]] Value unary(Op op, Value x);
[[nodiscard]] Value binary(Op op, Value a, Value b);
/// `binary` over one or more operands, as a balanced tree.
[[nodiscard]] Value combine(Op op, std::vector<Value> operands);

[[nodiscard]] inline Value add(Value a, Value b) { return binary(Op::Add, a, b); }
[[nodiscard]] inline Value subtract(Value a, Value b) { return binary(Op::Sub, a, b); }
[[nodiscard]] inline Value multiply(Value a, Value b) { return binary(Op::Mul, a, b); }
[[nodiscard]] inline Value divide(Value a, Value b) { return binary(Op::Div, a, b); }

/// As `map`, for a function that divides by its second operand, such as `floor_mod`. An integer
/// zero there fails the request.
[[nodiscard]] Value map_division(Value a, Value b, FunctionRef<Expr(Expr, Expr)> function);

/// One of the functions that library/special_functions.h lists, with broadcasting.
[[nodiscard]] Value special_function(const std::string& name, const std::vector<Value>& operands);

/// Between numbers and Bool.
[[nodiscard]] Value cast(DType to, Value x);
/// Reinterprets the bytes. A narrower type adds a last axis, and a wider one consumes it.
[[nodiscard]] Value bitcast(DType to, Value x);
/// `if_true` where `condition` holds and `if_false` elsewhere, with broadcasting.
[[nodiscard]] Value where(Value condition, Value if_true, Value if_false);

/// A vector, shaped to lie along `axis` when it is broadcast to `rank` axes.
[[nodiscard]] Value along_axis(Value vector, int64_t axis, int rank);

}  // namespace tw::ops
