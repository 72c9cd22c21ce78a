#include <algorithm>
#include <array>

#include "base/error.h"
#include "expr/index.h"
#include "expr/traverse.h"
#include "graph/dependencies.h"
#include "passes/dead_code.h"
#include "passes/loops/counters.h"
#include "passes/loops/loop_body.h"
#include "passes/loops/loops.h"
#include "passes/patterns.h"

namespace tw {
namespace {

/// For one loop's projections and all that leads to them. A guess.
constexpr int64_t kMostProjectedBytes = 16 << 20;
/// A step with more rows reuses its weights well enough, and keeps its result in cache. A guess.
constexpr int64_t kMostRowsInStep = 8;
/// Fewer do not repay a launch of their own. A guess.
constexpr int64_t kFewestProjectedSteps = 4;
/// With fewer terms, a sum is as quick to compute as to read back. A guess.
constexpr int64_t kFewestProjectedTerms = 8;

/// What a value of a loop's body depends on. Each includes the ones before it.
enum class Depends : uint8_t { OnCaptured, OnStep, OnState };

/// One entry for each value of `body`.
std::vector<Depends> dependences(const Graph& body, const Counters& counters) {
  std::vector<Depends> found(body.value_count(), Depends::OnState);
  const std::vector<Expr> locals = local_symbols(body);
  const auto is_local = [&](Expr size) { return uses_any(size, locals); };
  for (int i = 0; i < std::ssize(body.inputs()); ++i) {
    const ValueId input = body.inputs()[i];
    if (i < std::ssize(counters.strides())) {
      if (counters.index_at(i, 0).defined()) found[input] = Depends::OnStep;
    } else if (std::ranges::none_of(body.type(input).shape, is_local)) {
      found[input] = Depends::OnCaptured;
    }
  }
  for (const Node& node : body.nodes()) {
    if (!is_movable(node) || is_scheduled(node) ||
        std::ranges::any_of(symbols_used(body, node), is_local) ||
        std::ssize(body.type(node.outputs[0]).shape) >= kMaxRank)
      continue;
    Depends most = Depends::OnCaptured;
    for (const ValueId input : node.inputs) most = std::max(most, found[input]);
    found[node.outputs[0]] = most;
  }
  return found;
}

Depends dependence_of(Expr expr, const std::vector<Depends>& values) {
  Depends most = Depends::OnCaptured;
  for (const Expr read : loads_in(expr)) most = std::max(most, values[read.id()]);
  return most;
}

/// The terms of a GEMM in a loop's body, where `b` is the same in every step. Loads name ValueIds.
std::optional<GemmTerm> with_fixed_weights(const Node& node, const std::vector<Depends>& depends) {
  const auto* compute = node.as<Compute>();
  if (compute == nullptr || compute->reducer != Reducer::Sum || is_scheduled(node))
    return std::nullopt;
  std::optional<GemmTerm> term = as_gemm_term(body_over_values(node));
  if (!term) return std::nullopt;
  if (dependence_of(term->b.value, depends) != Depends::OnCaptured) std::swap(term->a, term->b);
  const bool has_columns = (term->b.value.vars() & ~term->a.value.vars()) != 0;
  return has_columns && dependence_of(term->b.value, depends) == Depends::OnCaptured ? term
                                                                                     : std::nullopt;
}

/// Splits each GEMM that reads a concatenation of slices and of state into a sum of GEMMs.
class ConcatSplitter {
 public:
  ConcatSplitter(const Graph& body, const Counters& counters)
      : body_(body), depends_(dependences(body, counters)), rewriter_(body) {}

  Graph run() {
    return rewriter_.run([&](const Node& node) { return split(node); });
  }

 private:
  bool split(const Node& node) {
    const std::optional<GemmTerm> term = with_fixed_weights(node, depends_);
    if (!term || node.as<Compute>()->reduce_extents.size() != 1 || term->scale.defined() ||
        !is_direct_load(term->a.value) || !is_map(body_.producer(term->a.load.id())))
      return false;
    const Concatenation pieces =
        as_concatenation(body_over_values(body_.producer(term->a.load.id())));
    const Shape& shape = body_.type(node.outputs[0]).shape;
    const int depth = static_cast<int>(shape.size());
    if (pieces.parts.empty() ||
        term->a.load.arg(pieces.axis.id()) != var(depth, pieces.axis.arg(0)) ||
        !can_start_anywhere(term->b, depth))
      return false;
    const std::vector<Run> runs = runs_of(pieces);
    if (runs.size() < 2 || std::ranges::none_of(runs, [](const Run& run) {
          return !run.has_state && run.end - run.begin >= kFewestProjectedTerms;
        }))
      return false;

    Graph& target = rewriter_.target();
    Expr total;
    for (const Run& run : runs) {
      const ValueId part = add_part(body_.producer(term->a.load.id()), pieces, run);
      Indices at(depth + 1);
      at[depth] = var(depth, run.end - run.begin);
      const Expr a = target.element(part, substitute(term->a.load, at).args());
      at[depth] = at[depth] + run.begin;
      const Expr b = rewriter_.translate(substitute(term->b.value, at));
      const ValueId sum =
          target.add_compute(shape, {a * b, Reducer::Sum, {run.end - run.begin}}, node.origins);
      const Expr element = target.element(sum, vars_over(shape));
      total = total.defined() ? total + element : element;
    }
    rewriter_.set_compute(node, {total});
    return true;
  }

