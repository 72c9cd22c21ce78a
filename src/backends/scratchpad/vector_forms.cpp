#include "backends/scratchpad/vector_forms.h"

#include <cmath>
#include <unordered_map>

#include "expr/traverse.h"
#include "kernel/vector_math.h"

namespace tw::scratchpad {
namespace {

bool is_byte_type(DType dtype) { return dtype == DType::I8 || dtype == DType::U8; }

/// 1 or 0.
Expr as_number(Expr condition) { return cast(DType::F32, condition); }

class VectorForms {
 public:
  /// With `approximates`, a quotient may be an ulp off, and its divisor is a moderate number.
  VectorForms(Expr lanes, const Dialect& dialect, bool approximates)
      : lanes_(lanes), dialect_(dialect), approximates_(approximates) {}

  Expr operator()(Expr expr) {
    if (!varies(expr)) return expr;
    if (const auto found = done_.find(expr); found != done_.end()) return found->second;
    const Expr result = expr.op() == Op::Load    ? of_load(expr)
                        : expr.op() == Op::Guard ? of_guard(expr)
                                                 : expand(with_new_operands(expr));
    return done_[expr] = result;
  }

 private:
  [[nodiscard]] bool varies(Expr expr) const { return expr.uses_var(lanes_.id()); }
  [[nodiscard]] bool has(Op op) const {
    return dialect_.find(op, DType::F32, DType::F32) != nullptr;
  }
  [[nodiscard]] bool casts(DType from, DType to) const {
    return dialect_.find(Op::Cast, from, to) != nullptr;
  }
  [[nodiscard]] bool has_reciprocal() const {
    return dialect_.find(Op::Pow, DType::F32, DType::F32, Operands::WithScalar) != nullptr;
  }

  Expr with_new_operands(Expr expr) {
    std::vector<Expr> operands;
    for (const Expr operand : expr.args()) operands.push_back((*this)(operand));
    return std::ranges::equal(operands, expr.args()) ? expr : with_args(expr, operands);
  }

  /// Main memory has a byte for a condition.
  [[nodiscard]] Expr of_load(Expr read) const {
    if (read.dtype() != DType::Bool || read.id() < 0 || !casts(DType::I8, DType::F32)) return read;
    return lt(0, cast(DType::F32, bitcast(DType::I8, load(read.id(), DType::U8, read.args()))));
  }

  /// Padding around arithmetic becomes padding of each read, which copies do, and then a select.
  Expr of_guard(Expr guarded) {
    const Expr condition = guarded.arg(0);
    const auto is_bare = [&](Expr arm) { return arm.op() == Op::Load || !varies(arm); };
    const auto is_simple = [](Expr arm) {
      return !arm.has_guard() && !arm.has_check() &&
             std::ranges::none_of(loads_in(arm), [](Expr read) {
               return read.id() < 0 || read.arg(0).has_load() || read.dtype() == DType::Bool ||
                      byte_size(read.dtype()) > 4;
             });
    };
    const std::span<const Expr> arms = guarded.args().subspan(1);
    const DType dtype = guarded.dtype();
    if (varies(condition) || condition.has_load() || std::ranges::all_of(arms, is_bare) ||
        !std::ranges::all_of(arms, is_simple) || (dtype != DType::F32 && !is_byte_type(dtype)))
      return guarded;
    const auto safe = [&](int arm) {
      const Expr value = replace_loads(guarded.arg(arm), [&](Expr read) {
        const Expr zero = constant(read.dtype(), 0);
        return arm == 1 ? guard(condition, read, zero) : guard(condition, zero, read);
      });
      return dtype == DType::F32 ? value : cast(DType::I32, value);
    };
    return (*this)(cast(dtype, select(condition, safe(1), safe(2))));
  }

  [[nodiscard]] Expr expand(Expr expr) const {
    if (expr.op() == Op::Cast) return converted(expr.dtype(), expr.arg(0));
    if (expr.op() == Op::Sub && expr.dtype() == DType::I32) return minus(expr.arg(0), expr.arg(1));
    if (expr.dtype() != DType::F32 || expr.args().empty()) return expr;
    const Expr a = expr.arg(0);
    switch (expr.op()) {
      case Op::Neg: return a * -1;
      case Op::Fma: return a * expr.arg(1) + expr.arg(2);
      case Op::Sub: return minus(a, expr.arg(1));
      case Op::Div: return quotient(a, expr.arg(1));
      case Op::Ceil: return has(Op::Ceil) || !has(Op::Floor) ? expr : floor(a * -1) * -1;
      case Op::Round: return has(Op::Round) ? expr : rounded(a);
      case Op::Tanh:
      case Op::Erf: {
        // The hole keeps the operand's own functions from being expanded.
        const Expr hole = load(0, DType::F32, Indices{lanes_});
        const Expr formula =
            VectorForms(lanes_, dialect_, true)(expand_math(unary(expr.op(), hole)));
        return replace_loads(formula, [&](Expr) { return a; });
      }
      default: return expr;
    }
  }

