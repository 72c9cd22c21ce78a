#include "graph/gemm_term.h"

#include <algorithm>

#include "expr/index.h"
#include "expr/traverse.h"
#include "graph/access.h"

namespace tw {
namespace {

/// Matches `(i32(byte) >> shift) & mask`, for aligned fields of 2 or 4 bits.
std::optional<Factor> as_bit_field(Expr element) {
  if (element.op() != Op::And || element.dtype() != DType::I32) return std::nullopt;
  const int64_t mask = element.arg(1).as_int().value_or(0);
  const Expr shifted = element.arg(0);
  if ((mask != 3 && mask != 15) || shifted.op() != Op::Shr) return std::nullopt;
  const Expr byte = shifted.arg(0);
  if (byte.op() != Op::Cast || byte.arg(0).op() != Op::Load || byte.arg(0).dtype() != DType::U8)
    return std::nullopt;
  const int bits = mask == 3 ? 2 : 4;
  const Expr shift = cast(DType::Index, shifted.arg(1));
  if (shift.has_load() || !exact_quotient(shift, bits) || !provably_le(0, shift) ||
      !provably_lt(shift, 8))
    return std::nullopt;
  return Factor{element, byte.arg(0), element, bits, shift};
}

std::optional<GemmTerm> as_product(Expr term) {
  if (term.op() != Op::Mul) return std::nullopt;
  const std::optional<Factor> a = as_factor(term.arg(0));
  const std::optional<Factor> b = as_factor(term.arg(1));
  return a && b ? std::optional(GemmTerm{*a, *b}) : std::nullopt;
}

std::optional<GemmTerm> as_blocks(Expr term) {
  if (term.op() != Op::Mul || term.dtype() != DType::F32 || term.arg(0).op() != Op::Cast)
    return std::nullopt;
  const Expr sum = term.arg(0).arg(0);
  if (sum.dtype() != DType::I32) return std::nullopt;
  std::optional<GemmTerm> parts = as_product(sum.op() == Op::Add ? sum.arg(0) : sum);
  if (!parts || parts->is_plain() || !parts->a.is_bare() || !parts->b.is_bare())
    return std::nullopt;
  if (sum.op() == Op::Add) parts->start = sum.arg(1);
  parts->scale = term.arg(1);
  return parts;
}

}  // namespace

std::optional<Factor> as_factor(Expr value) {
  const std::vector<Expr> reads = loads_in(value);
  if (reads.empty() || value.has_guard() || value.has_check() ||
      !std::ranges::all_of(reads, is_direct_load))
    return std::nullopt;
  // A dequantisation starts from its levels, so they are the first narrow read.
  std::optional<Factor> found;
  visit(value, [&](Expr part) {
    if (!found) found = as_bit_field(part);
    if (!found && part.op() == Op::Load && byte_size(part.dtype()) <= 2)
      found = Factor{part, part, part, 8 * byte_size(part.dtype())};
    return !found && part.has_load();
  });
  if (!found) found = Factor{value, reads[0], reads[0], 8 * byte_size(reads[0].dtype())};
  found->value = value;
  return found;
}

Expr GemmTerm::to_expr() const {
  const Expr product = a.value * b.value;
  if (!scale.defined()) return product;
  return cast(DType::F32, start.defined() ? product + start : product) * scale;
}

std::optional<GemmTerm> as_gemm_term(Expr term) {
  if (term.has_guard() || term.has_check()) return std::nullopt;
  const std::optional<GemmTerm> blocks = as_blocks(term);
  return blocks ? blocks : as_product(term);
}

}  // namespace tw
