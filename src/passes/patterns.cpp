#include "passes/patterns.h"

#include <cmath>
#include <cstring>

#include "expr/index.h"
#include "expr/polynomial.h"
#include "expr/traverse.h"
#include "graph/evaluate.h"

namespace tw {
namespace {

void collect_pieces(Expr body, Concatenation& found) {
  const Expr test = body.op() == Op::Guard ? body.arg(0) : Expr();
  if (!test.defined() || test.op() != Op::Lt || test.arg(0) != found.axis || !is_size(test.arg(1)))
    return found.parts.push_back(body);
  collect_pieces(body.arg(1), found);
  found.ends.push_back(test.arg(1));
  collect_pieces(body.arg(2), found);
}

}  // namespace

bool is_map(const Node& node) {
  const auto* compute = node.as<Compute>();
  return compute != nullptr && compute->reducer == Reducer::None && !is_scheduled(node);
}

bool is_movable(const Node& node) {
  return node.as<Compute>() != nullptr || node.as<Constant>() != nullptr;
}

Indices vars_in(Expr expr) {
  Indices variables;
  visit(expr, [&](Expr part) {
    if (part.op() == Op::Var) variables.push_back(part);
    return part.vars() != 0;
  });
  return variables;
}

Shape extents_of(const Indices& variables) {
  Shape extents;
  for (const Expr variable : variables)
    extents.push_back(variable.is_const() ? Expr(1) : variable.arg(0));
  return extents;
}

Expr with_axes(Expr expr, const Indices& variables) {
  Indices renumbered(kMaxVars);
  for (int axis = 0; axis < std::ssize(variables); ++axis) {
    const Expr old = variables[axis];
    if (!old.is_const()) renumbered[old.id()] = var(axis, old.arg(0));
  }
  return substitute(expr, renumbered);
}

Concatenation as_concatenation(Expr body) {
  if (body.op() != Op::Guard) return {};
  const Expr test = body.arg(0);
  if (test.op() != Op::Lt || test.arg(0).op() != Op::Var) return {};
  Concatenation found{test.arg(0)};
  collect_pieces(body, found);
  found.ends.push_back(found.axis.arg(0));
  return found;
}

bool is_table(const Graph& graph, Expr expr) {
  if (!is_direct_load(expr) || expr.has_symbol()) return false;
  const auto* constant = graph.producer(expr.id()).as<Constant>();
  return constant != nullptr && constant->tensor.size() > 0 &&
         product(extents_of(vars_in(expr))).value().as_int() <= constant->tensor.size();
}

Tensor tabulate(const Graph& graph, Expr expr, const Indices& variables) {
  std::vector<Tensor> inputs;
  const Expr body = replace_loads(with_axes(expr, variables), [&](Expr read) {
    inputs.push_back(graph.producer(read.id()).as<Constant>()->tensor);
    return load(static_cast<int>(inputs.size()) - 1, read.dtype(), read.args());
  });
  return evaluate({body}, Sizes()(extents_of(variables)), inputs, {});
}

bool all_finite(const Tensor& tensor) {
  bool finite = true;
  if (tensor.dtype() == DType::F32) {
    const std::byte* end = tensor.data() + tensor.bytes();
    for (const std::byte* element = tensor.data(); element != end; element += sizeof(float)) {
      float value = 0;
      std::memcpy(&value, element, sizeof value);
      finite &= std::isfinite(value);
    }
  } else {
    for (int64_t i = 0; i < tensor.size(); ++i) finite &= std::isfinite(tensor.float_at(i));
  }
  return finite;
}

std::optional<WeightedSum> weighted_sum(const Graph& graph, const Node& node) {
  return is_scheduled(node) ? std::nullopt : weighted_terms(graph, node);
}

std::optional<WeightedSum> weighted_terms(const Graph& graph, const Node& node) {
  const auto* compute = node.as<Compute>();
  if (compute == nullptr || compute->reducer != Reducer::Sum || compute->body.op() != Op::Mul)
    return std::nullopt;
  const Expr term = body_over_values(node);
  for (const int position : {1, 0}) {
    if (is_table(graph, term.arg(position)))
      return WeightedSum{term.arg(1 - position), term.arg(position)};
  }
  return std::nullopt;
}

}  // namespace tw