  /// Weights that share bytes or scales along the summed axis cannot be cut at any term.
  static bool can_start_anywhere(const Factor& weights, int depth) {
    return !weights.is_field() && std::ranges::all_of(loads_in(weights.value), [&](Expr read) {
      return read == weights.load || !read.uses_var(depth);
    });
  }

  /// Neighbouring parts of a concatenation that all depend on state, or all do not.
  struct Run {
    size_t first = 0;
    size_t count = 0;
    int64_t begin = 0;
    int64_t end = 0;
    bool has_state = false;
  };

  /// None unless the parts have fixed sizes.
  [[nodiscard]] std::vector<Run> runs_of(const Concatenation& pieces) const {
    std::vector<Run> runs;
    int64_t begin = 0;
    for (size_t i = 0; i < pieces.parts.size(); ++i) {
      const int64_t end = pieces.ends[i].as_int().value_or(0);
      if (end <= begin) return {};
      const bool has_state = dependence_of(pieces.parts[i], depends_) == Depends::OnState;
      if (runs.empty() || runs.back().has_state != has_state)
        runs.push_back({i, 0, begin, end, has_state});
      ++runs.back().count;
      begin = runs.back().end = end;
    }
    return runs;
  }

  ValueId add_part(const Node& concat, const Concatenation& pieces, const Run& run) {
    const int axis = pieces.axis.id();
    Shape shape = body_.type(concat.outputs[0]).shape;
    shape[axis] = run.end - run.begin;
    Indices at = vars_over(shape);
    at[axis] = at[axis] + run.begin;
    std::vector<Expr> parts;
    for (const Expr part : std::span(pieces.parts).subspan(run.first, run.count))
      parts.push_back(rewriter_.translate(substitute(part, at)));
    const Expr joined = piecewise(at[axis], std::span(pieces.ends).subspan(run.first), parts);
    return rewriter_.target().add_compute(shape, {joined}, concat.origins);
  }

  const Graph& body_;
  std::vector<Depends> depends_;
  Rewriter rewriter_;
};

/// Finds the projections of one counted loop, and writes the loop that reads them.
class ProjectionHoister {
 public:
  ProjectionHoister(const Graph& graph, const Rewriter::Draft& loop, Expr count)
      : loop_(loop),
        node_(with_split_concats(graph, loop.node)),
        counters_(graph, node_),
        count_(count) {
    const std::span<const ValueId> arguments = std::span(node_.inputs).subspan(1);
    for (const Node& node : body().nodes()) {
      // Any later node may rely on a Require.
      if (node.as<Require>() != nullptr) {
        const std::optional<Node> first = first_requirement(node, body(), graph, arguments);
        if (!first) break;
        requirements_.push_back(*first);
      } else if (is_projection(node)) {
        projections_.push_back(node.outputs[0]);
      }
    }
    keep_outermost();
  }

  /// A condition on sizes. It implies that the loop runs.
  [[nodiscard]] Expr is_worthwhile() const {
    if (projections_.empty()) return boolean(false);
    Expr bytes = 0;
    for (size_t index = 0; index < moves_.size(); ++index) {
      const Node& node = body().nodes()[index];
      if (!moves_[index] || node.as<Compute>() == nullptr) continue;
      const TensorType& type = body().type(node.outputs[0]);
      if (depends_[node.outputs[0]] == Depends::OnStep)
        bytes = bytes + product(type.shape) * byte_size(type.dtype);
    }
    Expr rows = 0;
    for (const ValueId value : projections_) rows = max(rows, rows_of(body().producer(value)));
    // The count may come from data, and be so large that the product would wrap.
    const Expr total = min(count_, kMostProjectedBytes) * max(bytes, 2);
    const std::array conditions = {le(kFewestProjectedSteps, count_), le(rows, kMostRowsInStep),
                                   le(total, kMostProjectedBytes)};
    if (std::ranges::count(conditions, boolean(false)) > 0) return boolean(false);
    return conditions[0] & conditions[1] & conditions[2];
  }