  /// Only sums and products take a scalar.
  [[nodiscard]] Expr minus(Expr a, Expr b) const {
    if (varies(a) == varies(b)) return a - b;
    return a + (varies(b) ? b * -1 : -b);
  }

  [[nodiscard]] Expr reciprocal(Expr x) const { return varies(x) ? pow(x, -1) : 1 / x; }

  /// The upper half of the digits, by Veltkamp's method. Products of halves are exact.
  [[nodiscard]] Expr upper_half(Expr x) const {
    const Expr spread = x * 4097;
    return minus(spread, minus(spread, x));
  }

  /// A product with the reciprocal is not enough: 49 / 49 would floor to 0. So its exact residual
  /// corrects it, unless that is NaN or has underflowed. Extreme divisors are scaled first, with
  /// their dividends.
  [[nodiscard]] Expr quotient(Expr a, Expr b) const {
    int exponent = 0;
    if (b.is_const() && std::frexp(b.value().as_float(), &exponent) == 0.5 &&
        std::abs(exponent) < 100)
      return a * (1 / b);
    if (has(Op::Div) || !has_reciprocal()) return a / b;
    if (approximates_) return a * reciprocal(b);
    const Expr is_tiny = as_number(lt(abs(b), 0x1p-60));
    const Expr is_huge = as_number(lt(0x1p60, abs(b)));
    const Expr scale =
        is_tiny * 0x1p64 + minus(constant(DType::F32, 1), is_huge) + is_huge * 0x1p-64;
    if (scale != constant(DType::F32, 1)) {
      a = a * scale;
      b = b * scale;
    }
    const Expr guess = a * reciprocal(b);
    Expr residual = a;
    for (const Expr left : {upper_half(guess), minus(guess, upper_half(guess))}) {
      for (const Expr right : {upper_half(b), minus(b, upper_half(b))})
        residual = minus(residual, left * right);
    }
    return select(lt(0x1p-144, abs(residual)), guess + residual * reciprocal(b), guess);
  }

  /// A sum with 2^23 has no fraction.
  [[nodiscard]] static Expr rounded(Expr x) {
    const Expr size = abs(x) + 0x1p23 + -0x1p23;
    return select(lt(0, abs(x)) & lt(abs(x), 0x1p23), size * (as_number(lt(x, 0)) * -2 + 1), x);
  }

  /// Casts that the unit lacks go by way of float32 and int32.
  [[nodiscard]] Expr converted(DType to, Expr x) const {
    const DType from = x.dtype();
    const bool is_small = is_byte_type(from) || from == DType::Bool;
    if (!casts(DType::F32, DType::I32))
      return from == DType::F32 && to == DType::Bool ? ne(x, 0) : cast(to, x);
    if (from == DType::F32 && to == DType::I32)
      return cast(to, select(lt(abs(x), 0x1p31), x, -0x1p31));
    if (from == DType::U8 && to == DType::F32 && !casts(from, to)) {
      const Expr as_signed = cast(to, bitcast(DType::I8, x));
      return as_signed + as_number(lt(as_signed, 0)) * 256;
    }
    if (is_small && to == DType::I32) return cast(to, converted(DType::F32, x));
    if (is_byte_type(to) && (from == DType::F32 || from == DType::Bool))
      return cast(to, converted(DType::I32, x));
    if (to == DType::Bool && (is_small || from == DType::I32 || from == DType::F32))
      return ne(converted(DType::F32, x), 0);
    return is_byte_type(from) && is_byte_type(to) ? bitcast(to, x) : cast(to, x);
  }

  Expr lanes_;
  const Dialect& dialect_;
  bool approximates_;
  std::unordered_map<Expr, Expr> done_;
};

}  // namespace

Expr for_vector_unit(Expr expr, Expr lanes, const Dialect& dialect) {
  return VectorForms(lanes, dialect, false)(expr);
}

}  // namespace tw::scratchpad
