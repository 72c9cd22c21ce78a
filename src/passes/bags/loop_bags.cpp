#include "passes/bags/loop_bags.h"

#include <algorithm>
#include <deque>
#include <map>
#include <unordered_map>

#include "expr/index.h"
#include "expr/polynomial.h"
#include "expr/traverse.h"
#include "passes/bags/elements.h"
#include "passes/loops/counters.h"
#include "passes/loops/loop_body.h"
#include "passes/patterns.h"

namespace tw {
namespace {

// The numbers of variables, after those of any stack.
constexpr int kStepVar = 2 * kMaxRank;
constexpr int kSliceVar = kStepVar + 1;
constexpr int kLoopEntryVar = kStepVar + 2;
constexpr int kLoopColumnVar = kStepVar + 3;
constexpr int kStartVar = kStepVar + 4;
constexpr int kEndVar = kStepVar + 5;

/// A larger body is doing more than pooling. A guess; PyTorch's have under 60 nodes.
constexpr size_t kLargestBagBody = 200;

/// Thrown where a loop turns out to be something else.
struct NotBags {};

void expect_of_bags(bool holds) {
  if (!holds) throw NotBags();
}

/// Whether a reduction's length is decided in the body. Adds up the nodes on the way.
bool has_ragged_reduction(const Graph& body, std::vector<Expr> locals, size_t& nodes) {
  nodes += body.nodes().size();
  bool found = false;
  for (const Node& node : body.nodes()) {
    locals.insert(locals.end(), node.defines.begin(), node.defines.end());
    if (const auto* compute = node.as<Compute>())
      found |= compute->reduce_extents.size() == 1 && uses_any(compute->reduce_extents[0], locals);
    for (const Graph* arm : subgraphs_of(node)) found |= has_ragged_reduction(*arm, locals, nodes);
  }
  return found;
}

/// Whether a constant only keeps a size that is read from data from overflowing.
bool is_saturation(Expr bound) {
  const int64_t value = bound.as_int().value_or(0);
  return value >= kMaxTensorBytes || value <= -kMaxTensorBytes;
}

/// Integer arithmetic in Index, where the simplifier can see through it. For proofs, and for
/// numbers that read no data, since it takes nothing to overflow.
Expr lifted_to_index(Expr value) {
  const Op op = value.op();
  if (value.dtype() != DType::I32 && value.dtype() != DType::I64) return cast(DType::Index, value);
  if (op == Op::Cast) return lifted_to_index(value.arg(0));
  if (op == Op::Neg) return -lifted_to_index(value.arg(0));
  if (op != Op::Add && op != Op::Sub && op != Op::Min && op != Op::Max)
    return cast(DType::Index, value);
  const int64_t bound = value.arg(1).as_int().value_or(0);
  if (is_saturation(value.arg(1)) && op == (bound > 0 ? Op::Min : Op::Max))
    return lifted_to_index(value.arg(0));
  return binary(op, lifted_to_index(value.arg(0)), lifted_to_index(value.arg(1)));
}

/// The number whose positive or negative part a ReadSize takes.
Expr number_read_by(Expr formula) {
  const Op op = formula.op();
  const bool clamps = (op == Op::Min || op == Op::Max) &&
                      (formula.arg(1).as_int() == 0 || is_saturation(formula.arg(1)));
  return clamps || op == Op::Neg ? number_read_by(formula.arg(0)) : formula;
}

Expr without_any_check(Expr expr) {
  return transform(
      expr, [](Expr part) { return part.has_check(); },
      [](Expr part) { return part.op() == Op::CheckedIndex ? part.arg(0) : part; });
}

/// States the values of a loop's body as formulas of the step, over the values outside it.
class BagLoop {
 public:
  BagLoop(Graph& graph, BagWriter& writer, const Node& loop, const Counters& counters, Expr count)
      : graph_(graph), writer_(writer), loop_(loop), counters_(counters), count_(count) {
    // In the body the count is known to be positive.
    const bool is_clamped = count.op() == Op::Max && count.arg(1) == 0;
    step_ = var(kStepVar, is_clamped ? count.arg(0) : count);
    enter(scopes_.emplace_back(Scope{loop.as<Loop>()->body.get()}));
  }

