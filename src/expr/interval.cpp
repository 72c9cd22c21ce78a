#include "expr/interval.h"

#include <array>
#include <cstdlib>

#include "expr/polynomial.h"

namespace tw {
namespace {

/// Far outside any tensor, and far from overflow.
constexpr int64_t kHuge = int64_t{1} << 56;
constexpr Interval kAnything{-kHuge, kHuge};
/// A sum's further terms are bounded one by one, which is looser. A guess.
constexpr size_t kMostMergedTerms = 12;

Interval from_to(int64_t lowest, int64_t highest) {
  const bool sane = lowest > -kHuge && highest < kHuge - 1;
  return sane ? Interval{lowest, highest + 1} : kAnything;
}

int64_t saturating_product(int64_t a, int64_t b) {
  int64_t result = 0;
  return __builtin_mul_overflow(a, b, &result) ? kHuge : std::clamp(result, -kHuge, kHuge);
}

int64_t floor_quotient(int64_t a, int64_t b) { return a / b - (a % b < 0 ? 1 : 0); }

Interval combine(Op op, Interval a, Interval b) {
  if (a.empty() || b.empty()) return {};
  const int64_t a_last = a.end - 1;
  const int64_t b_last = b.end - 1;
  switch (op) {
    case Op::Add:
      return a == kAnything || b == kAnything ? kAnything
                                              : from_to(a.begin + b.begin, a_last + b_last);
    case Op::Mul: {
      const auto [lowest, highest] =
          std::minmax({saturating_product(a.begin, b.begin), saturating_product(a.begin, b_last),
                       saturating_product(a_last, b.begin), saturating_product(a_last, b_last)});
      return from_to(lowest, highest);
    }
    case Op::Min: return {std::min(a.begin, b.begin), std::min(a.end, b.end)};
    case Op::Max: return {std::max(a.begin, b.begin), std::max(a.end, b.end)};
    default: break;
  }
  if (b.size() != 1 || b.begin <= 0) return kAnything;
  const int64_t first = floor_quotient(a.begin, b.begin);
  const int64_t last = floor_quotient(a_last, b.begin);
  if (op == Op::Mod) return first == last ? a.shifted(-first * b.begin) : Interval{0, b.begin};
  return a.begin <= -kHuge || a.end >= kHuge ? kAnything : from_to(first, last);
}

/// The terms of a sum, with the sizes in them multiplied out. `i*T*T - i*T` is then one term, and
/// its interval is exact.
class LinearForm {
 public:
  LinearForm(Expr sum, std::span<const Interval> box, const Sizes& sizes)
      : box_(box), sizes_(sizes) {
    add(sum, 1);
  }

  [[nodiscard]] Interval interval() const {
    Interval total = rest_;
    for (const auto& [factor, scale] : std::span(terms_).first(count_))
      total = with(total, factor, scale);
    return total;
  }

 private:
  [[nodiscard]] Interval with(Interval total, Expr factor, int64_t scale) const {
    const Interval values = factor.op() == Op::Mul
                                ? combine(Op::Mul, interval_of(factor.arg(0), box_, sizes_),
                                          interval_of(factor.arg(1), box_, sizes_))
                                : interval_of(factor, box_, sizes_);
    return combine(Op::Add, total, combine(Op::Mul, values, from_to(scale, scale)));
  }

  void add(Expr term, int64_t scale) {
    if (term.op() == Op::Add) {
      for (const Expr part : term.args()) add(part, scale);
      return;
    }
    for (int side = 0; term.op() == Op::Mul && side < 2; ++side) {
      if (is_size(term.arg(side)))
        return add(term.arg(1 - side), saturating_product(scale, sizes_(term.arg(side))));
    }
    for (auto& [factor, known] : std::span(terms_).first(count_)) {
      if (factor != term || std::abs(known) >= kHuge || std::abs(scale) >= kHuge) continue;
      known += scale;
      return;
    }
    if (is_size(term) || count_ == terms_.size()) {
      rest_ = with(rest_, term, scale);
    } else {
      terms_[count_++] = {term, scale};
    }
  }

  std::span<const Interval> box_;
  const Sizes& sizes_;
  std::array<std::pair<Expr, int64_t>, kMostMergedTerms> terms_;
  size_t count_ = 0;
  Interval rest_{0, 1};
};

}  // namespace

Interval interval_of(Expr index, std::span<const Interval> box, const Sizes& sizes) {
  const auto operand = [&](int position) { return interval_of(index.arg(position), box, sizes); };
  switch (index.op()) {
    case Op::Const: return from_to(index.value().as_int(), index.value().as_int());
    case Op::Symbol: return from_to(sizes(index), sizes(index));
    case Op::Var:
      return index.id() < std::ssize(box) ? box[index.id()] : Interval{0, sizes(index.arg(0))};
    case Op::Add:
      if (index.has_symbol()) return LinearForm(index, box, sizes).interval();
      [[fallthrough]];
    case Op::Mul:
    case Op::Div:
    case Op::Mod:
    case Op::Min:
    case Op::Max: return combine(index.op(), operand(0), operand(1));
    case Op::Select:
    case Op::Guard:
      if (is_size(index.arg(0))) return operand(sizes(index.arg(0)) != 0 ? 1 : 2);
      return operand(1).joined(operand(2));
    case Op::CheckedIndex: return {operand(1).begin, operand(2).end - 1};
    default: return is_size(index) ? from_to(sizes(index), sizes(index)) : kAnything;
  }
}

}  // namespace tw
