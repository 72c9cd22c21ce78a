#include "passes/bags/row_lookup.h"

#include <algorithm>
#include <array>

#include "expr/index.h"
#include "expr/traverse.h"

namespace tw {
namespace {

bool is_byte_level(DType dtype) { return dtype == DType::I8 || dtype == DType::U8; }

bool is_table_type(DType dtype) {
  return is_byte_level(dtype) || (is_float(dtype) && dtype != DType::F64);
}

/// Whether float32 subtracts this integer from a byte exactly.
bool is_small_level(Expr level) {
  constexpr int64_t kLargest = 1 << 16;
  if (const auto known = level.as_int()) return *known >= -kLargest && *known <= kLargest;
  return level.op() == Op::Cast && is_byte_level(level.arg(0).dtype());
}

bool contains_read(Expr expr, Expr read) { return std::ranges::count(loads_in(expr), read) > 0; }

/// Takes apart the operations between a read of a table and the whole term.
class DecodeMatcher {
 public:
  DecodeMatcher(Expr read, Expr column) : read_(read), column_(column) {}

  bool match(Expr expr) {
    if (expr == read_) return true;
    if (expr.op() == Op::Cast) {
      const bool is_exact = expr.dtype() == DType::F32 ||
                            (expr.dtype() == DType::I32 && is_byte_level(expr.arg(0).dtype()));
      return is_exact && match(expr.arg(0));
    }
    if (expr.op() != Op::Add && expr.op() != Op::Sub && expr.op() != Op::Mul) return false;
    const int side = contains_read(expr.arg(0), read_) ? 0 : 1;
    const Expr other = expr.arg(1 - side);
    if ((other.vars() & column_.vars()) != 0 || contains_read(other, read_) ||
        !match(expr.arg(side)))
      return false;
    if (expr.dtype() != DType::F32) {
      return expr.dtype() == DType::I32 && expr.op() == Op::Sub && side == 0 &&
             is_small_level(other) && take(kZeroPoint, cast(DType::F32, other));
    }
    if (expr.op() == Op::Mul) return take(kScale, other) || take(kWeight, other);
    if (expr.op() == Op::Add) return take(kBias, other);
    return side == 0 && (take(kZeroPoint, other) || take(kBias, -other));
  }

  void fill(RowLookup& lookup) const {
    lookup.zero_point = steps_[kZeroPoint];
    lookup.scale = steps_[kScale];
    lookup.bias = steps_[kBias];
    lookup.weight = steps_[kWeight];
    // A weight alone takes fewer instructions.
    if (next_ == kScale + 1) std::swap(lookup.scale, lookup.weight);
  }

 private:
  enum Step : uint8_t { kZeroPoint, kScale, kBias, kWeight, kSteps };

  bool take(Step step, Expr operand) {
    if (step < next_) return false;
    steps_[step] = operand;
    next_ = step + 1;
    return true;
  }

  Expr read_;
  Expr column_;
  std::array<Expr, kSteps> steps_;
  int next_ = 0;
};

}  // namespace

std::optional<RowLookup> match_row_lookup(const Graph& graph, Expr term, Expr column,
                                          int64_t width) {
  for (const Expr read : loads_in(term)) {
    const bool may_be_table = width > 1 ? (read.vars() & column.vars()) != 0
                                        : std::ranges::any_of(read.args(), &Expr::has_load);
    if (!may_be_table || !is_table_type(read.dtype())) continue;
    const Shape& shape = graph.type(read.id()).shape;
    const std::optional<Expr> row = exact_quotient(linearize(read.args(), shape) - column, width);
    DecodeMatcher matcher(read, column);
    if (!row || (row->vars() & column.vars()) != 0 || !matcher.match(term)) continue;
    RowLookup lookup{read.id(), product(shape) / width, *row};
    matcher.fill(lookup);
    return lookup;
  }
  return std::nullopt;
}

}  // namespace tw