  /// Stack `output` of the body. Returns its shape, and its element over `vars_over` that.
  std::pair<Shape, Expr> stack(ValueId output) {
    Shape shape = {count_};
    for (const Expr size : scopes_[0].graph->type(output).shape) {
      shape.push_back(resolved(size));
      expect_of_bags(is_size(shape.back()));
    }
    const Indices at = vars_over(shape);
    const Expr element = resolved(element_of(scopes_[0], output, std::span(at).subspan(1)));
    return {shape, at_step(element, at[0])};
  }

  /// What the body took for granted and is now to be required before the bags.
  [[nodiscard]] const std::vector<Node>& requirements() const { return requirements_; }
  [[nodiscard]] bool has_bags() const { return !pooled_.empty(); }

 private:
  /// The body, or an arm of a branch in it.
  struct Scope {
    const Graph* graph = nullptr;
    const Scope* parent = nullptr;
    const Node* branch = nullptr;
    std::vector<Expr> conditions;  ///< Under which it runs.
  };

  void enter(const Scope& scope) {
    for (const Node& node : scope.graph->nodes()) {
      if (node.as<ReadSize>() != nullptr) {
        const Indices origin(scope.graph->type(node.inputs[0]).shape.size(), 0);
        const Expr formula = resolved(element_of(scope, node.inputs[0], origin));
        expect_of_bags(provably_le(0, lifted_to_index(formula)));
        formulas_[node.defines[0]] = formula;
        continue;
      }
      if (node.as<Require>() != nullptr) discharge(node);
      if (node.as<Branch>() == nullptr) {
        expect_of_bags(node.defines.empty() && node.as<Loop>() == nullptr);
        continue;
      }
      for (const Expr size : node.defines) deciders_[size] = &node;
      const Expr flag = flag_of(scope, node);
      for (Expr condition = flag; const Graph* arm : subgraphs_of(node)) {
        Scope& inner = scopes_.emplace_back(Scope{arm, &scope, &node, scope.conditions});
        inner.conditions.push_back(std::exchange(condition, ~flag));
        arms_[&node].push_back(&inner);
        enter(inner);
      }
    }
  }

  /// A requirement must hold in every iteration. It may be that two outer sizes are equal, as
  /// those of the ids and of their weights are.
  void discharge(const Node& node) {
    const Expr condition = node.as<Require>()->condition;
    if (resolved(condition) == boolean(true)) return;
    std::vector<Expr> outer = symbols_in(unaliased(condition));
    std::erase_if(outer, [&](Expr size) { return formulas_.contains(size); });
    expect_of_bags(outer.size() == 2);
    aliases_[outer[1]] = outer[0];
    expect_of_bags(resolved(condition) == boolean(true));
    requirements_.push_back({.operation = Require{eq(outer[0], outer[1]),
                                                  "the tensors that it slices differ in length"},
                             .origins = node.origins});
  }

  [[nodiscard]] Expr unaliased(Expr expr) const {
    return replace_symbols(expr, [&](Expr size) {
      const auto found = aliases_.find(size);
      return found == aliases_.end() ? size : unaliased(found->second);
    });
  }

  /// `expr` without the symbols of the body.
  [[nodiscard]] Expr resolved(Expr expr) const {
    return replace_symbols(unaliased(expr), [&](Expr size) {
      expect_of_bags(!deciders_.contains(size));
      const auto found = formulas_.find(size);
      if (found == formulas_.end()) return size;
      const Expr formula = unaliased(found->second);
      return formula.has_load() ? cast(DType::Index, formula) : lifted_to_index(formula);
    });
  }

  [[nodiscard]] Expr at_step(Expr expr, Expr step) const {
    Indices values(kMaxVars);
    values[kStepVar] = step;
    return substitute(expr, values);
  }

  Expr flag_of(const Scope& scope, const Node& branch) {
    const Indices origin(scope.graph->type(branch.inputs[0]).shape.size(), 0);
    return resolved(element_of(scope, branch.inputs[0], origin));
  }

