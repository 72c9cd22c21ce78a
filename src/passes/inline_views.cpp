#include "passes/inline_views.h"

#include <algorithm>
#include <bit>
#include <unordered_map>

#include "expr/traverse.h"
#include "graph/access.h"
#include "graph/dependencies.h"
#include "graph/fusion_limits.h"
#include "graph/rewriter.h"

namespace tw {
namespace {

/// Past this depth, a subscript costs more than the copy that it saves. A guess.
constexpr int kDeepestView = 16;

class ViewInliner {
 public:
  ViewInliner(const Graph& graph, bool reorder)
      : graph_(graph),
        uses_(graph),
        reorder_(reorder),
        rewriter_(graph, reorder ? choose_layouts : inline_views) {}

  Graph run() {
    return rewriter_.run([&](const Node& node) {
      if (node.as<Compute>() == nullptr) return false;
      rewriter_.replace(node.outputs[0], add(node));
      return true;
    });
  }

 private:
  Expr read_through_views(const Node& node, Expr read) {
    const ValueId value = rewriter_[node.inputs[read.id()]];
    const Expr direct = with_tensor(read, value);
    const auto view = views_.find(value);
    if (view == views_.end()) return direct;
    // A subscript that the view ignores may be a gather's, whose check must stay.
    for (int axis = 0; axis < std::ssize(read.args()); ++axis) {
      if (read.arg(axis).has_check() && !view->second.uses_var(axis)) return direct;
    }
    const Expr inlined = substitute(view->second, read.args());
    if (is_reread_by_division(node, inlined) && !is_reread_by_division(node, direct)) return direct;
    return inlined.depth() <= kDeepestView + direct.depth() &&
                   inlined.has_check() == direct.has_check()
               ? inlined
               : direct;
  }

  /// Whether each term of a window or a GEMM would take a remainder by an open size, as it would to
  /// read through reflected padding. A copy takes only one for each element.
  bool is_reread_by_division(const Node& node, Expr read) const {
    const size_t rank = graph_.type(node.outputs[0]).shape.size();
    bool divides = false;
    visit(read, [&](Expr part) {
      const bool has_terms = (part.vars() >> rank) != 0;
      divides |= has_terms && part.op() == Op::Mod && part.arg(1).has_symbol();
      return has_terms;
    });
    return divides && (is_windowed(graph_, node) || match_contraction(graph_, node));
  }

  /// The axes that a node's result is stored with, outermost first: those that `body` varies along.
  std::vector<int> stored_axes(const Node& node, Expr body) {
    const Shape& shape = graph_.type(node.outputs[0]).shape;
    std::vector<int> stored;
    for (int axis = 0; axis < std::ssize(shape); ++axis) {
      if (body.uses_var(axis) || shape[axis] == 1 || body.has_check()) stored.push_back(axis);
    }
    if (reorder_ && !has_fixed_layout(node)) follow_main_operand(body, shape, stored);
    return stored;
  }

  ValueId add(const Node& node) {
    const Shape& shape = graph_.type(node.outputs[0]).shape;
    Compute compute = *node.as<Compute>();
    compute.body =
        replace_loads(compute.body, [&](Expr read) { return read_through_views(node, read); });
    if (is_scheduled(node) || must_be_copied(node.origins))
      return rewriter_.target().add_compute(shape, std::move(compute), node.origins);
    if (compute.reducer == Reducer::None &&
        (compute.body.is_const() || is_direct_load(compute.body)))
      return add_view(shape, compute.body, node.origins);

    const std::vector<int> stored = stored_axes(node, compute.body);
    if (stored.size() == shape.size() && std::ranges::is_sorted(stored)) {
      return rewriter_.target().add_compute(shape, std::move(compute), node.origins);
    }

    Shape stored_shape;
    Indices renamed(shape.size(), 0);
    Indices subscripts;
    for (const int axis : stored) {
      renamed[axis] = var(static_cast<int>(stored_shape.size()), shape[axis]);
      stored_shape.push_back(shape[axis]);
      subscripts.push_back(var(axis, shape[axis]));
    }
    for (const Expr term : vars_over(compute.reduce_extents, static_cast<int>(stored.size())))
      renamed.push_back(term);
    compute.body = substitute(compute.body, renamed);
    const ValueId value =
        rewriter_.target().add_compute(stored_shape, std::move(compute), node.origins);
    return add_view(shape, rewriter_.target().element(value, subscripts), node.origins);
  }

  ValueId add_view(const Shape& shape, Expr body, const Origins& origins) {
    Graph& target = rewriter_.target();
    if (body.op() == Op::Load && target.type(body.id()).shape == shape &&
        std::ranges::equal(body.args(), vars_over(shape))) {
      return body.id();
    }
    const ValueId view = target.add_compute(shape, {body}, origins);
    if (body.depth() <= kDeepestView) views_[view] = body;
    return view;
  }

  /// Convolution, pooling and GEMMs keep their order, and so does the padding in front of them.
  bool has_fixed_layout(const Node& node) const {
    const auto sets_order = [&](const Node& other) {
      return other.as<Compute>() != nullptr &&
             (is_scheduled(other) || match_contraction(graph_, other) ||
              is_windowed(graph_, other));
    };
    return sets_order(node) ||
           std::ranges::any_of(uses_.consumers(node.outputs[0]),
                               [&](int reader) { return sets_order(graph_.nodes()[reader]); });
  }

  /// Sorts `axes` by where they stand in the first computed operand that has them all.
  void follow_main_operand(Expr body, const Shape& shape, std::vector<int>& axes) {
    const uint64_t outputs = (uint64_t{1} << shape.size()) - 1;
    for (const Expr read : loads_in(body)) {
      if (rewriter_.target().producer(read.id()).as<Compute>() == nullptr) continue;
      if ((read.vars() & outputs) != (body.vars() & outputs)) continue;
      std::vector<int> order;
      for (const Expr subscript : read.args()) {
        const uint64_t vars = subscript.vars() & outputs;
        if (vars == 0) continue;
        const int axis = std::countr_zero(vars);
        if (!std::has_single_bit(vars) || std::ranges::count(order, axis) > 0) return;
        order.push_back(axis);
      }
      auto next = order.begin();
      for (int& axis : axes) {
        if (body.uses_var(axis)) axis = *next++;
      }
      return;
    }
  }

  const Graph& graph_;
  Uses uses_;
  bool reorder_;
  Rewriter rewriter_;
  std::unordered_map<ValueId, Expr> views_;  ///< The bodies of the target's views.
};

}  // namespace

Graph inline_views(const Graph& graph) { return ViewInliner(graph, false).run(); }

Graph choose_layouts(const Graph& graph) { return ViewInliner(graph, true).run(); }

}  // namespace tw
