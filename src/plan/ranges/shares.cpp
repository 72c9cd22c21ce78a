#include "plan/ranges/shares.h"

#include <algorithm>
#include <numeric>

#include "expr/index.h"
#include "expr/polynomial.h"

namespace tw {
namespace {

Expr granules_on(const KernelInfo& kernel, size_t first_axis, size_t end_axis) {
  Expr count = 1;
  for (size_t axis = first_axis; axis < end_axis; ++axis)
    count = count * ceil_div(kernel.grid[axis], kernel.granules[axis]);
  return count;
}

/// The largest single term that divides every term of both sizes.
Expr common_divisor(Expr a, Expr b) {
  std::optional<Term> common;
  for (const Polynomial& size : {Polynomial(a), Polynomial(b)}) {
    for (const Term& term : size.terms()) {
      if (!common) common = term;
      Term narrowed{std::gcd(common->coefficient, term.coefficient), {}};
      Term rest = term;
      for (const Expr atom : common->atoms) {
        if (const auto quotient = rest.divided_by({1, {atom}})) {
          narrowed.atoms.push_back(atom);
          rest = *quotient;
        }
      }
      common = narrowed;
    }
  }
  return common ? Polynomial(*common).to_expr() : 1;
}

/// Candidate numbers of shares, largest first: products of leading axes of either grid. Axes may
/// have been merged into one, so the symbolic factors of those products are candidates too.
std::vector<Expr> likely_shares(const KernelInfo& reader, const KernelInfo& writer) {
  std::vector<Expr> counts;
  const auto add = [&](Expr count) {
    if (count != 1 && std::ranges::count(counts, count) == 0) counts.push_back(count);
  };
  for (int i = 1; i <= reader.row_axes; ++i) {
    const Expr leading = granules_on(reader, 0, i);
    add(leading);
    for (int j = 1; j <= writer.row_axes; ++j) {
      add(granules_on(writer, 0, j));
      const Expr common = common_divisor(leading, granules_on(writer, 0, j));
      add(common);
      const Polynomial factors(common);
      for (const Term& term : factors.terms()) {
        add(product(term.atoms));
        std::ranges::for_each(term.atoms, add);
      }
    }
  }
  std::ranges::stable_sort(counts, std::greater(), nominal_value);
  return counts;
}

}  // namespace

Expr rows_of(const KernelInfo& kernel) { return granules_on(kernel, 0, kernel.row_axes); }

Expr columns_of(const KernelInfo& kernel) {
  return granules_on(kernel, kernel.row_axes, kernel.granules.size());
}

bool stays_in_share(const KernelInfo& kernel, size_t parameter, int64_t first, Expr bytes,
                    Expr shares) {
  if (shares == 1) return true;
  const KernelInfo::Parameter& access = kernel.parameters[parameter];
  const Shape row_axes(kernel.grid.begin(), kernel.grid.begin() + kernel.row_axes);
  const std::optional<Expr> rows = exact_quotient(product(row_axes), shares);
  const std::optional<Expr> elements = exact_quotient(bytes, shares * access.element_bytes);
  if (!rows || !elements || product(row_axes) != rows_of(kernel)) return false;
  const Expr share = linearize(vars_over(row_axes), row_axes) / *rows;
  return std::ranges::all_of(access.offsets, [&](Expr offset) {
    const Expr within = offset + first / access.element_bytes - share * *elements;
    return provably_le(0, within) && provably_lt(within, *elements);
  });
}

Expr finest_shares(const KernelInfo& reader, size_t parameter, int64_t first, Expr bytes,
                   const KernelInfo& writer) {
  for (const Expr shares : likely_shares(reader, writer)) {
    if (exact_quotient(rows_of(writer), shares) &&
        stays_in_share(reader, parameter, first, bytes, shares))
      return shares;
  }
  return 1;
}

double nominal_value(Expr size) {
  constexpr double kNominalSize = 64;  // A guess.
  const auto operand = [&](int position) { return nominal_value(size.arg(position)); };
  if (const auto value = size.as_int()) return static_cast<double>(*value);
  switch (size.op()) {
    case Op::Add: return operand(0) + operand(1);
    case Op::Mul: return operand(0) * operand(1);
    case Op::Div: return operand(0) / std::max(operand(1), 1.0);
    case Op::Min: return std::min(operand(0), operand(1));
    case Op::Max: return std::max(operand(0), operand(1));
    default: return kNominalSize;
  }
}

}  // namespace tw