  /// The symbols of the body stay in it.
  Expr element_of(const Scope& scope, ValueId value, std::span<const Expr> at) {
    // Maps that read each other at different places could take exponential time.
    constexpr int kMostReads = 20'000;
    expect_of_bags(++reads_ < kMostReads);
    const Graph& body = *scope.graph;
    const Node& node = body.producer(value);
    if (node.as<Input>() != nullptr) return input_element(scope, value, at);
    if (const auto* constant = node.as<Constant>()) {
      const auto [copy, is_new] = constants_.try_emplace(&node);
      if (is_new) copy->second = graph_.add_constant(constant->tensor, node.origins);
      return graph_.element(copy->second, at);
    }
    if (node.as<Branch>() != nullptr) {
      const auto position = std::ranges::find(node.outputs, value) - node.outputs.begin();
      const auto from_arm = [&](const Scope* arm) {
        return element_of(*arm, arm->graph->outputs()[position].value, at);
      };
      if (taken_ != nullptr && taken_->branch == &node) return from_arm(taken_);
      const Expr if_true = from_arm(arms_.at(&node)[0]);
      const Expr if_false = from_arm(arms_.at(&node)[1]);
      return guard(flag_of(scope, node), if_true, if_false);
    }
    expect_of_bags(node.as<Compute>() != nullptr && !is_scheduled(node));
    if (is_map(node)) return body_at(scope, node, at);
    if (!pooled_.contains(&node)) {
      const Expr all = reduction(scope, node);
      pooled_[&node] = all;
    }
    Indices column(kMaxVars);
    column[kLoopColumnVar] = linearize(at, body.type(value).shape);
    return substitute(pooled_[&node], column);
  }

  Expr body_at(const Scope& scope, const Node& node, std::span<const Expr> at) {
    // Loads of the body and of the outer graph must not meet, so subscripts go in afterwards.
    const Expr body = with_check_positions(node.as<Compute>()->body, 0);
    return transform(
        body, [](Expr part) { return part.has_load() || part.vars() != 0; },
        [&](Expr part) {
          if (part.op() == Op::Var) return at[part.id()];
          return part.op() == Op::Load ? element_of(scope, node.inputs[part.id()], part.args())
                                       : part;
        });
  }

  Expr input_element(const Scope& scope, ValueId value, std::span<const Expr> at) {
    const std::vector<ValueId>& inputs = scope.graph->inputs();
    const auto position = static_cast<int>(std::ranges::find(inputs, value) - inputs.begin());
    if (scope.parent != nullptr)
      return element_of(*scope.parent, scope.branch->inputs[1 + position], at);
    if (position >= loop_.as<Loop>()->carried)
      return inline_maps(graph_, graph_.element(loop_.inputs[1 + position], at));
    const Expr index = counters_.index_at(position, step_);
    expect_of_bags(index.defined());
    return cast(scope.graph->type(value).dtype, index);
  }

  /// The result of a reduction, over the step and the column. If a branch chooses its slice, each
  /// arm gets bags of its own.
  Expr reduction(const Scope& scope, const Node& node) {
    const Shape& extents = node.as<Compute>()->reduce_extents;
    const auto decider = extents.empty() ? deciders_.end() : deciders_.find(extents[0]);
    if (decider == deciders_.end()) return pool(scope, node);
    const Node& branch = *decider->second;
    const std::vector<const Scope*>& arms = arms_.at(&branch);
    expect_of_bags(arms[0]->parent == &scope && taken_ == nullptr && branch.outputs.size() == 1);
    const Shape& shape = scope.graph->type(branch.outputs[0]).shape;
    const auto axis = std::ranges::find(shape, extents[0]) - shape.begin();
    std::vector<Expr> results;
    for (const Scope* arm : arms) {
      taken_ = arm;
      aliases_[extents[0]] = arm->graph->type(arm->graph->outputs()[0].value).shape[axis];
      results.push_back(pool(scope, node));
    }
    taken_ = nullptr;
    aliases_.erase(extents[0]);
    return guard(flag_of(scope, branch), results[0], results[1]);
  }

