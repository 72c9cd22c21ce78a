#include "backends/source/scalar_text.h"

#include <array>
#include <charconv>
#include <cmath>

#include "base/error.h"
#include "expr/index.h"

namespace tw {
namespace {

using Text = const std::string&;

const char* infix(Op op) {
  switch (op) {
    case Op::Add: return " + ";
    case Op::Sub: return " - ";
    case Op::Mul: return " * ";
    case Op::Div: return " / ";
    case Op::Mod: return " % ";
    case Op::And: return " & ";
    case Op::Or: return " | ";
    case Op::Xor: return " ^ ";
    case Op::Shl: return " << ";
    case Op::Shr: return " >> ";
    case Op::Eq: return " == ";
    case Op::Lt: return " < ";
    case Op::Le: return " <= ";
    default: TW_UNREACHABLE(name_of(op));
  }
}

std::string math_function(Op op, DType dtype, MathNames names) {
  const std::string_view name = op == Op::Abs     ? "fabs"
                                : op == Op::Mod   ? "fmod"
                                : op == Op::Round ? "rint"
                                                  : name_of(op);
  return cat(name, dtype == DType::F32 && names == MathNames::C ? "f" : "");
}

std::string float_text(Op op, Text function, Text a, Text b) {
  switch (op) {
    case Op::Min: return cat(b, " < ", a, " || ", b, " != ", b, " ? ", b, " : ", a);
    case Op::Max: return cat(b, " > ", a, " || ", b, " != ", b, " ? ", b, " : ", a);
    case Op::Neg: return cat('-', a);
    case Op::Add:
    case Op::Sub:
    case Op::Mul:
    case Op::Div: return cat(a, infix(op), b);
    default: return is_unary(op) ? cat(function, '(', a, ')') : cat(function, '(', a, ", ", b, ')');
  }
}

std::string integer_text(Op op, DType dtype, Text a, Text b) {
  const std::string type = cat('(', value_type(dtype), ')');
  const char* wide = byte_size(dtype) == 8 ? "(u64)" : "(u32)";
  const int bits = 8 * byte_size(dtype);
  const std::string negated = cat(type, "(0 - ", wide, a, ')');
  const bool is_signed = !is_unsigned(dtype);
  if (dtype == DType::Bool && op >= Op::Add && op <= Op::Mul)
    return cat("((", a, infix(op), b, ") & 1) != 0");
  switch (op) {
    case Op::Add:
    case Op::Sub:
    case Op::Mul: return cat(type, '(', wide, a, infix(op), wide, b, ')');
    case Op::Div:
    case Op::Mod:
      return cat(b, " == 0 ? 0 : ",
                 is_signed ? cat(b, " == -1 ? ", op == Op::Div ? negated : "0", " : ") : "", a,
                 infix(op), b);
    case Op::Min: return cat(a, " < ", b, " ? ", a, " : ", b);
    case Op::Max: return cat(a, " < ", b, " ? ", b, " : ", a);
    case Op::Shl:
      return cat("(u64)", b, " < ", bits, " ? ", type, '(', wide, a, " << ", b, ") : 0");
    case Op::Shr:
      return cat("(u64)", b, " < ", bits, " ? ", a, " >> ", b, " : ",
                 is_signed ? cat(a, " >> ", bits - 1) : "0");
    case Op::Pow:
      return cat(is_signed ? cat(b, " < 0 && ", a, " != 1 && ", a, " != -1 ? 0 : ") : "", type,
                 "integer_power((u64)", a, ", (u64)", b, ')');
    case Op::Neg: return dtype == DType::Bool ? a : negated;
    case Op::Abs: return is_signed ? cat(a, " < 0 ? ", negated, " : ", a) : a;
    case Op::Not: return dtype == DType::Bool ? cat('!', a) : cat(type, '~', a);
    default: return cat(a, infix(op), b);
  }
}

std::string index_text(Expr expr, Text type, Text a, Text b) {
  const Op op = expr.op();
  if (op == Op::Div || op == Op::Mod) {
    const bool plain = provably_le(0, expr.arg(0)) && expr.arg(1).as_int().value_or(0) > 0;
    if (plain) return cat(type == "int" ? "(u32)" : "(u64)", a, infix(op), b);
    return cat("floor_", name_of(op), '_', type, '(', a, ", ", b, ')');
  }
  if (op >= Op::Add && op <= Op::Mul && type == "int") return cat(a, infix(op), b);
  return integer_text(op, type == "int" ? DType::I32 : DType::I64, a, b);
}

/// Gives what `convert` does on the host, also for floats beyond the integer's range.
std::string cast_text(DType from, DType to, Text a, MathNames names) {
  if (to == DType::Bool) return cat(a, " != 0");
  if (from == DType::F16) return cat("float_of_half(", a, ')');
  if (to == DType::F16) return cat("half_of_float(", a, ')');
  const std::string type = cat('(', value_type(to), ')');
  if (!is_float(from) || is_float(to)) return cat(type, a);
  const DType through = byte_size(to) == 8 || to == DType::U32 ? DType::I64 : DType::I32;
  const auto power_of_two = [&](int power) {
    return literal(constant(from, std::ldexp(1, power)));
  };
  const std::string whole =
      cat(type, '(', math_function(Op::Abs, from, names), '(', a, ") < ",
          power_of_two(8 * byte_size(through) - 1), " ? (", value_type(through), ')', a, " : ",
          literal(Expr(through, lowest(through))), ')');
  if (to != DType::U64) return whole;
  return cat(a, " >= ", power_of_two(63), " && ", a, " < ", power_of_two(64), " ? (u64)", a, " : ",
             whole);
}

std::string bitcast_text(DType from, DType to, Text a) {
  if (from == DType::F16 || to == DType::F16) return a;
  const std::string bits = is_float(from) ? cat("bits_of_", value_type(from), '(', a, ')') : a;
  return is_float(to) ? cat(value_type(to), "_of_bits(", bits, ')')
                      : cat('(', value_type(to), ')', bits);
}

}  // namespace

std::string_view scalar_functions() {
  return R"(
typedef signed char i8;
typedef unsigned char u8;
typedef short i16;
typedef unsigned short u16;
typedef int i32;
typedef unsigned int u32;
typedef long i64;
typedef unsigned long u64;
typedef struct { u64 low, high; } Pair;

FUNCTION Pair pair_of(u64 low) {
  const Pair pair = {low, 0};
  return pair;
}

#define FLOOR_DIVISION(T)                                                                \
  FUNCTION T floor_div_##T(T a, T b) { return b == 0 ? 0 : a / b - (a % b < 0 ? 1 : 0); } \
  FUNCTION T floor_mod_##T(T a, T b) { return b == 0 ? 0 : a % b + (a % b < 0 ? b : 0); }
FLOOR_DIVISION(int)
FLOOR_DIVISION(i64)

FUNCTION u64 integer_power(u64 base, u64 exponent) {
  u64 result = 1;
  for (; exponent != 0; exponent >>= 1, base *= base) {
    if ((exponent & 1) != 0) result *= base;
  }
  return result;
}
)";
}

