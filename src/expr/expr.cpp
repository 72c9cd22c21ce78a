#include "expr/expr.h"

#include <array>

#include "base/error.h"
#include "base/expr_scope.h"
#include "expr/index.h"
#include "expr/intern.h"
#include "expr/simplify.h"

namespace tw {
namespace {

bool is_literal(Expr a) {
  return a.is_const() && (a.dtype() == DType::Index || a.dtype() == DType::F64);
}

/// Gives a literal operand the type of the other one.
void unify_types(Expr& a, Expr& b) {
  if (a.dtype() == b.dtype()) return;
  if (is_literal(a) && (a.dtype() == DType::Index || is_float(b.dtype()))) {
    a = cast(b.dtype(), a);
  } else if (is_literal(b)) {
    b = cast(a.dtype(), b);
  } else if (is_literal(a)) {
    a = cast(b.dtype(), a);
  }
  TW_ASSERT(a.dtype() == b.dtype(), a.dtype(), " and ", b.dtype(), " in one operation");
}

bool is_opaque(DType dtype) {
  return dtype == DType::C64 || dtype == DType::C128 || dtype == DType::String;
}

Expr choose(Op op, Expr condition, Expr if_true, Expr if_false) {
  TW_ASSERT(condition.dtype() == DType::Bool);
  unify_types(if_true, if_false);
  if (const auto known = condition.as_int()) return *known != 0 ? if_true : if_false;
  if (if_true == if_false && !condition.has_check()) return if_true;
  if (condition.op() == Op::Not) return choose(op, condition.arg(0), if_false, if_true);
  return intern(op, if_true.dtype(), {condition, if_true, if_false});
}

}  // namespace

Expr::Expr(DType dtype, Scalar value) {
  // Index constants below this skip the intern table and its lock. A guess.
  constexpr int64_t kSmall = 64;
  static const auto small = [] {
    const ExprScope permanent(nullptr);
    std::array<Expr, kSmall> constants;
    for (int64_t i = 0; i < kSmall; ++i) constants[i] = intern(Op::Const, DType::Index, {}, i);
    return constants;
  }();
  const int64_t bits = value.as_int();
  const bool cached = dtype == DType::Index && bits >= 0 && bits < kSmall;
  *this = cached ? small[bits] : intern(Op::Const, dtype, {}, bits);
}

Expr constant(DType dtype, double value) {
  return {dtype, convert(Scalar::of_float(value), DType::F64, dtype)};
}

Expr int_constant(DType dtype, int64_t value) {
  return {dtype, convert(Scalar::of_int(value), DType::I64, dtype)};
}

Expr boolean(bool value) { return int_constant(DType::Bool, value ? 1 : 0); }

Expr symbol(std::string_view name) { return intern(Op::Symbol, DType::Index, {}, 0, name); }

Expr var(int id, Expr extent) {
  TW_ASSERT(id >= 0 && id < kMaxVars && extent.dtype() == DType::Index && extent.vars() == 0);
  return extent == 1 ? Expr(0) : intern(Op::Var, DType::Index, {&extent, 1}, id);
}

Indices vars_over(const Shape& extents, int first) {
  Indices variables;
  variables.reserve(extents.size());
  for (const Expr extent : extents) variables.push_back(var(first++, extent));
  return variables;
}

Expr load(int tensor, DType dtype, std::span<const Expr> indices) {
  for (const Expr index : indices) TW_ASSERT(index.dtype() == DType::Index, "subscript ", index);
  return intern(Op::Load, dtype, indices, tensor);
}

Expr unary(Op op, Expr a) {
  const DType dtype = a.dtype();
  TW_ASSERT(is_unary(op) && !is_opaque(dtype), name_of(op), " of ", dtype);
  TW_ASSERT(op == Op::Neg || op == Op::Abs || is_float(dtype) == (op != Op::Not), name_of(op),
            " of ", dtype);
  if (a.is_const()) return {dtype, apply(op, dtype, a.value())};
  if (dtype == DType::Index && op == Op::Neg) return a * -1;
  if (dtype == DType::Index && op == Op::Abs) return max(a, -a);
  if (op == Op::Not && a.op() == Op::Not) return a.arg(0);
  return intern(op, dtype, {a});
}

Expr binary(Op op, Expr a, Expr b) {
  unify_types(a, b);
  const DType dtype = a.dtype();
  TW_ASSERT(is_binary(op) && !is_opaque(dtype), name_of(op), " of ", dtype);
  TW_ASSERT(is_float(dtype) ? op < Op::And || op > Op::Shr : op != Op::Atan2, name_of(op), " of ",
            dtype);
  const DType result = is_comparison(op) ? DType::Bool : dtype;
  if (a.is_const() && b.is_const()) return {result, apply(op, dtype, a.value(), b.value())};
  if (dtype == DType::Index) return simplify_index(op, a, b);
  if (dtype == DType::Bool && (op == Op::And || op == Op::Or)) {
    if (a.is_const()) std::swap(a, b);
    if (a == b || b == boolean(op == Op::And)) return a;
    if (b.is_const()) return b;
  }
  return intern(op, result, {a, b});
}

Expr cast(DType to, Expr a) {
  if (a.dtype() == to) return a;
  TW_ASSERT(!is_opaque(to) && !is_opaque(a.dtype()), "cast from ", a.dtype(), " to ", to);
  if (a.is_const()) return {to, convert(a.value(), a.dtype(), to)};
  // A size that was stored in an integer tensor comes back unchanged.
  const bool wide = a.dtype() == DType::I32 || a.dtype() == DType::I64;
  if (to == DType::Index && wide && a.op() == Op::Cast && a.arg(0).dtype() == to) {
    if (a.dtype() == DType::I64 || !a.has_load()) return a.arg(0);
  }
  return intern(Op::Cast, to, {a});
}

Expr bitcast(DType to, Expr a) {
  if (a.dtype() == to) return a;
  TW_ASSERT(byte_size(to) == byte_size(a.dtype()) && to != DType::Bool);
  if (a.is_const()) {
    // A NaN's payload would not survive as a widened constant.
    const Scalar bits = reinterpret(a.value(), a.dtype(), to);
    if (reinterpret(bits, to, a.dtype()) == a.value()) return {to, bits};
  }
  return intern(Op::Bitcast, to, {a});
}

Expr fma(Expr a, Expr b, Expr c) {
  unify_types(a, b);
  unify_types(a, c);
  if (a.is_const() && b.is_const()) return a * b + c;
  return intern(Op::Fma, a.dtype(), {a, b, c});
}

Expr select(Expr condition, Expr if_true, Expr if_false) {
  return choose(Op::Select, condition, if_true, if_false);
}

Expr guard(Expr condition, Expr if_true, Expr if_false) {
  return choose(Op::Guard, condition, if_true, if_false);
}

Expr checked_index(Expr index, Expr lowest, Expr extent, Expr position, std::string_view node) {
  index = cast(DType::Index, index);
  if (provably_le(lowest, index) && provably_lt(index, extent)) return index;
  return intern(Op::CheckedIndex, DType::Index, std::array{index, lowest, extent, position}, 0,
                node);
}

Expr checked_divisor(Expr divisor, Expr position, std::string_view node) {
  if (divisor.as_int().value_or(0) != 0) return divisor;
  return intern(Op::CheckedDivisor, divisor.dtype(), std::array{divisor, position}, 0, node);
}

Expr piecewise(Expr index, std::span<const Expr> ends, std::span<const Expr> pieces) {
  TW_ASSERT(!pieces.empty() && ends.size() + 1 >= pieces.size());
  if (pieces.size() == 1) return pieces[0];
  const size_t half = pieces.size() / 2;
  return guard(lt(index, ends[half - 1]), piecewise(index, ends, pieces.first(half)),
               piecewise(index, ends.subspan(half), pieces.subspan(half)));
}

Expr piecewise(Expr index, std::span<const Expr> pieces) {
  std::vector<Expr> ends;
  for (size_t end = 1; end < pieces.size(); ++end) ends.emplace_back(end);
  return piecewise(index, ends, pieces);
}

Expr with_args(Expr original, std::span<const Expr> args) {
  const Op op = original.op();
  if (is_binary(op)) return binary(op, args[0], args[1]);
  if (is_unary(op)) return unary(op, args[0]);
  switch (op) {
    case Op::Var: return var(original.id(), args[0]);
    case Op::Load: return load(original.id(), original.dtype(), args);
    case Op::Cast: return cast(original.dtype(), args[0]);
    case Op::Bitcast: return bitcast(original.dtype(), args[0]);
    case Op::Fma: return fma(args[0], args[1], args[2]);
    case Op::Select:
    case Op::Guard: return choose(op, args[0], args[1], args[2]);
    case Op::CheckedIndex:
      return checked_index(args[0], args[1], args[2], args[3], original.name());
    case Op::CheckedDivisor: return checked_divisor(args[0], args[1], original.name());
    default: return original;
  }
}

}  // namespace tw
