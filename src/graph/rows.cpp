#include "graph/rows.h"

#include <algorithm>

#include "expr/index.h"
#include "expr/traverse.h"
#include "graph/dependencies.h"
#include "library/definition.h"

namespace tw {
namespace {

/// Where a tensor keeps the rows: row r owns `span` consecutive positions of one axis.
struct RowAxis {
  int axis = -1;  ///< Negative in a tensor that has nothing to do with the batch.
  Expr span;
};

class RowProof {
 public:
  RowProof(const Graph& graph, Expr batch)
      : graph_(graph), batch_(batch), row_(var(kMaxVars - 1, batch)), axes_(graph.value_count()) {}

  bool holds() {
    const std::vector<bool> live = live_nodes(graph_);
    for (size_t index = 0; index < live.size(); ++index) {
      if (live[index] && !holds_for(graph_.nodes()[index])) return false;
    }
    return std::ranges::all_of(graph_.outputs(),
                               [&](const Output& output) { return has_rows_first(output.value); });
  }

 private:
  [[nodiscard]] bool mentions_batch(Expr expr) const {
    return std::ranges::count(symbols_in(expr), batch_) > 0;
  }

  [[nodiscard]] bool has_rows_first(ValueId value) const {
    return axes_[value].axis == 0 && axes_[value].span == 1;
  }

  bool find_row_axis(ValueId value) {
    const Shape& shape = graph_.type(value).shape;
    for (int axis = 0; axis < std::ssize(shape); ++axis) {
      if (!mentions_batch(shape[axis])) continue;
      const std::optional<Expr> span = exact_quotient(shape[axis], batch_);
      if (axes_[value].axis >= 0 || !span || mentions_batch(*span)) return false;
      axes_[value] = {axis, *span};
    }
    return true;
  }

  bool holds_for(const Node& node) {
    if (!std::ranges::all_of(node.outputs, [&](ValueId value) { return find_row_axis(value); }))
      return false;
    if (node.as<Input>() != nullptr)
      return axes_[node.outputs[0]].axis < 0 || has_rows_first(node.outputs[0]);
    if (node.as<Compute>() != nullptr) return holds_for_compute(node);
    const auto is_batched = [&](ValueId value) { return axes_[value].axis >= 0; };
    if (node.as<LibraryCall>() != nullptr && std::ranges::any_of(node.inputs, is_batched))
      return holds_for_call(node);
    return std::ranges::none_of(node.inputs, is_batched) &&
           std::ranges::count(symbols_used(graph_, node), batch_) == 0;
  }

  /// A function on numbers that may be cut into tasks by rows, as a forest may.
  [[nodiscard]] bool holds_for_call(const Node& node) const {
    const LibraryCall& call = *node.as<LibraryCall>();
    const library::TasksFunction tasks_of = library::find_definition(call.function)->tasks;
    if (tasks_of == nullptr || !node.defines.empty()) return false;
    std::vector<Dims> shapes;
    for (const ValueId input : node.inputs) {
      Dims& dims = shapes.emplace_back();
      for (const Expr size : graph_.type(input).shape) dims.push_back(size.as_int().value_or(-1));
    }
    const library::Tasks tasks = tasks_of(call, shapes);
    for (int i = 0; i < std::ssize(node.inputs); ++i) {
      const bool is_whole = std::ranges::count(tasks.whole_inputs, i) > 0;
      if (is_whole ? axes_[node.inputs[i]].axis >= 0 : !has_rows_first(node.inputs[i]))
        return false;
    }
    return tasks.row_axes > 0 && std::ranges::all_of(node.outputs, [&](ValueId value) {
             return has_rows_first(value) && graph_.type(value).dtype != DType::String;
           });
  }

  /// Restates the body for one row, with subscripts relative to that row's start. If the row's
  /// number and the batch size both vanish, then every row does the same thing to its own data.
  [[nodiscard]] bool holds_for_compute(const Node& node) const {
    const Compute& compute = *node.as<Compute>();
    if (mentions_batch(product(compute.reduce_extents))) return false;
    Expr body = compute.body;
    if (const auto [axis, span] = axes_[node.outputs[0]]; axis >= 0) {
      Indices split(axis + 1);
      split[axis] = row_ * span + var(axis, span);
      body = substitute(body, split);
    }
    bool within_row = true;
    body = transform(
        body, [](Expr part) { return part.has_load() || part.has_check(); },
        [&](Expr part) {
          Indices args(part.args().begin(), part.args().end());
          if (part.op() == Op::CheckedIndex || part.op() == Op::CheckedDivisor) {
            args.back() = 0;  // The position serves only the error message.
          } else if (part.op() == Op::Load && axes_[node.inputs[part.id()]].axis >= 0) {
            const auto [axis, span] = axes_[node.inputs[part.id()]];
            args[axis] = args[axis] - row_ * span;
            within_row = within_row && provably_within(args[axis], span);
          }
          return with_args(part, args);
        });
    return within_row && !mentions_batch(body);
  }

  const Graph& graph_;
  Expr batch_;
  Expr row_;
  std::vector<RowAxis> axes_;
};

}  // namespace

bool rows_stay_apart(const Graph& graph, Expr symbol) { return RowProof(graph, symbol).holds(); }

Expr leading_symbol(const Graph& graph) {
  if (graph.outputs().empty()) return {};
  const Shape& shape = graph.type(graph.outputs()[0].value).shape;
  return !shape.empty() && shape[0].op() == Op::Symbol ? shape[0] : Expr();
}

}  // namespace tw
