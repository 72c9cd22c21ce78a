#include "passes/inline_elementwise.h"

#include <algorithm>
#include <bit>
#include <unordered_map>

#include "expr/index.h"
#include "expr/traverse.h"
#include "graph/access.h"
#include "graph/code_size.h"
#include "graph/fusion_limits.h"
#include "graph/rewriter.h"
#include "passes/narrow/tensor_cores.h"

namespace tw {
namespace {

/// Bounds the depth of recursion over expressions. A guess.
constexpr int kDeepestBody = 200;

/// Where a value is read, once the nodes after it have been inlined.
struct Demand {
  static constexpr int kNobody = -1;
  static constexpr int kSeveral = -2;
  int root = kNobody;  ///< The node whose body reads it.
  Indices at;          ///< In the variables of that node.
  bool guarded = false;
  int depth = 0;
  int part = kNobody;  ///< The value whose loop computes it: the root's, or a concatenated one.
};

/// A node that stays, and takes others into its body.
struct Root {
  Expr iterations;
  uint64_t vars = 0;  ///< Its variables, but for those that guards test.
  bool reduces = false;
  bool accepts = false;  ///< A contraction does not: its factors must stay plain loads.
  int size = 0;          ///< Of its code.
  Origins origins;       ///< Kept only under fusion rules.
};

bool is_affine_in(Expr subscript, uint64_t vars) {
  for (; vars != 0; vars &= vars - 1) {
    if (!stride_of(subscript, std::countr_zero(vars))) return false;
  }
  return true;
}

class ElementwiseInliner {
 public:
  explicit ElementwiseInliner(const Graph& graph)
      : graph_(graph),
        demands_(graph.value_count()),
        part_sizes_(graph.value_count()),
        inlined_(graph.value_count(), false) {}

  Graph run() {
    for (const Output& output : graph_.outputs()) demands_[output.value].root = Demand::kSeveral;
    for (auto index = static_cast<int>(graph_.nodes().size()); index-- > 0;) decide(index);
    return rebuild();
  }

 private:
  /// Called from the last node to the first, so the node's readers have been decided.
  void decide(int index) {
    const Node& node = graph_.nodes()[index];
    const auto* compute = node.as<Compute>();
    if (compute == nullptr) {
      for (const ValueId input : node.inputs) demands_[input].root = Demand::kSeveral;
      return;
    }
    Demand own = demands_[node.outputs[0]];
    const int size = code_size(graph_, node);
    const bool moves = inlined_[node.outputs[0]] = has_room(own, size) && can_move(node, own);
    if (moves) {
      Root& root = roots_[own.root];
      root.size += size;
      if (has_limits(node.origins))
        root.origins.insert(root.origins.end(), node.origins.begin(), node.origins.end());
    } else {
      const Shape space = iteration_space(graph_, node);
      uint64_t vars = 0;
      for (const Expr axis : vars_over(space)) vars |= axis.vars();
      const bool is_contraction = match_contraction(graph_, node) ||
                                  (as_padded_term(compute->body) && is_windowed(graph_, node));
      roots_[index] = {product(space), vars & ~guarded_vars(compute->body),
                       compute->reducer != Reducer::None, !is_contraction, size};
      if (has_limits(node.origins)) roots_[index].origins = node.origins;
      own = {.root = index, .part = node.outputs[0]};
    }
    part_sizes_[own.part] += size;
    const bool has_parts = compute->body.op() == Op::Guard && compute->reducer == Reducer::None;
    for (const Expr read : loads_in(compute->body)) {
      Demand wanted{own.root,
                    {read.args().begin(), read.args().end()},
                    own.guarded || compute->body.has_guard(),
                    own.depth + compute->body.depth(),
                    has_parts ? node.inputs[read.id()] : own.part};
      for (Expr& subscript : wanted.at) {
        if (moves) subscript = substitute(subscript, own.at);
      }
      Demand& known = demands_[node.inputs[read.id()]];
      if (known.root == Demand::kNobody) known = wanted;
      if (known.root != wanted.root || known.at != wanted.at) known.root = Demand::kSeveral;
      known.depth = std::max(known.depth, wanted.depth);
    }
  }

  bool has_room(const Demand& demand, int size) const {
    return demand.root >= 0 && roots_.at(demand.root).size + size <= kLargestKernel &&
           part_sizes_[demand.part] + size <= kLargestBody;
  }

  /// Left alone, it becomes the epilogue of what it reads, which then stores a quarter as much.
  static bool is_quantization(const Node& node) {
    const Expr body = node.as<Compute>()->body;
    return is_integer(body.dtype()) && byte_size(body.dtype()) == 1 && body.op() == Op::Cast &&
           is_float(body.arg(0).dtype());
  }

