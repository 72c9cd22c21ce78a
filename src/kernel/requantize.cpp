#include "kernel/requantize.h"

#include <algorithm>
#include <cmath>
#include <optional>

#include "expr/traverse.h"

namespace tw {
namespace {

/// Added to a small number, this rounds it to an integer, which it leaves in the low bits.
constexpr double kRounder = 0x1.8p23;
/// With a scale from this to its reciprocal, nothing that affects a level overflows or underflows.
constexpr double kLeastScale = 0x1p-60;

struct Requantization {
  Expr shifted;  ///< Float32: `kRounder` plus the level, less the zero point.
  int64_t zero = 0;
};

/// Takes a constant second operand off `expr`.
std::optional<double> peel(Expr& expr, Op op) {
  if (expr.op() != op || !expr.arg(1).is_const()) return std::nullopt;
  const double operand = expr.arg(1).value().as_float();
  expr = expr.arg(0);
  return operand;
}

std::optional<Requantization> as_requantization(Expr level) {
  const DType dtype = level.dtype();
  if (level.op() != Op::Cast || (dtype != DType::U8 && dtype != DType::I8) ||
      level.arg(0).dtype() != DType::F32)
    return std::nullopt;
  const auto low = static_cast<double>(lowest(dtype).as_int());
  const auto high = static_cast<double>(highest(dtype).as_int());
  Expr x = level.arg(0);
  if (peel(x, Op::Min) != high || peel(x, Op::Max) != low) return std::nullopt;
  const double zero = peel(x, Op::Add).value_or(0);
  if (x.op() != Op::Round || zero != std::clamp(std::round(zero), low, high)) return std::nullopt;
  x = x.arg(0);
  const double scale = peel(x, Op::Div).value_or(0);
  if (!(scale >= kLeastScale && scale <= 1 / kLeastScale)) return std::nullopt;

  // Clamping first keeps Inf out of the division. NaN becomes the level 0, as a cast makes it.
  const auto at_level = [&](double wanted) {
    return constant(DType::F32, (wanted - zero) * scale);
  };
  if (low < 0) x = select(eq(x, x), x, at_level(0));
  x = select(gt(x, at_level(low)), x, at_level(low));
  x = select(lt(x, at_level(high)), x, at_level(high));
  // One correction by the exact remainder gives the correctly rounded quotient.
  const Expr inverse = constant(DType::F32, 1) / scale;
  const Expr estimate = x * inverse;
  const Expr quotient = fma(fma(estimate, -scale, x), inverse, estimate);
  return Requantization{quotient + kRounder, static_cast<int64_t>(zero)};
}

/// `float32(level)` or `float32(int32(level) - zero)`.
Expr dequantized_at_once(Expr value) {
  if (value.op() != Op::Cast || value.dtype() != DType::F32) return value;
  Expr level = value.arg(0);
  int64_t zero = 0;
  if (level.op() == Op::Sub && level.dtype() == DType::I32 && level.arg(1).is_const()) {
    zero = *level.arg(1).as_int();
    level = level.arg(0);
  }
  if (level.op() == Op::Cast && level.dtype() == DType::I32) level = level.arg(0);
  const std::optional<Requantization> found = as_requantization(level);
  return found && found->zero == zero ? found->shifted - kRounder : value;
}

Expr level_from_bits(Expr level) {
  const std::optional<Requantization> found = as_requantization(level);
  return found ? cast(level.dtype(), bitcast(DType::I32, found->shifted) + found->zero) : level;
}

}  // namespace

Expr expand_requantization(Expr root) {
  const auto is_data = [](Expr expr) { return expr.has_load(); };
  return transform(transform(root, is_data, &dequantized_at_once), is_data, &level_from_bits);
}

}  // namespace tw
