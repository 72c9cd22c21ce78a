#include "ops/elementwise.h"

#include <algorithm>

#include "expr/index.h"

namespace tw::ops {
namespace {

bool is_defined_on(Op op, DType dtype) {
  const bool is_number = is_integer(dtype) || is_float(dtype);
  switch (op) {
    case Op::And:
    case Op::Or:
    case Op::Xor:
    case Op::Not: return dtype == DType::Bool || is_integer(dtype);
    case Op::Shl:
    case Op::Shr: return is_integer(dtype);
    case Op::Min:
    case Op::Max:
    case Op::Eq:
    case Op::Lt:
    case Op::Le: return dtype == DType::Bool || is_number;
    case Op::Atan2: return is_float(dtype);
    default: return op >= Op::Sqrt ? is_float(dtype) : is_number;
  }
}

void expect_defined_on(Op op, Value x) {
  if (is_defined_on(op, x.dtype())) return;
  reject(x.builder(), cat(name_of(op), " is not defined on ", x.dtype()));
}

bool is_known_nonzero(Value integers) {
  const std::optional<Tensor> known = integers.builder().known_tensor(integers);
  return known && std::ranges::count(known->to_ints(), 0) == 0;
}

DType unsigned_of_size(int bytes) {
  switch (bytes) {
    case 1: return DType::U8;
    case 2: return DType::U16;
    case 4: return DType::U32;
    default: return DType::U64;
  }
}

Value bitcast_to_narrower(DType to, Value x) {
  const int pieces = byte_size(x.dtype()) / byte_size(to);
  const DType wide = unsigned_of_size(byte_size(x.dtype()));
  return x.builder().compute(joined(x.shape(), {pieces}), [&](const Indices& i) {
    const Expr shift = cast(wide, i.back() * (8 * byte_size(to)));
    const Expr bits = binary(Op::Shr, bitcast(wide, x(sublist(i, 0, x.rank()))), shift);
    return bitcast(to, cast(unsigned_of_size(byte_size(to)), bits));
  });
}

Value bitcast_to_wider(DType to, Value x) {
  const int narrow_bytes = byte_size(x.dtype());
  const int pieces = byte_size(to) / narrow_bytes;
  const DType wide = unsigned_of_size(byte_size(to));
  expect_min_rank(x, 1, "the input");
  x.builder().require(eq(x.dim(-1), pieces),
                      cat("the last size of ", x.type(), " must be ", pieces, " to make ", to));
  return x.builder().compute(erased(x.shape(), x.rank() - 1), [&](const Indices& i) {
    Expr bits = zero_of(wide);
    for (int k = 0; k < pieces; ++k) {
      const Expr piece = cast(wide, bitcast(unsigned_of_size(narrow_bytes), x(joined(i, {k}))));
      bits = bits | binary(Op::Shl, piece, 8 * narrow_bytes * k);
    }
    return bitcast(to, bits);
  });
}

}  // namespace

Value scalar(Builder& builder, DType dtype, double value) {
  Tensor tensor(dtype, {});
  tensor.set(0, constant(dtype, value).value());
  return builder.constant(std::move(tensor));
}

Expr only_element(Value x, std::string_view role) {
  const Expr count = product(x.shape());
  if (count != 1) {
    x.builder().require(eq(count, 1), cat(role, " must have one element, but is ", x.type()));
  }
  return x(Indices(x.rank(), 0));
}

Expr zero_element(Builder& builder, DType dtype) {
  // No constant expression is wide enough.
  if (dtype == DType::C128) return builder.constant(Tensor::zeros(dtype, {}))();
  return zero_of(dtype);
}

Value map(const std::vector<Value>& operands, FunctionRef<Expr(std::span<const Expr>)> function) {
  TW_ASSERT(!operands.empty());
  Builder& builder = operands[0].builder();
  Shape shape;
  for (const Value operand : operands) shape = broadcast_shapes(builder, shape, operand.shape());
  return builder.compute(shape, [&](const Indices& i) {
    std::vector<Expr> elements;
    elements.reserve(operands.size());
    for (const Value operand : operands) elements.push_back(broadcast_read(operand, i));
    return function(elements);
  });
}

Value map(Value a, FunctionRef<Expr(Expr)> function) {
  return a.builder().compute(a.shape(), [&](const Indices& i) { return function(a(i)); });
}

Value map(Value a, Value b, FunctionRef<Expr(Expr, Expr)> function) {
  expect_same_dtype(a, b);
  return map({a, b}, [&](std::span<const Expr> x) { return function(x[0], x[1]); });
}

Value map(Value a, Value b, Value c, FunctionRef<Expr(Expr, Expr, Expr)> function) {
  expect_same_dtype(a, b);
  expect_same_dtype(a, c);
  return map({a, b, c}, [&](std::span<const Expr> x) { return function(x[0], x[1], x[2]); });
}

Value unary(Op op, Value x) {
  expect_defined_on(op, x);
  return map(x, [op](Expr element) { return unary(op, element); });
}

Value binary(Op op, Value a, Value b) {
  expect_defined_on(op, a);
  const auto function = [op](Expr x, Expr y) { return binary(op, x, y); };
  return op == Op::Div || op == Op::Mod ? map_division(a, b, function) : map(a, b, function);
}

Value combine(Op op, std::vector<Value> operands) {
  TW_ASSERT(!operands.empty());
  for (size_t gap = 1; gap < operands.size(); gap *= 2) {
    for (size_t k = 0; k + gap < operands.size(); k += 2 * gap) {
      operands[k] = binary(op, operands[k], operands[k + gap]);
    }
  }
  return operands[0];
}

Value map_division(Value a, Value b, FunctionRef<Expr(Expr, Expr)> function) {
  expect_number(a, "the dividend");
  expect_same_dtype(a, b);
  if (is_float(b.dtype()) || is_known_nonzero(b)) return map(a, b, function);
  Builder& builder = a.builder();
  return builder.compute(broadcast_shapes(builder, a.shape(), b.shape()), [&](const Indices& i) {
    const Indices at = broadcast_subscripts(b, i);
    const Expr divisor = checked_divisor(b(at), linearize(at, b.shape()), builder.origin());
    return function(broadcast_read(a, i), divisor);
  });
}

Value special_function(const std::string& name, const std::vector<Value>& operands) {
  expect_float(operands[0], "the input");
  std::vector<Value> inputs;
  for (size_t k = 0; k < operands.size(); ++k) {
    expect_same_dtype(operands[0], operands[k]);
    inputs.push_back(
        map(operands, [k](std::span<const Expr> x) { return cast(DType::F64, x[k]); }));
  }
  const LibraryCall call = {.function = "special_function", .strings = {name}};
  return cast(operands[0].dtype(), inputs[0].builder().add(call, inputs, {inputs[0].type()})[0]);
}

Value cast(DType to, Value x) {
  if (to == x.dtype()) return x;
  if (to > DType::F64 || x.dtype() > DType::F64) {
    reject(x.builder(), cat("cannot convert ", x.dtype(), " to ", to));
  }
  return map(x, [to](Expr element) { return cast(to, element); });
}

Value bitcast(DType to, Value x) {
  if (to == x.dtype()) return x;
  if (to == DType::Bool || to > DType::C64 || x.dtype() > DType::C64) {
    reject(x.builder(), cat("cannot reinterpret ", x.dtype(), " as ", to));
  }
  if (byte_size(to) < byte_size(x.dtype())) return bitcast_to_narrower(to, x);
  if (byte_size(to) > byte_size(x.dtype())) return bitcast_to_wider(to, x);
  return map(x, [to](Expr element) { return bitcast(to, element); });
}

Value where(Value condition, Value if_true, Value if_false) {
  expect_dtype(condition, DType::Bool, "the condition");
  expect_same_dtype(if_true, if_false);
  return map({condition, if_true, if_false},
             [](std::span<const Expr> x) { return select(x[0], x[1], x[2]); });
}

Value along_axis(Value vector, int64_t axis, int rank) {
  expect_rank(vector, 1, "a per-channel argument");
  const int position = normalize_axis(vector.builder(), axis, rank);
  if (position == rank - 1) return vector;
  return vector.builder().compute(joined(vector.shape(), Shape(rank - 1 - position, 1)),
                                  [&](const Indices& i) { return vector(i[0]); });
}

}  // namespace tw::ops