  Expr pool(const Scope& scope, const Node& node) {
    const Compute& compute = *node.as<Compute>();
    const Shape& shape = scope.graph->type(node.outputs[0]).shape;
    const int64_t width = product(shape).as_int().value_or(0);
    expect_of_bags((compute.reducer == Reducer::Sum || compute.reducer == Reducer::Max) &&
                   compute.body.dtype() == DType::F32 && compute.reduce_extents.size() == 1 &&
                   width > 0);
    const Expr length = unaliased(compute.reduce_extents[0]);
    const Expr column = var(kLoopColumnVar, width);
    Indices at = delinearize(column, shape);
    at.push_back(var(kSliceVar, length));
    const Expr sliced = unaliased(body_at(scope, node, at));

    const auto [begin, size] = find_slice(sliced, at.back());
    const Expr entry = var(kLoopEntryVar, size);
    const Expr term = replace_part(sliced, at.back(), entry - begin);
    expect_of_bags(resolved(term) == term && !term.uses_var(kStepVar));
    writer_.set_origins(node.origins);
    const Bags bags = bags_of(taken_ != nullptr ? *taken_ : scope, begin, length, size);
    const BagTerm bag_term{inline_maps(graph_, term), column, width};
    return graph_.element(writer_.pool(bags, {{entry}}, compute.reducer, bag_term),
                          Indices{step_, column});
  }

  /// Where the slice that `k` runs over begins, and the size of the axis that it is cut from.
  [[nodiscard]] std::pair<Expr, Expr> find_slice(Expr term, Expr k) const {
    for (const Expr read : loads_in(term)) {
      for (size_t axis = 0; axis < read.args().size(); ++axis) {
        const Expr begin = read.args()[axis] - k;
        if (k.op() == Op::Var && is_size(begin))
          return {begin, unaliased(graph_.type(read.id()).shape[axis])};
      }
    }
    throw NotBags();
  }

  /// The distinct numbers from data that a size is made of.
  [[nodiscard]] std::vector<Expr> numbers_in(Expr size) const {
    std::vector<Expr> numbers;
    for (const Expr local : symbols_in(size)) {
      const auto found = formulas_.find(local);
      if (found == formulas_.end() || !found->second.has_load()) continue;
      const Expr number = number_read_by(found->second);
      if (std::ranges::count(numbers, number) == 0) numbers.push_back(number);
    }
    return numbers;
  }

  /// The bounds of a slice before they were clamped, if it ends where the next one starts.
  [[nodiscard]] std::optional<std::pair<Expr, Expr>> offsets_of(Expr begin, Expr length,
                                                                Expr size) const {
    const std::vector<Expr> starts = numbers_in(begin);
    std::vector<Expr> ends = numbers_in(length);
    if (starts.size() != 1 || std::erase(ends, starts[0]) != 1 || ends.size() != 1)
      return std::nullopt;
    const Expr start = var(kStartVar, size + 1);
    const Expr end = var(kEndVar, size + 1);
    const auto when_in_range = [&](Expr expr) {
      return resolved(replace_symbols(expr, [&](Expr local) {
        const auto found = formulas_.find(local);
        if (found == formulas_.end() || !found->second.has_load()) return local;
        const Expr number = number_read_by(found->second);
        const Expr value = cast(number.dtype(), number == starts[0] ? start : end);
        return lifted_to_index(replace_part(found->second, number, value));
      }));
    };
    if (when_in_range(begin) != start || when_in_range(length) != max(end - start, 0))
      return std::nullopt;
    const Expr own_end = without_any_check(unaliased(ends[0]));
    const bool is_consecutive =
        own_end == next_start(starts[0]) || own_end == next_start_or_size(starts[0], size);
    return is_consecutive ? std::optional(std::pair(starts[0], ends[0])) : std::nullopt;
  }

  [[nodiscard]] Expr next_start(Expr start) const {
    return at_step(without_any_check(unaliased(start)), step_ + 1);
  }

  [[nodiscard]] Expr next_start_or_size(Expr start, Expr size) const {
    return guard(lt(step_ + 1, count_), next_start(start), cast(start.dtype(), size));
  }

