#include "passes/repeats.h"

#include <algorithm>

#include "expr/index.h"
#include "expr/polynomial.h"
#include "expr/traverse.h"

namespace tw {
namespace {

/// The periods of the remainders of `axis`, and of its quotients, that `bodies` take.
Shape likely_periods(Expr axis, std::span<const Expr> bodies) {
  Shape periods;
  for (const Expr body : bodies) {
    visit(body, [&](Expr part) {
      if (part.op() != Op::Mod || part.dtype() != DType::Index || !is_size(part.arg(1)))
        return part.uses_var(axis.id());
      const Expr dividend = part.arg(0);
      const bool is_quotient =
          dividend.op() == Op::Div && dividend.arg(0) == axis && is_size(dividend.arg(1));
      if (dividend != axis && !is_quotient) return part.uses_var(axis.id());
      const Expr period = is_quotient ? part.arg(1) * dividend.arg(1) : part.arg(1);
      if (std::ranges::count(periods, period) == 0) periods.push_back(period);
      return false;
    });
  }
  // One that divides another adds nothing.
  const Shape all = periods;
  std::erase_if(periods, [&](Expr period) {
    return std::ranges::any_of(
        all, [&](Expr other) { return other != period && exact_quotient(other, period); });
  });
  return periods;
}

/// `x` if a size is `min(extent, max(x, 1))`, the form of `period_along`'s results.
std::optional<Expr> under_cap(Expr size) {
  for (const Expr side : size.op() == Op::Min ? size.args() : std::span<const Expr>()) {
    if (side.op() == Op::Max && side.arg(1) == 1) return side.arg(0);
  }
  return std::nullopt;
}

/// Whether the periods mention every symbol of the extent, as when the extent is their broadcast.
/// The axis is then no longer than its period, so nothing repeats.
bool span_extent(const Shape& periods, Expr extent) {
  const std::vector<Expr> own = symbols_in(transform(
      product(periods), [](Expr size) { return size.has_symbol(); },
      [](Expr size) { return under_cap(size).value_or(size); }));
  return std::ranges::all_of(symbols_in(extent),
                             [&](Expr symbol) { return std::ranges::count(own, symbol) > 0; });
}

}  // namespace

bool saves_work(Expr extent, Expr period) {
  // A guess.
  constexpr int64_t kFewestRepeats = 4;
  if (!period.is_const() || !extent.is_const()) return period != extent;
  return *extent.as_int() >= kFewestRepeats * *period.as_int();
}

std::optional<Expr> period_along(Expr axis, std::span<const Expr> bodies) {
  // Bounds compile time. A guess.
  constexpr size_t kMostPeriods = 64;
  const auto uses_axis = [&](Expr body) { return body.uses_var(axis.id()); };
  if (std::ranges::none_of(bodies, uses_axis)) return 1;
  const Shape periods = likely_periods(axis, bodies);
  if (periods.empty() || periods.size() > kMostPeriods) return std::nullopt;

  Indices shifted(axis.id() + 1);
  shifted.back() = axis + product(periods);
  if (!std::ranges::all_of(bodies, [&](Expr body) { return substitute(body, shifted) == body; }))
    return std::nullopt;
  const Expr extent = axis.arg(0);
  if (product(periods).is_const()) return product(periods);
  if (span_extent(periods, extent)) return std::nullopt;
  if (periods.size() == 1 && under_cap(periods[0])) return min(extent, periods[0]);
  // Capped at each step, so that it cannot overflow.
  Expr period = 1;
  for (const Expr factor : periods) period = min(extent, max(period * factor, 1));
  return period;
}

}  // namespace tw
