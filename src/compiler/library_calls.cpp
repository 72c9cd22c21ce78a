#include "compiler/library_calls.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "expr/index.h"
#include "runtime/library_kernel.h"

namespace tw {
namespace {

/// The input from which text or integers are made element by element, or null.
const Input* text_source(const Graph& graph, ValueId value) {
  while (graph.type(value).dtype == DType::String || is_integer(graph.type(value).dtype)) {
    const Node& node = graph.producer(value);
    if (node.as<Compute>() == nullptr || node.inputs.size() != 1) return node.as<Input>();
    if (product(graph.type(node.inputs[0]).shape) != product(graph.type(value).shape)) break;
    value = node.inputs[0];
  }
  return nullptr;
}

/// The row axes of the operands that are cut, if all have the same.
std::optional<Shape> common_rows(const Graph& graph, const Node& node, const BoundCall& call) {
  std::vector<ValueId> cut;
  for (int i = 0; i < std::ssize(node.inputs); ++i) {
    if (call.is_cut(i)) cut.push_back(node.inputs[i]);
  }
  if (cut.empty()) return std::nullopt;
  if (node.defines.empty()) cut.insert(cut.end(), node.outputs.begin(), node.outputs.end());
  std::optional<Shape> rows;
  for (const ValueId value : cut) {
    const Shape& shape = graph.type(value).shape;
    if (std::ssize(shape) < call.tasks.row_axes) return std::nullopt;
    const Shape own(shape.begin(), shape.begin() + call.tasks.row_axes);
    if (rows && own != *rows) return std::nullopt;
    rows = own;
  }
  return rows;
}

/// A time as KernelInfo::work counts it.
Expr as_work(double ns) {
  constexpr double kWorkPerNs = 64;  // A guess: between AVX2's rate and AVX-512's.
  return std::llround(ns * kWorkPerNs);
}

}  // namespace

BoundCall bind_call(const Graph& graph, const Node& node, bool is_main) {
  BoundCall bound{*node.as<LibraryCall>(), describe(node.origins)};
  const library::Definition* const definition = library::find_definition(bound.call.function);
  TW_ASSERT(definition != nullptr, "no library function ", bound.call.function);
  if (definition->tasks != nullptr) {
    std::vector<Dims> shapes;
    for (const ValueId input : node.inputs) {
      Dims& dims = shapes.emplace_back();
      for (const Expr size : graph.type(input).shape) dims.push_back(size.as_int().value_or(-1));
    }
    bound.tasks = definition->tasks(bound.call, shapes);
  }
  library::Tasks& tasks = bound.tasks;
  const bool can_join = tasks.row_axes == 1 && tasks.joins.size() == node.outputs.size();
  const std::optional<Shape> rows = common_rows(graph, node, bound);
  if (!rows || !(node.defines.empty() || can_join)) tasks.row_axes = 0;

  const Input* source = nullptr;
  for (int i = 0; i < std::ssize(node.inputs); ++i) {
    const auto* constant = graph.producer(node.inputs[i]).as<Constant>();
    bound.constants.emplace_back();
    if (constant != nullptr && !bound.is_cut(i)) bound.constants.back() = constant->tensor;
    if (is_main && source == nullptr) source = text_source(graph, node.inputs[i]);
  }
  if (source != nullptr) bound.name += cat(", on input ", quote(source->name));
  return bound;
}

KernelInfo as_kernel(const Graph& graph, const Node& node, BoundCall call) {
  const library::Tasks& tasks = call.tasks;
  const Expr rows = product(common_rows(graph, node, call).value_or(Shape()));
  KernelInfo info{.grid = {rows},
                  .granules = {1},
                  .row_axes = 1,
                  .rows_per_tile = std::max<int64_t>(tasks.rows_per_tile, 1),
                  .work = rows * as_work(tasks.row_ns)};
  LibraryKernel kernel;
  const auto add_parameter = [&](ValueId value, bool is_cut, bool written) {
    const auto& [dtype, shape] = graph.type(value);
    const Expr length = product(std::span(shape).subspan(is_cut ? tasks.row_axes : 0));
    const Expr offset = (is_cut ? var(0, rows) * length : 0) + var(1, length);
    info.parameters.push_back({byte_size(dtype), written, {offset}});
    info.sizes.insert(info.sizes.end(), shape.begin(), shape.end());
    kernel.parameters.push_back({dtype, static_cast<int>(shape.size()), is_cut});
  };
  for (int i = 0; i < std::ssize(node.inputs); ++i) {
    if (!call.constants[i]) add_parameter(node.inputs[i], call.is_cut(i), false);
    if (call.is_costly(i))
      info.work = info.work + product(graph.type(node.inputs[i]).shape) * as_work(tasks.element_ns);
  }
  for (const ValueId output : node.outputs) add_parameter(output, tasks.row_axes > 0, true);
  kernel.output_count = static_cast<int>(node.outputs.size());
  kernel.call = std::move(call);
  info.library = std::make_shared<const LibraryKernel>(std::move(kernel));
  return info;
}

}  // namespace tw
