#include "graph/known_values.h"

#include <algorithm>

#include "base/error.h"
#include "expr/index.h"
#include "expr/traverse.h"
#include "graph/dependencies.h"
#include "graph/interpreter.h"

namespace tw {
namespace {

/// Formulas are kept for tensors of at most so many elements, reduction terms and levels. Guesses.
constexpr int64_t kMaxFormulas = 64;
constexpr int64_t kMaxFormulaTerms = 256;
constexpr int kMaxFormulaDepth = 48;

/// The size of a static shape, if it is at most `limit`.
std::optional<int64_t> small_size(const Shape& shape, int64_t limit) {
  int64_t count = 1;
  for (const Expr size : shape) {
    const std::optional<int64_t> extent = size.as_int();
    if (!extent || *extent < 0 || *extent > limit || count * *extent > limit) return std::nullopt;
    count *= *extent;
  }
  return count;
}

bool is_size_type(DType dtype) { return dtype == DType::I32 || dtype == DType::I64; }

/// The Index expression that `expr` is a cast of. Large constants are refused: arithmetic on them
/// is hashing, or marks an open end, and may rely on wrapping.
Expr operand_as_size(Expr expr) {
  if (!is_size_type(expr.dtype())) return {};
  if (expr.op() == Op::Cast && expr.arg(0).dtype() == DType::Index) return expr.arg(0);
  const int64_t limit = int64_t{1} << (expr.dtype() == DType::I32 ? 24 : 32);
  const std::optional<int64_t> value = expr.as_int();
  return value && *value >= -limit && *value <= limit ? Expr(*value) : Expr();
}

/// One operation on sizes, done in Index arithmetic. Undefined if that could differ.
Expr lift_binary(Op op, Expr a, Expr b) {
  if (!a.defined() || !b.defined()) return {};
  switch (op) {
    case Op::Add:
    case Op::Sub:
    case Op::Mul:
    case Op::Min:
    case Op::Max: return binary(op, a, b);
    case Op::Div:
    case Op::Mod: return provably_le(0, a) && provably_le(1, b) ? binary(op, a, b) : Expr();
    default: return is_comparison(op) ? binary(op, a, b) : Expr();
  }
}

/// Moves the casts from Index on the operands of `expr` to its result, where the simplifier can
/// see through them: `int32(N) * 4` becomes `int32(4*N)`. Undefined if there is nothing to move.
Expr lift(Expr expr) {
  const auto size = [&](int position) { return operand_as_size(expr.arg(position)); };
  if (is_binary(expr.op())) return lift_binary(expr.op(), size(0), size(1));
  switch (expr.op()) {
    case Op::Neg: return lift_binary(Op::Sub, 0, size(0));
    case Op::Abs: return lift_binary(Op::Max, size(0), lift_binary(Op::Sub, 0, size(0)));
    case Op::Select:
    case Op::Guard:
      return size(1).defined() && size(2).defined() ? select(expr.arg(0), size(1), size(2))
                                                    : Expr();
    case Op::CheckedDivisor: return size(0).defined() && provably_le(1, size(0)) ? size(0) : Expr();
    case Op::CheckedIndex: {
      const Expr index = expr.arg(0).dtype() == DType::Index ? expr.arg(0) : size(0);
      return index.defined() && provably_le(expr.arg(1), index) && provably_lt(index, expr.arg(2))
                 ? index
                 : Expr();
    }
    case Op::Cast:
      if (expr.arg(0).dtype() == DType::Bool && is_size_type(expr.dtype()))
        return select(expr.arg(0), 1, 0);
      if (expr.dtype() == DType::Bool && size(0).defined()) return ne(size(0), 0);
      return size(0);
    default: return {};
  }
}

Expr lifted_or_same(Expr expr) {
  const Expr lifted = lift(expr);
  return lifted.defined() ? cast(expr.dtype(), lifted) : expr;
}

}  // namespace

bool KnownValues::is_constant(ValueId value) {
  catch_up(value);
  return facts_[value].constant;
}

std::vector<Expr> KnownValues::formulas(ValueId value) {
  catch_up(value);
  return facts_[value].formulas;
}

bool KnownValues::depends_on_sizes_alone(ValueId value) {
  catch_up(value);
  const std::vector<Expr>& known = facts_[value].formulas;
  return !known.empty() && std::ranges::all_of(known, &Expr::defined);
}

Tensor KnownValues::tensor(ValueId value) {
  TW_ASSERT(is_constant(value));
  std::vector<int> pending = {graph_.producer_index(value)};
  while (!pending.empty()) {
    const Node& node = graph_.nodes()[pending.back()];
    if (facts_[node.outputs[0]].tensor) {
      pending.pop_back();
      continue;
    }
    const std::vector<int> needs = unevaluated_needs(node);
    pending.insert(pending.end(), needs.begin(), needs.end());
    if (!needs.empty()) continue;
    std::vector<Tensor> inputs;
    for (const ValueId input : node.inputs) inputs.push_back(facts_[input].tensor.value());
    std::vector<Tensor> results = evaluate_node(graph_, node, inputs, constant_sizes_);
    for (size_t i = 0; i < results.size(); ++i)
      facts_[node.outputs[i]].tensor = std::move(results[i]);
  }
  return facts_[value].tensor.value();
}

std::vector<int> KnownValues::unevaluated_needs(const Node& node) const {
  std::vector<int> needs;
  for (const ValueId input : node.inputs) {
    if (!facts_[input].tensor) needs.push_back(graph_.producer_index(input));
  }
  for (const Expr symbol : symbols_used(graph_, node)) {
    if (!constant_sizes_.has(symbol)) needs.push_back(constant_definers_.at(symbol));
  }
  return needs;
}

void KnownValues::catch_up(ValueId value) {
  facts_.resize(graph_.value_count());
  while (classified_nodes_ <= graph_.producer_index(value)) classify(classified_nodes_++);
}

void KnownValues::classify(int index) {
  const Node& node = graph_.nodes()[index];
  const bool computes = node.as<Compute>() != nullptr;
  if (!computes && node.as<Constant>() == nullptr && node.as<LibraryCall>() == nullptr) return;
  const bool constant =
      std::ranges::all_of(node.inputs, [&](ValueId input) { return facts_[input].constant; }) &&
      std::ranges::all_of(symbols_used(graph_, node),
                          [&](Expr symbol) { return constant_definers_.contains(symbol); });
  if (constant) {
    for (const ValueId output : node.outputs) facts_[output].constant = true;
    for (const Expr symbol : node.defines) constant_definers_[symbol] = index;
  } else if (computes) {
    derive_formulas(node);
  }
}

void KnownValues::derive_formulas(const Node& node) {
  const Compute& compute = *node.as<Compute>();
  const TensorType& type = graph_.type(node.outputs[0]);
  const int64_t count = small_size(type.shape, kMaxFormulas).value_or(0);
  if (count == 0 || type.dtype > DType::F64) return;
  const std::optional<int64_t> terms = small_size(compute.reduce_extents, kMaxFormulaTerms / count);
  // Floating-point tensors matter only where they come from sizes; this skips a model's own work.
  const bool promising =
      compute.body.has_symbol() || std::ranges::any_of(node.inputs, [&](ValueId input) {
        return !facts_[input].formulas.empty() || (facts_[input].constant && !is_float(type.dtype));
      });
  if (!terms || !promising || (is_float(type.dtype) && compute.reducer != Reducer::None)) return;

  std::vector<Expr> formulas;
  for (int64_t position = 0; position < count; ++position) {
    formulas.push_back(formula_at(node, delinearize(position, type.shape)));
  }
  Facts& facts = facts_[node.outputs[0]];
  if (std::ranges::all_of(formulas,
                          [](Expr formula) { return formula.defined() && formula.is_const(); })) {
    Tensor elements(type.dtype, Sizes()(type.shape));
    for (int64_t i = 0; i < count; ++i) elements.set(i, formulas[i].value());
    facts = {.constant = true, .tensor = std::move(elements)};
  } else if (std::ranges::any_of(formulas, &Expr::defined)) {
    facts.formulas = std::move(formulas);
  }
}

Expr KnownValues::formula_at(const Node& node, const Indices& point) {
  const Compute& compute = *node.as<Compute>();
  const auto term_at = [&](const Indices& indices) {
    return transform(
        substitute(compute.body, indices),
        [](Expr part) { return part.dtype() != DType::Index || part.has_load(); },
        [&](Expr part) {
          return part.op() == Op::Load ? read(node.inputs[part.id()], part) : lifted_or_same(part);
        });
  };
  Expr formula;
  if (compute.reducer == Reducer::None) {
    formula = term_at(point);
  } else {
    const int64_t terms = Sizes()(product(compute.reduce_extents));
    formula = identity_of(compute.reducer, compute.body.dtype());
    for (int64_t k = 0; k < terms && !formula.has_load(); ++k) {
      Indices indices = point;
      for (const Expr index : delinearize(k, compute.reduce_extents)) indices.push_back(index);
      const Expr term = term_at(indices);
      formula = k == 0 ? term : lifted_or_same(binary(combiner_of(compute.reducer), formula, term));
    }
  }
  return formula.has_load() || formula.has_check() || formula.depth() > kMaxFormulaDepth ? Expr()
                                                                                         : formula;
}

/// The element of `value` that `load` reads, or else `load` itself.
Expr KnownValues::read(ValueId value, Expr load) {
  const std::optional<Dims> dims = static_dims(graph_.type(value).shape);
  const std::optional<Dims> subscripts = static_dims(load.args());
  if (!dims || !subscripts || load.dtype() > DType::F64) return load;
  int64_t position = 0;
  for (size_t axis = 0; axis < dims->size(); ++axis) {
    if ((*subscripts)[axis] < 0 || (*subscripts)[axis] >= (*dims)[axis]) return load;
    position = position * (*dims)[axis] + (*subscripts)[axis];
  }
  const std::vector<Expr>& known = facts_[value].formulas;
  if (!known.empty() && known[position].defined()) return known[position];
  if (!facts_[value].constant) return load;
  try {
    return {load.dtype(), tensor(value).at(position)};
  } catch (const UserError&) {
    return load;  // Only a request that reaches this node should fail.
  }
}

Expr as_size(Expr formula) {
  if (!formula.defined() || is_float(formula.dtype())) return {};
  if (const std::optional<int64_t> value = formula.as_int()) return *value;
  bool on_sizes_alone = true;
  const Expr size =
      formula.dtype() == DType::Bool ? select(formula, 1, 0) : operand_as_size(formula);
  if (!size.defined()) return {};
  visit(size, [&](Expr part) {
    on_sizes_alone &= part.dtype() == DType::Index || part.dtype() == DType::Bool;
    return on_sizes_alone;
  });
  return on_sizes_alone ? size : Expr();
}

Expr table_of(const Dims& dims, std::span<const Expr> elements) {
  const Shape shape = to_shape(dims);
  std::vector<Expr> ends;
  std::vector<Expr> pieces;
  for (size_t i = 0; i < elements.size(); ++i) {
    if (i + 1 < elements.size() && elements[i + 1] == elements[i]) continue;
    ends.emplace_back(i + 1);
    pieces.push_back(elements[i]);
  }
  return piecewise(linearize(vars_over(shape), shape), ends, pieces);
}

}  // namespace tw