  bool can_move(const Node& node, const Demand& demand) const {
    const Compute& compute = *node.as<Compute>();
    if (compute.reducer != Reducer::None || is_scheduled(node)) return false;
    if (is_quantization(node)) return false;
    const Root& root = roots_.at(demand.root);
    if (!root.accepts || demand.depth > kDeepestBody) return false;
    const bool asked_for = in_one_sequence(node.origins, root.origins);
    if (!rule_against_fusing(node.origins, root.origins, 1).empty()) return false;
    // It stays free to join the rest of its sequence as an epilogue.
    if (in_any_sequence(node.origins) && !asked_for) return false;
    uint64_t read_vars = 0;
    for (const Expr subscript : demand.at) {
      // A gather's table stays a tensor, so that its indices are checked whatever it holds.
      if (subscript.has_load() || subscript.has_check()) return false;
      // A concatenated axis cannot be split to undo a reshape, so the node could not be vectorised.
      if (!is_affine_in(subscript, subscript.vars() & ~root.vars)) return false;
      read_vars |= subscript.vars();
    }
    if (compute.body.has_guard() && !guards_suit(node, demand, root)) return false;

    const bool once = provably_le(root.iterations, product(graph_.type(node.outputs[0]).shape)) ||
                      (demand.guarded && !root.reduces && (root.vars & ~read_vars) == 0);
    // Outside a reduction, work this cheap is recomputed rather than stored. A guess.
    constexpr int kRecomputedCost = 2;
    return once || asked_for ||
           arithmetic_cost(compute.body) <= (root.reduces ? 0 : kRecomputedCost);
  }

  /// Whether the reader's loops can be split where the node's guards change, and stay efficient.
  bool guards_suit(const Node& node, const Demand& demand, const Root& root) const {
    // Into how many pieces a vectorised or reducing loop may be split. A guess.
    constexpr size_t kMostNarrowPieces = 4;
    const Expr body = node.as<Compute>()->body;
    const uint64_t guarded = guarded_vars(body);
    const size_t pieces = loads_in(body).size();
    for (int axis = 0; axis < std::ssize(demand.at); ++axis) {
      if (((guarded >> axis) & 1) == 0) continue;
      if (!is_affine_in(demand.at[axis], demand.at[axis].vars())) return false;
      const bool innermost = axis == innermost_axis(graph_.type(node.outputs[0]).shape,
                                                    static_cast<int>(demand.at.size()));
      if (pieces > kMostNarrowPieces && (innermost || root.reduces)) return false;
    }
    return true;
  }

  Graph rebuild() {
    Rewriter rewriter(graph_, inline_elementwise);
    // In the variables of their roots, over the target's values.
    std::unordered_map<ValueId, Expr> elements;
    std::unordered_map<int, Origins> origins;
    for (int index = 0; index < std::ssize(graph_.nodes()); ++index) {
      const Node& node = graph_.nodes()[index];
      const auto* compute = node.as<Compute>();
      const auto is_inlined = [&](ValueId value) -> bool { return inlined_[value]; };
      if (compute == nullptr ||
          (!inlined_[node.outputs[0]] && std::ranges::none_of(node.inputs, is_inlined))) {
        rewriter.copy(node);
        continue;
      }
      const ValueId value = node.outputs[0];
      const Demand& demand = demands_[value];
      const Expr placed = inlined_[value] ? substitute(compute->body, demand.at) : compute->body;
      const Expr body = replace_loads(placed, [&](Expr read) {
        const ValueId input = node.inputs[read.id()];
        return inlined_[input] ? elements.at(input) : with_tensor(read, rewriter[input]);
      });

      Origins& names = origins[inlined_[value] ? demand.root : index];
      names.insert(inlined_[value] ? names.end() : names.begin(), node.origins.begin(),
                   node.origins.end());
      if (inlined_[value]) {
        elements[value] = body;
      } else {
        const Compute merged{body, compute->reducer, compute->reduce_extents, compute->directives};
        rewriter.replace(value, rewriter.target().add_compute(graph_.type(value).shape, merged,
                                                              std::move(names)));
      }
    }
    return rewriter.finish();
  }

  const Graph& graph_;
  std::vector<Demand> demands_;
  std::vector<int> part_sizes_;
  std::vector<bool> inlined_;
  std::unordered_map<int, Root> roots_;
};

}  // namespace

Graph inline_elementwise(const Graph& graph) { return ElementwiseInliner(graph).run(); }

}  // namespace tw