  /// Adds the projections and the loop to `target`, in which `inputs` are the loop's.
  std::vector<ValueId> add_to(Graph& target, std::vector<ValueId> inputs) const {
    for (const Node& require : requirements_) target.add(require, {});
    const std::vector<ValueId> stacks = add_stacks(target, inputs);
    Rewriter inner(body());
    for (const ValueId input : body().inputs()) inner.copy(body().producer(input));
    Graph& result = inner.target();
    for (const ValueId value : projections_) {
      inputs.push_back(stacks[value]);
      const ValueId all = add_captured(result, target.type(stacks[value]));
      const Shape& shape = body().type(value).shape;
      Indices at = vars_over(shape);
      if (depends_[value] == Depends::OnStep) at.insert(at.begin(), current_step(result));
      inner.replace(value, result.add_compute(shape, {result.element(all, at)},
                                              body().producer(value).origins));
    }
    for (const Node& node : body().nodes()) {
      if (node.outputs.empty() || !inner.has(node.outputs[0])) inner.copy(node);
    }
    Node node = node_;
    node.inputs = std::move(inputs);
    std::get<Loop>(node.operation).body = std::make_shared<const Graph>(inner.finish());
    return target.add(std::move(node), loop_.output_types).outputs;
  }

 private:
  static Node with_split_concats(const Graph& graph, const Node& loop) {
    Node node = loop;
    const Graph split = ConcatSplitter(*loop.as<Loop>()->body, Counters(graph, loop)).run();
    std::get<Loop>(node.operation).body = std::make_shared<const Graph>(dead_code(split));
    return node;
  }

  [[nodiscard]] const Graph& body() const { return *node_.as<Loop>()->body; }

  [[nodiscard]] bool is_projection(const Node& node) const {
    return with_fixed_weights(node, depends_) && depends_[node.outputs[0]] != Depends::OnState &&
           !provably_lt(product(node.as<Compute>()->reduce_extents), kFewestProjectedTerms);
  }

  /// How many outputs of one step share each weight.
  [[nodiscard]] Expr rows_of(const Node& gemm) const {
    const Expr weights = with_fixed_weights(gemm, depends_)->b.value;
    const Shape& shape = body().type(gemm.outputs[0]).shape;
    Expr rows = 1;
    for (int axis = 0; axis < std::ssize(shape); ++axis)
      rows = weights.uses_var(axis) ? rows : rows * shape[axis];
    return rows;
  }

  /// Drops the projections that only feed later ones, and marks the nodes that all of them need.
  void keep_outermost() {
    std::vector<bool> is_read(body().value_count());
    for (const Output& output : body().outputs()) is_read[output.value] = true;
    for (size_t index = body().nodes().size(); index-- > 0;) {
      const Node& node = body().nodes()[index];
      if (is_movable(node) &&
          (!is_read[node.outputs[0]] || std::ranges::count(projections_, node.outputs[0]) > 0))
        continue;
      for (const ValueId input : node.inputs) is_read[input] = true;
    }
    std::erase_if(projections_, [&](ValueId value) { return !is_read[value]; });
    moves_.resize(body().nodes().size());
    mark_producers(body(), projections_, moves_);
  }

  /// For each value of the body that moves: its copy, with a new first axis if it varies by step.
  std::vector<ValueId> add_stacks(Graph& target, const std::vector<ValueId>& inputs) const {
    std::vector<ValueId> stacks(body().value_count(), -1);
    for (size_t i = 0; i < body().inputs().size(); ++i) stacks[body().inputs()[i]] = inputs[1 + i];
    const Expr step = var(0, count_);
    for (size_t index = 0; index < moves_.size(); ++index) {
      const Node& node = body().nodes()[index];
      if (!moves_[index] || node.as<Input>() != nullptr) continue;
      const ValueId value = node.outputs[0];
      if (const auto* constant = node.as<Constant>()) {
        stacks[value] = target.add_constant(constant->tensor, node.origins);
        continue;
      }
      Compute compute = *node.as<Compute>();
      Shape shape = body().type(value).shape;
      compute.body = body_over_values(node);
      if (depends_[value] == Depends::OnStep) {
        compute.body = substitute(compute.body, vars_over(iteration_space(body(), node), 1));
        shape.insert(shape.begin(), count_);
      }
      compute.body = replace_loads(with_known_subscripts(compute.body, step), [&](Expr read) {
        Indices at(read.args().begin(), read.args().end());
        if (depends_[read.id()] == Depends::OnStep) {
          if (body().producer(read.id()).as<Input>() != nullptr)
            return cast(read.dtype(), counters_.index_of(read.id(), step));
          at.insert(at.begin(), step);
        }
        return target.element(stacks[read.id()], at);
      });
      stacks[value] = target.add_compute(shape, compute, node.origins);
    }
    return stacks;
  }

