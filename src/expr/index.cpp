#include "expr/index.h"

#include <algorithm>

#include "base/error.h"
#include "expr/polynomial.h"

namespace tw {

std::optional<Expr> exact_quotient(Expr a, Expr b) {
  if (b == 0) return std::nullopt;
  Polynomial rest(a);
  const Polynomial quotient = rest.extract_multiples(Polynomial(b));
  if (!rest.terms().empty()) return std::nullopt;
  return quotient.to_expr();
}

std::optional<Expr> stride_of(Expr index, int variable) {
  if (!index.uses_var(variable)) return Expr(0);
  const Polynomial polynomial(index);
  Polynomial stride;
  for (Term term : polynomial.terms()) {
    const auto uses = [&](Expr atom) { return atom.uses_var(variable); };
    const auto found = std::ranges::find_if(term.atoms, uses);
    if (found == term.atoms.end()) continue;
    if (found->op() != Op::Var) return std::nullopt;
    term.atoms.erase(found);
    if (std::ranges::any_of(term.atoms, uses)) return std::nullopt;
    stride.add(std::move(term));
  }
  return stride.to_expr();
}

Expr product(std::span<const Expr> factors) {
  Expr result = 1;
  for (const Expr factor : factors) result = result * factor;
  return result;
}

Expr linearize(std::span<const Expr> indices, std::span<const Expr> shape) {
  TW_ASSERT(indices.size() == shape.size());
  Expr position = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis)
    position = position * shape[axis] + indices[axis];
  return position;
}

Indices delinearize(Expr position, std::span<const Expr> shape) {
  Indices indices(shape.size(), 0);
  const size_t outermost =
      std::ranges::find_if(shape, [](Expr size) { return size != 1; }) - shape.begin();
  for (size_t axis = shape.size(); axis-- > outermost;) {
    indices[axis] = axis == outermost ? position : position % shape[axis];
    position = position / shape[axis];
  }
  return indices;
}

Shape to_shape(std::span<const int64_t> dims) { return {dims.begin(), dims.end()}; }

std::optional<Dims> static_dims(std::span<const Expr> shape) {
  Dims dims;
  for (const Expr size : shape) {
    if (!size.is_const()) return std::nullopt;
    dims.push_back(size.value().as_int());
  }
  return dims;
}

}  // namespace tw
