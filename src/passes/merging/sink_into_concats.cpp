#include <algorithm>
#include <functional>
#include <map>
#include <set>

#include "expr/traverse.h"
#include "graph/dependencies.h"
#include "graph/fusion_limits.h"
#include "passes/merging/merger.h"
#include "passes/merging/stages.h"
#include "passes/patterns.h"

namespace tw {
namespace {

/// The fewest parts that are worth it, and the longest function that is moved. Both are guesses.
constexpr size_t kFewestSunkParts = 3;
constexpr int kMostSunkNodes = 32;

/// The concatenation as one Load, if its parts are equally long and evenly spaced in one tensor.
Expr as_view(const Concatenation& concatenation) {
  const auto& [axis, ends, parts] = concatenation;
  const Expr length = ends[0];
  std::vector<Expr> reads;
  Indices local(axis.id() + 1);
  for (size_t part = 0; part < parts.size(); ++part) {
    if (ends[part] != length * (part + 1)) return {};
    local[axis.id()] = length * part + var(axis.id(), length);
    reads.push_back(substitute(parts[part], local));
  }
  const Expr position = var(kMaxVars - 1, parts.size());
  const Expr read = as_progression(reads, position);
  if (!read.defined()) return {};
  Indices whole(kMaxVars);
  whole[axis.id()] = axis % length;
  whole[position.id()] = axis / length;
  return substitute(read, whole);
}

/// A tensor as an element-wise function of one other.
struct Function {
  Expr body;  ///< Its one Load stands for the argument.
  ValueId argument = -1;
  Origins origins;
};

class ConcatSinker {
 public:
  ConcatSinker(const Graph& graph, Rewriter::Pass subgraph_pass)
      : graph_(graph), uses_(graph), rewriter_(graph, std::move(subgraph_pass)) {}

  Graph run() {
    return rewriter_.run([&](const Node& node) { return rewrite(node); });
  }

 private:
  bool rewrite(const Node& node) {
    if (!may_merge(node.origins) || !is_map(node)) return false;
    const Concatenation concatenation = as_concatenation(body_over_values(node));
    const auto& [axis, ends, parts] = concatenation;
    if (parts.size() < 2 || !std::ranges::all_of(parts, is_direct_load) ||
        !std::all_of(ends.begin(), ends.end() - 1, std::mem_fn(&Expr::is_const)))
      return false;
    if (const Expr view = as_view(concatenation); view.defined()) {
      rewriter_.set_body(node, rewriter_.translate(view));
      return true;
    }
    if (parts.size() < kFewestSunkParts) return false;

    Expr body;
    Origins origins = node.origins;
    std::map<ValueId, ValueId> arguments;
    for (const ValueId part : node.inputs) {
      const std::optional<Function> function =
          private_function(part, graph_.producer_index(node.outputs[0]));
      if (!function || (body.defined() && function->body != body)) return false;
      body = function->body;
      arguments[part] = function->argument;
      merge_origins(origins, function->origins);
    }
    Graph& target = rewriter_.target();
    const Shape& shape = graph_.type(node.outputs[0]).shape;
    const Expr joined = replace_loads(body_over_values(node), [&](Expr read) {
      return target.element(rewriter_[arguments[read.id()]], read.args());
    });
    const Expr argument =
        target.element(target.add_compute(shape, {joined}, node.origins), vars_over(shape));
    rewriter_.replace(
        node.outputs[0],
        target.add_compute(shape, {replace_loads(body, [&](Expr) { return argument; })}, origins));
    return true;
  }

  /// The node's body without subscripts, if it reads only its own position in equal shapes.
  [[nodiscard]] Expr pointwise_body(const Node& node) const {
    if (!is_map(node) || node.inputs.empty() || node.as<Compute>()->body.has_check()) return {};
    const Shape& shape = graph_.type(node.outputs[0]).shape;
    bool aligned = may_merge(node.origins);
    const Expr body = replace_loads(body_over_values(node), [&](Expr read) {
      aligned = aligned && graph_.type(read.id()).shape == shape &&
                std::ranges::equal(read.args(), vars_over(shape));
      return load(read.id(), read.dtype(), {});
    });
    return aligned && body.vars() == 0 ? body : Expr();
  }

  /// The longest function that gives `result` and whose nodes serve only the node at `reader`.
  [[nodiscard]] std::optional<Function> private_function(ValueId result, int reader) const {
    std::optional<Function> longest;
    std::set<int> inside = {reader};
    std::set<ValueId> leaves = {result};
    Expr body = load(result, graph_.type(result).dtype, {});
    Origins origins;
    for (int count = 0; count < kMostSunkNodes; ++count) {
      const ValueId last = *leaves.rbegin();
      const Node& node = graph_.producer(last);
      const Expr step = pointwise_body(node);
      const auto is_inside = [&](int consumer) { return inside.contains(consumer); };
      if (!step.defined() || uses_.is_output(last) ||
          !std::ranges::all_of(uses_.consumers(last), is_inside))
        break;
      body = replace_loads(body, [&](Expr read) { return read.id() == last ? step : read; });
      inside.insert(graph_.producer_index(last));
      leaves.erase(last);
      leaves.insert(node.inputs.begin(), node.inputs.end());
      merge_origins(origins, node.origins);
      if (leaves.size() > 1) continue;
      longest = {replace_loads(body, [](Expr read) { return load(0, read.dtype(), {}); }),
                 *leaves.begin(), origins};
    }
    return longest && !is_epilogue(longest->argument) ? longest : std::nullopt;
  }

  /// Whether a function of `value` would fuse into the reduction that it comes from, at no cost.
  [[nodiscard]] bool is_epilogue(ValueId value) const {
    const auto reduces = [&](ValueId other) {
      return graph_.producer(other).as<Compute>() != nullptr && !is_map(graph_.producer(other));
    };
    return reduces(value) || std::ranges::any_of(graph_.producer(value).inputs, reduces);
  }

  const Graph& graph_;
  Uses uses_;
  Rewriter rewriter_;
};

}  // namespace

Graph sink_into_concats(const Graph& graph, Rewriter::Pass subgraph_pass) {
  return ConcatSinker(graph, std::move(subgraph_pass)).run();
}

}  // namespace tw