std::string stored_type(DType dtype) {
  TW_ASSERT(dtype != DType::BF16);
  // Float16 is held as its bits, and only where the dialect has functions that convert them.
  if (dtype == DType::F16) return "u16";
  if (is_float(dtype)) return dtype == DType::F32 ? "float" : "double";
  if (dtype == DType::C128) return "Pair";
  return cat(is_unsigned(dtype) ? 'u' : 'i', 8 * byte_size(dtype));
}

std::string value_type(DType dtype) { return dtype == DType::Bool ? "bool" : stored_type(dtype); }

std::string literal(Expr constant) {
  const DType dtype = constant.dtype();
  const int64_t bits = constant.value().as_int();
  if (dtype == DType::Bool) return bits != 0 ? "true" : "false";
  if (dtype == DType::C128) return cat("pair_of(", static_cast<uint64_t>(bits), "UL)");
  if (!is_float(dtype)) {
    if (bits == INT64_MIN) return cat("((", stored_type(dtype), ")0x8000000000000000UL)");
    return cat("((", stored_type(dtype), ')', bits, ')');
  }
  const double number = constant.value().as_float();
  const bool single = dtype == DType::F32;
  if (!std::isfinite(number)) {
    return single ? cat("float_of_bits(", std::bit_cast<uint32_t>(static_cast<float>(number)), "U)")
                  : cat("double_of_bits(", static_cast<uint64_t>(bits), "UL)");
  }
  std::array<char, 32> digits{};
  char* const first = digits.data();
  char* const last = first + digits.size();
  std::string text(first, single ? std::to_chars(first, last, static_cast<float>(number)).ptr
                                 : std::to_chars(first, last, number).ptr);
  if (text.find_first_of(".e") == std::string::npos) text += ".0";
  if (single) text += 'f';
  return std::signbit(number) ? cat('(', text, ')') : text;
}

std::string operation_text(Expr expr, std::span<const std::string> operands, Text index_type,
                           MathNames names) {
  const Op op = expr.op();
  const DType from = expr.arg(0).dtype();
  Text a = operands.front();
  Text b = operands.back();
  if (op == Op::Cast) return cast_text(from, expr.dtype(), a, names);
  if (op == Op::Bitcast) return bitcast_text(from, expr.dtype(), a);
  if (op == Op::Fma)
    return cat(math_function(op, from, names), '(', a, ", ", operands[1], ", ", b, ')');
  if (is_comparison(op)) return cat(a, infix(op), b);
  if (is_float(from)) return float_text(op, math_function(op, from, names), a, b);
  return from == DType::Index ? index_text(expr, index_type, a, b) : integer_text(op, from, a, b);
}

}  // namespace tw
