#include "graph/rewriter.h"

#include <algorithm>

#include "base/error.h"
#include "expr/traverse.h"

namespace tw {
namespace {

bool has_repeats(const std::vector<ValueId>& values) {
  if (values.size() <= 2) return values.size() == 2 && values[0] == values[1];
  std::vector<ValueId> sorted = values;
  std::ranges::sort(sorted);
  return std::ranges::adjacent_find(sorted) != sorted.end();
}

}  // namespace

Rewriter::Rewriter(const Graph& source, Pass pass)
    : source_(source), pass_(std::move(pass)), values_(source.value_count(), -1) {}

ValueId Rewriter::operator[](ValueId old) const {
  TW_ASSERT(has(old), "value ", old, " was dropped, or is read before it is made");
  return values_[old];
}

void Rewriter::copy(const Node& node) { commit(node, draft(node)); }

void Rewriter::set_body(const Node& node, Expr body) {
  const Compute& old = *node.as<Compute>();
  set_compute(node, {body, old.reducer, resized(old.reduce_extents), old.directives});
}

void Rewriter::set_compute(const Node& node, Compute compute) {
  const Shape shape = resized(source_.type(node.outputs[0]).shape);
  replace(node.outputs[0], target_.add_compute(shape, std::move(compute), node.origins));
}

Expr Rewriter::translate(Expr expr) const {
  return replace_loads(resized(expr),
                       [&](Expr read) { return with_tensor(read, (*this)[read.id()]); });
}

Expr Rewriter::resized(Expr expr) const {
  if (symbols_.empty()) return expr;
  return replace_symbols(expr, [&](Expr symbol) {
    const auto found = symbols_.find(symbol);
    return found == symbols_.end() ? symbol : resized(found->second);
  });
}

Shape Rewriter::resized(Shape shape) const {
  for (Expr& size : shape) size = resized(size);
  return shape;
}

Rewriter::Draft Rewriter::draft(const Node& node) const {
  Draft draft{node, {}};
  for (ValueId& input : draft.node.inputs) input = (*this)[input];
  for (const ValueId output : node.outputs) {
    const TensorType& type = source_.type(output);
    draft.output_types.push_back({type.dtype, resized(type.shape)});
  }
  Operation& operation = draft.node.operation;
  if (auto* compute = std::get_if<Compute>(&operation)) {
    compute->body = resized(compute->body);
    compute->reduce_extents = resized(std::move(compute->reduce_extents));
    if (compute->body != node.as<Compute>()->body || has_repeats(draft.node.inputs)) {
      // In two steps, since inputs that have become one can fold a select and so drop its
      // condition.
      compute->body = body_over_values(draft.node);
      draft.node.inputs = number_inputs(compute->body);
    }
  } else if (auto* require = std::get_if<Require>(&operation)) {
    require->condition = resized(require->condition);
  } else if (auto* loop = std::get_if<Loop>(&operation)) {
    loop->body = rewrite(loop->body);
  } else if (auto* branch = std::get_if<Branch>(&operation)) {
    branch->if_true = rewrite(branch->if_true);
    branch->if_false = rewrite(branch->if_false);
  }
  return draft;
}

void Rewriter::commit(const Node& node, Draft draft) {
  const Node& added = target_.add(std::move(draft.node), std::move(draft.output_types));
  for (size_t i = 0; i < node.outputs.size(); ++i) replace(node.outputs[i], added.outputs[i]);
}

std::shared_ptr<const Graph> Rewriter::rewrite(std::shared_ptr<const Graph> body) const {
  if (!symbols_.empty()) {
    Rewriter inner(*body);
    inner.symbols_ = symbols_;
    for (const Node& node : body->nodes()) {
      for (const Expr symbol : node.defines) inner.symbols_.erase(symbol);
      inner.copy(node);
    }
    body = std::make_shared<const Graph>(inner.finish());
  }
  return pass_ ? std::make_shared<const Graph>(pass_(*body)) : body;
}

Graph Rewriter::run(FunctionRef<bool(const Node&)> replaces) {
  for (const Node& node : source_.nodes()) {
    if (!replaces(node)) copy(node);
  }
  return finish();
}

Graph Rewriter::finish() {
  for (const Output& output : source_.outputs())
    target_.add_output(output.name, (*this)[output.value]);
  return std::move(target_);
}

}  // namespace tw
