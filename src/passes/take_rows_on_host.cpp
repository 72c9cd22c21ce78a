#include "passes/take_rows_on_host.h"

#include "expr/traverse.h"
#include "graph/rewriter.h"
#include "passes/dead_code.h"
#include "passes/patterns.h"

namespace tw {
namespace {

/// A read of a large constant whose row depends on data, or undefined.
Expr find_lookup(const Graph& graph, const Node& node, int64_t least_bytes) {
  const auto* compute = node.as<Compute>();
  if (compute == nullptr || compute->body.has_guard()) return {};
  for (const Expr read : loads_in(body_over_values(node))) {
    const auto* table = graph.producer(read.id()).as<Constant>();
    const bool is_large = table != nullptr && table->tensor.bytes() > least_bytes &&
                          table->tensor.dtype() != DType::String;
    if (is_large && !read.args().empty() && read.arg(0).has_load()) return read;
  }
  return {};
}

/// Adds the library call that fetches the rows of `table` with these `numbers`.
ValueId add_take_rows(Graph& target, const Tensor& table, ValueId numbers, const Origins& origins) {
  // As bytes the table is never misaligned, so nothing copies it.
  const int64_t rows = table.dims()[0];
  const Tensor bytes = Tensor::borrow(DType::U8, {rows, table.bytes() / rows}, table.data(),
                                      std::make_shared<const Tensor>(table));
  LibraryCall call{"take_rows", {static_cast<int64_t>(table.dtype())}};
  Shape shape = target.type(numbers).shape;
  for (const int64_t size : std::span(table.dims()).subspan(1)) {
    call.ints.push_back(size);
    shape.emplace_back(size);
  }
  const ValueId constant = target.add_constant(bytes, origins);
  const Node node{.operation = call, .inputs = {constant, numbers}, .origins = origins};
  return target.add(node, {{table.dtype(), shape}}).outputs[0];
}

void read_fetched_rows(const Graph& graph, const Node& node, Expr lookup, Rewriter& rewriter) {
  Graph& target = rewriter.target();
  Indices at = vars_in(lookup.arg(0));
  const Expr number = cast(DType::I64, rewriter.translate(with_axes(lookup.arg(0), at)));
  const ValueId numbers = target.add_compute(extents_of(at), {number}, node.origins);
  const Tensor& table = graph.producer(lookup.id()).as<Constant>()->tensor;
  const ValueId rows = add_take_rows(target, table, numbers, node.origins);

  const Expr translated = rewriter.translate(lookup);
  at.insert(at.end(), translated.args().begin() + 1, translated.args().end());
  const auto new_read = [&](Expr read) {
    return read == translated ? target.element(rows, at) : read;
  };
  rewriter.set_body(node, replace_loads(rewriter.translate(body_over_values(node)), new_read));
}

}  // namespace

std::optional<Graph> take_rows_on_host(const Graph& graph, int64_t least_bytes) {
  Rewriter rewriter(graph);
  bool changed = false;
  const Graph result = rewriter.run([&](const Node& node) {
    const Expr lookup = find_lookup(graph, node, least_bytes);
    if (lookup.defined()) read_fetched_rows(graph, node, lookup, rewriter);
    changed |= lookup.defined();
    return lookup.defined();
  });
  return changed ? std::optional(dead_code(result)) : std::nullopt;
}

}  // namespace tw
