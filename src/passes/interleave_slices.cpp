#include "passes/interleave_slices.h"

#include <algorithm>

#include "expr/traverse.h"
#include "graph/access.h"
#include "graph/dependencies.h"
#include "graph/rewriter.h"

namespace tw {
namespace {

/// The columns of a slice that stay together: two cache lines of floats. A guess.
constexpr int64_t kRun = 32;

/// Whether `node` is a GEMM `[..., slices, n]` with constant weights whose readers are all
/// element-wise along `n`, and one of which reads several slices.
bool is_combined_by_columns(const Graph& graph, const Uses& uses, const Node& node) {
  const std::optional<Factors> factors = match_contraction(graph, node);
  if (!factors || !factors->is_plain() || uses.is_output(node.outputs[0])) return false;
  const Shape& shape = graph.type(node.outputs[0]).shape;
  const int column = factors->column_axis;
  const int64_t width = shape[column].as_int().value_or(1);
  if (column == 0 || column + 1 != std::ssize(shape) || width % kRun != 0 || width == kRun)
    return false;
  if (factors->a.load.uses_var(column - 1) ||
      graph.producer(node.inputs[factors->b.load.id()]).as<Constant>() == nullptr)
    return false;

  bool combined = false;
  for (const int index : uses.consumers(node.outputs[0])) {
    const Node& reader = graph.nodes()[index];
    const auto* compute = reader.as<Compute>();
    if (compute == nullptr || is_scheduled(reader) || compute->reducer != Reducer::None ||
        compute->body.has_guard())
      return false;
    const Indices axes = vars_over(graph.type(reader.outputs[0]).shape);
    int slices = 0;
    for (const Expr read : loads_in(compute->body)) {
      if (reader.inputs[read.id()] != node.outputs[0]) continue;
      if (axes.empty() || read.arg(column) != axes.back() || !read.arg(column - 1).is_const())
        return false;
      ++slices;
    }
    combined |= slices > 1;
  }
  return combined;
}

/// `[..., g, n]` as `[..., n / kRun, g, n % kRun]`.
Indices interleaved(std::span<const Expr> at) {
  Indices moved(at.begin(), at.end() - 2);
  moved.insert(moved.end(), {at.back() / kRun, at[at.size() - 2], at.back() % kRun});
  return moved;
}

ValueId add_interleaved(const Graph& graph, const Node& node, Expr body, Rewriter& rewriter) {
  Shape shape = interleaved(graph.type(node.outputs[0]).shape);
  shape.back() = kRun;
  Compute compute = *node.as<Compute>();
  Indices old_axes = vars_over(shape);
  const size_t rank = shape.size();
  old_axes[rank - 1] = old_axes[rank - 3] * kRun + old_axes[rank - 1];
  old_axes.erase(old_axes.end() - 3);
  for (const Expr term : vars_over(compute.reduce_extents, static_cast<int>(rank)))
    old_axes.push_back(term);
  compute.body = substitute(body, old_axes);
  return rewriter.target().add_compute(shape, compute, node.origins);
}

}  // namespace

Graph interleave_slices(const Graph& graph) {
  const Uses uses(graph);
  Rewriter rewriter(graph, interleave_slices);
  std::vector<bool> changed(graph.value_count(), false);
  return rewriter.run([&](const Node& node) {
    const bool interleaves = is_combined_by_columns(graph, uses, node);
    if (!interleaves &&
        std::ranges::none_of(node.inputs, [&](ValueId input) -> bool { return changed[input]; }))
      return false;
    const Expr body = replace_loads(node.as<Compute>()->body, [&](Expr read) {
      const ValueId input = node.inputs[read.id()];
      return changed[input] ? load(rewriter[input], read.dtype(), interleaved(read.args()))
                            : with_tensor(read, rewriter[input]);
    });
    if (interleaves) {
      changed[node.outputs[0]] = true;
      rewriter.replace(node.outputs[0], add_interleaved(graph, node, body, rewriter));
    } else {
      rewriter.set_body(node, body);
    }
    return true;
  });
}

}  // namespace tw
