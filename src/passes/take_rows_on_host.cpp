#include "passes/take_rows_on_host.h"

#include <algorithm>

#include "expr/traverse.h"
#include "graph/access.h"
#include "graph/rewriter.h"
#include "passes/dead_code.h"
#include "passes/patterns.h"

namespace tw {
namespace {

class RowTaker {
 public:
  RowTaker(const Graph& graph, int64_t least_bytes)
      : graph_(graph), least_bytes_(least_bytes), rewriter_(graph) {}

  std::optional<Graph> run() {
    bool changed = false;
    for (const Node& node : graph_.nodes()) {
      const Expr lookup = find_lookup(node);
      lookup.defined() ? rewrite(node, lookup) : rewriter_.copy(node);
      changed |= lookup.defined();
    }
    return changed ? std::optional(dead_code(rewriter_.finish())) : std::nullopt;
  }

 private:
  [[nodiscard]] Expr find_lookup(const Node& node) const {
    const auto* compute = node.as<Compute>();
    if (compute == nullptr || compute->body.has_guard()) return {};
    for (const Expr read : loads_in(body_over_values(node))) {
      const auto* table = graph_.producer(read.id()).as<Constant>();
      const bool is_large = table != nullptr && table->tensor.bytes() > least_bytes_ &&
                            table->tensor.dtype() != DType::String;
      if (is_large && !read.args().empty() && read.arg(0).has_load()) return read;
    }
    return {};
  }

  /// The numbers of the rows, over the variables that decide them.
  ValueId add_numbers(const Node& node, Expr row, const Indices& axes) {
    Shape shape;
    Indices renumbered(kMaxVars);
    for (const Expr axis : axes) {
      renumbered[axis.id()] = var(static_cast<int>(shape.size()), axis.arg(0));
      shape.push_back(axis.arg(0));
    }
    const Expr body = cast(DType::I64, rewriter_.translate(substitute(row, renumbered)));
    return rewriter_.target().add_compute(shape, {body}, node.origins);
  }

  ValueId add_rows(const Node& node, const Tensor& table, ValueId numbers) {
    Graph& target = rewriter_.target();
    // Bytes have no alignment that would make anyone copy them.
    const int64_t rows = table.dims()[0];
    const Tensor bytes = Tensor::borrow(DType::U8, {rows, table.bytes() / rows}, table.data(),
                                        std::make_shared<const Tensor>(table));
    LibraryCall call{"take_rows", {static_cast<int64_t>(table.dtype())}};
    Shape shape = target.type(numbers).shape;
    for (const int64_t size : std::span(table.dims()).subspan(1)) {
      call.ints.push_back(size);
      shape.emplace_back(size);
    }
    const ValueId constant = target.add_constant(bytes, node.origins);
    return target
        .add({.operation = call, .inputs = {constant, numbers}, .origins = node.origins},
             {{table.dtype(), shape}})
        .outputs[0];
  }

  void rewrite(const Node& node, Expr lookup) {
    const Indices axes = vars_in(lookup.arg(0));
    const ValueId rows = add_rows(node, graph_.producer(lookup.id()).as<Constant>()->tensor,
                                  add_numbers(node, lookup.arg(0), axes));
    const Expr translated = rewriter_.translate(lookup);
    Indices place = axes;
    place.insert(place.end(), translated.args().begin() + 1, translated.args().end());
    Graph& target = rewriter_.target();
    Compute compute = *node.as<Compute>();
    compute.body = replace_loads(rewriter_.translate(body_over_values(node)), [&](Expr read) {
      return read == translated ? target.element(rows, place) : read;
    });
    rewriter_.replace(node.outputs[0], target.add_compute(graph_.type(node.outputs[0]).shape,
                                                          compute, node.origins));
  }

  const Graph& graph_;
  int64_t least_bytes_;
  Rewriter rewriter_;
};

}  // namespace

std::optional<Graph> take_rows_on_host(const Graph& graph, int64_t least_bytes) {
  return RowTaker(graph, least_bytes).run();
}

}  // namespace tw