  /// Writes the subscripts that come from counters in terms of `step`, which proves most checks.
  [[nodiscard]] Expr with_known_subscripts(Expr expr, Expr step) const {
    return transform(
        expr, [](Expr part) { return part.has_load(); },
        [&](Expr part) {
          if (part.op() != Op::Cast || part.dtype() != DType::Index || !is_direct_load(part.arg(0)))
            return part;
          const Expr index = counters_.index_of(part.arg(0).id(), step);
          return index.defined() ? index : part;
        });
  }

  /// The number of the iteration, as a subscript within `result`, a copy of the body.
  [[nodiscard]] Expr current_step(const Graph& result) const {
    const int position = counters_.deciding_counter();
    const ValueId counter = result.inputs()[position];
    const Expr now = result.element(counter, Indices(result.type(counter).shape.size(), 0));
    const Expr moved = cast(DType::Index, now) - counters_.index_at(position, 0);
    return clamp(moved * counters_.strides()[position], 0, count_ - 1);
  }

  const Rewriter::Draft& loop_;
  Node node_;
  Counters counters_;
  Expr count_;
  std::vector<Depends> depends_ = dependences(body(), counters_);
  std::vector<Node> requirements_;
  std::vector<ValueId> projections_;
  std::vector<bool> moves_;  ///< For each node of the body: whether it runs before the loop.
};

/// An arm of a Branch that takes the loop's inputs, and gives what `add` returns.
std::shared_ptr<const Graph> arm_around(
    const Graph& graph, const Node& loop,
    FunctionRef<std::vector<ValueId>(Graph&, const std::vector<ValueId>&)> add) {
  Graph arm;
  for (const ValueId input : loop.inputs) add_captured(arm, graph.type(input));
  // Counters can be followed only from what they are computed from, so that is copied.
  std::vector<ValueId> inputs = arm.inputs();
  for (size_t i = 0; i < inputs.size(); ++i) {
    const TensorType& type = graph.type(loop.inputs[i]);
    const Expr known = known_element(graph, loop.inputs[i]);
    if (known.defined()) inputs[i] = arm.add_compute(type.shape, {known}, loop.origins);
  }
  for (const ValueId output : add(arm, inputs))
    arm.add_output(cat("result_", arm.outputs().size()), output);
  return std::make_shared<const Graph>(std::move(arm));
}

/// Adds the loop, with whatever is hoisted from it, and returns its outputs.
std::vector<ValueId> add_with_projections(Graph& graph, const Rewriter::Draft& loop) {
  const auto add_plain = [&](Graph& target, const std::vector<ValueId>& inputs) {
    Node node = loop.node;
    node.inputs = inputs;
    return target.add(std::move(node), loop.output_types).outputs;
  };
  const std::optional<Expr> count = Counters(graph, loop.node).trip_count();
  if (!count) return add_plain(graph, loop.node.inputs);
  const ProjectionHoister hoister(graph, loop, *count);
  const auto add_hoisted = [&](Graph& target, const std::vector<ValueId>& inputs) {
    return hoister.add_to(target, inputs);
  };
  const Expr condition = hoister.is_worthwhile();
  if (condition == boolean(false)) return add_plain(graph, loop.node.inputs);
  if (condition == boolean(true)) return add_hoisted(graph, loop.node.inputs);

  Node branch = loop.node;
  branch.operation =
      Branch{arm_around(graph, loop.node, add_hoisted), arm_around(graph, loop.node, add_plain)};
  branch.inputs.insert(branch.inputs.begin(), graph.add_compute({}, {condition}, branch.origins));
  return graph.add(std::move(branch), loop.output_types).outputs;
}

}  // namespace

Graph hoist_projections(const Graph& graph) {
  Rewriter rewriter(graph, hoist_projections);
  return rewriter.run([&](const Node& node) {
    if (node.as<Loop>() == nullptr) return false;
    const std::vector<ValueId> outputs =
        add_with_projections(rewriter.target(), rewriter.draft(node));
    for (size_t i = 0; i < outputs.size(); ++i) rewriter.replace(node.outputs[i], outputs[i]);
    return true;
  });
}

}  // namespace tw