  Bags bags_of(const Scope& scope, Expr begin, Expr length, Expr size) {
    const auto offsets = offsets_of(begin, length, size);
    const Expr start = offsets ? offsets->first : cast(DType::I64, resolved(begin));
    const Expr end = offsets ? offsets->second : cast(DType::I64, resolved(begin + length));
    // A slice that the loop would not have reduced becomes empty, unless it is so anyway.
    Expr is_reduced = boolean(true);
    for (const Expr condition : scope.conditions) {
      if (condition != ne(start, end) && condition != ne(end, start))
        is_reduced = guard(is_reduced, condition, boolean(false));
    }
    const bool is_always_reduced = is_reduced == boolean(true);
    const Expr own_end = without_any_check(unaliased(end));
    if (is_always_reduced && step_.op() == Op::Var && own_end == next_start(start)) {
      // One more offset than bags, which are read in place.
      const Expr read = without_any_check(start);
      if (read.op() == Op::Load && graph_.type(read.id()).shape == Shape{step_.arg(0) + 1} &&
          read.arg(0) == step_)
        return {count_, read.id()};
    }
    const Expr bag = var(0, count_);
    const auto store = [&](Expr bound) {
      return writer_.store(at_step(guard(is_reduced, bound, 0), bag), {bag});
    };
    Bags bags{count_, store(start)};
    if (!is_always_reduced || own_end != next_start_or_size(start, size)) bags.ends = store(end);
    return bags;
  }

  Graph& graph_;
  BagWriter& writer_;
  const Node& loop_;
  const Counters& counters_;
  Expr count_;
  Expr step_;
  std::deque<Scope> scopes_;
  std::map<const Node*, std::vector<const Scope*>> arms_;
  std::map<const Node*, ValueId> constants_;
  std::map<const Node*, Expr> pooled_;
  std::unordered_map<Expr, const Node*> deciders_;  ///< The branch that defines each symbol.
  const Scope* taken_ = nullptr;                    ///< The arm whose slice is being reduced.
  std::unordered_map<Expr, Expr> formulas_;  ///< The integer that each symbol of the body reads.
  std::unordered_map<Expr, Expr> aliases_;
  std::vector<Node> requirements_;
  int reads_ = 0;
};

}  // namespace

bool replace_bag_loop(const Node& node, const Uses& uses, Rewriter& rewriter, BagWriter& writer) {
  const auto* source = node.as<Loop>();
  size_t nodes = 0;
  if (source == nullptr || !has_ragged_reduction(*source->body, {}, nodes) ||
      nodes > kLargestBagBody)
    return false;
  const auto carried = static_cast<size_t>(source->carried);
  if (std::ranges::any_of(std::span(node.outputs).first(carried),
                          [&](ValueId value) { return uses.count(value) > 0; }))
    return false;

  Graph& graph = rewriter.target();
  const Rewriter::Draft draft = rewriter.draft(node);
  const Graph& body = *draft.node.as<Loop>()->body;
  const Counters counters(graph, draft.node);
  const std::optional<Expr> count = counters.trip_count();
  if (!count) return false;
  std::vector<std::pair<Shape, Expr>> stacks;
  try {
    BagLoop loop(graph, writer, draft.node, counters, *count);
    // The bags rely on these, so they come first, and must hold even if the loop stays.
    for (const Node& requirement : loop.requirements()) graph.add(requirement, {});
    for (size_t i = carried; i < node.outputs.size(); ++i)
      stacks.push_back(loop.stack(body.outputs()[1 + i].value));
    expect_of_bags(loop.has_bags());
  } catch (const NotBags&) {
    return false;
  }
  for (size_t i = carried; i < node.outputs.size(); ++i) {
    const auto& [shape, element] = stacks[i - carried];
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      const Expr old = draft.output_types[i].shape[axis];
      if (std::ranges::count(node.defines, old) > 0) rewriter.replace_symbol(old, shape[axis]);
    }
    rewriter.replace(node.outputs[i], graph.add_compute(shape, {element}, node.origins));
  }
  return true;
}

}  // namespace tw
