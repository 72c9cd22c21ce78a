#include "expr/sizes.h"

#include <bit>

namespace tw {

size_t Sizes::entry_of(Expr symbol) const {
  const size_t mask = values_.size() - 1;
  size_t entry = (std::bit_cast<uintptr_t>(symbol) * 0x9E3779B97F4A7C15 >> 40) & mask;
  while (values_[entry].first != symbol && values_[entry].first.defined())
    entry = (entry + 1) & mask;
  return entry;
}

void Sizes::set(Expr symbol, int64_t value) {
  if (!has(symbol) && 2 * ++count_ > values_.size()) {
    decltype(values_) earlier(std::bit_ceil(4 * count_));
    earlier.swap(values_);
    for (const auto& entry : earlier) {
      if (entry.first.defined()) values_[entry_of(entry.first)] = entry;
    }
  }
  values_[entry_of(symbol)] = {symbol, value};
}

bool Sizes::has(Expr symbol) const {
  return !values_.empty() && values_[entry_of(symbol)].first.defined();
}

int64_t Sizes::operator()(Expr size) const { return evaluate(size).as_int(); }

Dims Sizes::operator()(std::span<const Expr> shape) const {
  Dims dims;
  dims.reserve(shape.size());
  for (const Expr size : shape) dims.push_back((*this)(size));
  return dims;
}

Scalar Sizes::evaluate(Expr expr) const {
  const Op op = expr.op();
  if (op == Op::Const) return expr.value();
  if (op == Op::Symbol) {
    if (!values_.empty()) {
      const auto& [symbol, value] = values_[entry_of(expr)];
      if (symbol == expr) return Scalar::of_int(value);
    }
    TW_UNREACHABLE("size ", expr, " has no value yet");
  }
  TW_ASSERT(op != Op::Var && op != Op::Load, expr, " is not a size");
  const Scalar first = evaluate(expr.arg(0));
  const DType from = expr.arg(0).dtype();
  if (is_binary(op)) return apply(op, from, first, evaluate(expr.arg(1)));
  if (is_unary(op)) return apply(op, from, first);
  switch (op) {
    case Op::Cast: return convert(first, from, expr.dtype());
    case Op::Bitcast: return reinterpret(first, from, expr.dtype());
    case Op::Select:
    case Op::Guard: return evaluate(expr.arg(first.as_int() != 0 ? 1 : 2));
    case Op::CheckedIndex: {
      const int64_t lowest = (*this)(expr.arg(1));
      const int64_t extent = (*this)(expr.arg(2));
      if (first.as_int() >= lowest && first.as_int() < extent) return first;
      throw check_failure(op, expr.name(), first.as_int(), lowest, extent, (*this)(expr.arg(3)));
    }
    case Op::CheckedDivisor:
      if (first.as_int() != 0) return first;
      throw check_failure(op, expr.name(), 0, 0, 0, (*this)(expr.arg(1)));
    default: TW_UNREACHABLE(expr, " is not a size");
  }
}

UserError check_failure(Op check, std::string_view node, int64_t value, int64_t lowest,
                        int64_t extent, int64_t position) {
  if (check == Op::CheckedDivisor) {
    return {cat(node, ": integer division by zero at position ", position),
            "check the inputs that the divisor comes from"};
  }
  return {cat(node, ": index ", value, " at position ", position, " is outside the valid range [",
              lowest, ", ", extent, ")"),
          "check the ids in the inputs against the size of the table that they select from"};
}

}  // namespace tw
