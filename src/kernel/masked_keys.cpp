#include "kernel/masked_keys.h"

#include <algorithm>
#include <cmath>

#include "expr/traverse.h"
#include "graph/online_softmax.h"

namespace tw {
namespace {

/// Whether `score` only rises, or only falls, with the product.
bool is_monotonic(Expr score) {
  const auto has_product = [](Expr part) {
    return std::ranges::count(loads_in(part), score_product()) > 0;
  };
  if (score == score_product()) return true;
  if (std::ranges::count_if(score.args(), has_product) != 1) return false;
  const auto position = std::ranges::find_if(score.args(), has_product) - score.args().begin();
  switch (score.op()) {
    case Op::Add:
    case Op::Sub:
    case Op::Mul:
    case Op::Min:
    case Op::Max:
    case Op::Neg:
    case Op::Tanh: break;
    case Op::Div:
    case Op::Select:
    case Op::Guard:
      if ((position == 0) == (score.op() == Op::Div)) break;
      [[fallthrough]];
    default: return false;
  }
  return is_monotonic(score.args()[position]);
}

}  // namespace

bool may_mask_keys(const Stage& softmax) {
  return softmax.score.uses_var(softmax.output_axes) && is_monotonic(softmax.score);
}

Expr bound_on_product(const Stage& softmax, Expr largest_query, Expr largest_key) {
  // Twice the most that a product can be allows for its rounding.
  const auto depth = static_cast<double>(softmax.extents.back().as_int().value());
  return largest_query * largest_key * (2 * depth);
}

Expr key_may_count(Expr score, Expr bound, Expr maximum) {
  constexpr double kVanishingExponent = -105;  // `exp` of anything less is 0.
  const Expr highest = max(with_product(score, bound), with_product(score, -bound));
  return ne(highest, -INFINITY) & ~lt(highest - maximum, kVanishingExponent);
}

Expr with_product(Expr score, Expr product) {
  return replace_loads(score, [&](Expr part) { return part == score_product() ? product : part; });
}

Expr magnitude_bits(Expr value) { return bitcast(DType::I32, value) & 0x7fffffff; }

}  // namespace tw
