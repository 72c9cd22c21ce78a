#include "passes/unroll_loops.h"

#include <algorithm>
#include <optional>

#include "expr/index.h"
#include "expr/traverse.h"
#include "graph/rewriter.h"
#include "passes/step_slicer.h"

namespace tw {
namespace {

/// These bound compile time. Both are guesses.
constexpr int64_t kMostIterations = 512;
constexpr int64_t kMostUnrolledNodes = 16384;

/// For each value of a graph: a constant if it is one integer or Bool that is known, else
/// undefined.
using KnownCounters = std::vector<Expr>;

/// A Compute's body over ValueIds, with what is known filled in.
Expr body_with_counters(const Node& node, const KnownCounters& known) {
  return replace_loads(body_over_values(node), [&](Expr read) {
    return known[read.id()].defined() && !read.has_check() ? known[read.id()] : read;
  });
}

/// Extends `known`, which has the inputs, to the other values.
void follow_counters(const Graph& graph, KnownCounters& known) {
  for (const Node& node : graph.nodes()) {
    if (node.outputs.size() != 1) continue;
    const TensorType& type = graph.type(node.outputs[0]);
    if (type.dtype > DType::U64 || product(type.shape) != 1) continue;
    if (const auto* constant = node.as<Constant>())
      known[node.outputs[0]] = Expr(type.dtype, constant->tensor.at(0));
    const auto* compute = node.as<Compute>();
    if (compute == nullptr || compute->reducer != Reducer::None) continue;
    if (const Expr body = body_with_counters(node, known); body.is_const())
      known[node.outputs[0]] = body;
  }
}

/// What is known in each iteration, if that is enough to tell when the loop ends.
std::optional<std::vector<KnownCounters>> count_iterations(const Node& node,
                                                           const KnownCounters& outer) {
  const Loop& loop = *node.as<Loop>();
  const Graph& body = *loop.body;
  const bool is_plain = std::ranges::all_of(body.nodes(), [](const Node& inner) {
    return inner.defines.empty() &&
           (inner.as<Input>() != nullptr || inner.as<Constant>() != nullptr ||
            inner.as<Compute>() != nullptr);
  });
  if (!is_plain || outer[node.inputs[0]] != boolean(true)) return std::nullopt;
  const int64_t most = std::min(kMostIterations, kMostUnrolledNodes / std::ssize(body.nodes()));
  std::vector<KnownCounters> iterations;
  while (std::ssize(iterations) < most) {
    KnownCounters known(body.value_count());
    for (int i = 0; i < std::ssize(body.inputs()); ++i) {
      known[body.inputs()[i]] = i < loop.carried && !iterations.empty()
                                    ? iterations.back()[body.outputs()[1 + i].value]
                                    : outer[node.inputs[1 + i]];
    }
    follow_counters(body, known);
    const Expr again = known[body.outputs()[0].value];
    iterations.push_back(std::move(known));
    if (again == boolean(false)) return iterations;
    if (!again.defined()) break;
  }
  return std::nullopt;
}

ValueId stack_slices(Graph& target, const std::vector<ValueId>& slices, const Origins& origins) {
  Shape shape = target.type(slices[0]).shape;
  shape.insert(shape.begin(), slices.size());
  const Indices axes = vars_over(shape);
  std::vector<Expr> pieces;
  for (const ValueId slice : slices)
    pieces.push_back(target.element(slice, std::span(axes).subspan(1)));
  return target.add_compute(shape, {piecewise(axes[0], pieces)}, origins);
}

void write_iterations(const Node& node, const std::vector<KnownCounters>& iterations,
                      Rewriter& rewriter, StepSlicer& steps) {
  const Loop& loop = *node.as<Loop>();
  const Graph& body = *loop.body;
  Graph& target = rewriter.target();
  std::vector<ValueId> copies(body.value_count(), -1);
  for (size_t i = 0; i < body.inputs().size(); ++i)
    copies[body.inputs()[i]] = rewriter[node.inputs[1 + i]];
  // For each output of the loop: its value after every iteration.
  std::vector<std::vector<ValueId>> results(node.outputs.size());
  for (const KnownCounters& known : iterations) {
    for (const Node& inner : body.nodes()) {
      ValueId& copy = copies[inner.outputs[0]];
      if (const auto* constant = inner.as<Constant>(); constant != nullptr && copy < 0)
        copy = target.add_constant(constant->tensor, inner.origins);
      if (inner.as<Compute>() == nullptr) continue;
      Compute compute = *inner.as<Compute>();
      compute.body =
          rewriter.resized(replace_loads(body_with_counters(inner, known), [&](Expr read) {
            return steps.element(copies[read.id()], read.args());
          }));
      compute.reduce_extents = rewriter.resized(compute.reduce_extents);
      copy = target.add_compute(rewriter.resized(body.type(inner.outputs[0]).shape), compute,
                                inner.origins);
    }
    for (size_t i = 0; i < results.size(); ++i)
      results[i].push_back(copies[body.outputs()[1 + i].value]);
    for (int i = 0; i < loop.carried; ++i) copies[body.inputs()[i]] = results[i].back();
  }
  for (int i = 0; i < std::ssize(results); ++i) {
    rewriter.replace(node.outputs[i], i < loop.carried
                                          ? results[i].back()
                                          : stack_slices(target, results[i], node.origins));
  }
}

}  // namespace

Graph unroll_loops(const Graph& graph, Layers layers) {
  KnownCounters known(graph.value_count());
  follow_counters(graph, known);
  Rewriter rewriter(graph, [&](const Graph& body) { return unroll_loops(body, layers); });
  StepSlicer steps(rewriter.target());
  for (const Node& node : graph.nodes()) {
    if (node.as<Loop>() == nullptr) {
      rewriter.copy(node);
      for (const ValueId output : node.outputs) steps.follow(rewriter[output]);
      continue;
    }
    Node flattened = node;
    Loop& loop = std::get<Loop>(flattened.operation);
    loop.body = std::make_shared<const Graph>(unroll_loops(*loop.body, layers));
    const auto iterations = count_iterations(flattened, known);
    if (!iterations) {
      rewriter.copy(node);
      continue;
    }
    // With no size that changes, all that a loop can define is the number of its iterations.
    for (const Expr count : node.defines) rewriter.replace_symbol(count, iterations->size());
    write_iterations(flattened, *iterations, rewriter, steps);
    for (size_t i = loop.carried; layers == Layers::Overlap && i < node.outputs.size(); ++i)
      steps.add_stack(rewriter[node.outputs[i]]);
  }
  return rewriter.finish();
}

}  // namespace tw
