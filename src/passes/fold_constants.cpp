#include "passes/fold_constants.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/error.h"
#include "expr/index.h"
#include "expr/traverse.h"
#include "graph/dependencies.h"
#include "graph/evaluate.h"
#include "graph/interpreter.h"
#include "graph/rewriter.h"
#include "passes/narrow/narrow.h"

namespace tw {
namespace {

/// A result is stored if it is small, or has at most a few times the elements of its inputs.
constexpr int64_t kSmallResult = 1 << 14;
constexpr int64_t kMaxGrowth = 4;
/// Reductions with more terms in all are left to compiled code.
constexpr double kMaxFoldedTerms = 1 << 28;

Expr literal_at(const Tensor& tensor, int64_t position) {
  if (tensor.dtype() > DType::F64) return {};
  const Scalar value = tensor.at(position);
  // A literal would not keep the bits of a NaN.
  return is_float(tensor.dtype()) && std::isnan(value.as_float()) ? Expr()
                                                                  : Expr(tensor.dtype(), value);
}

/// The value of all the elements, if they are equal.
Expr splat_of(const Tensor& tensor) {
  const int width = byte_size(tensor.dtype());
  if (tensor.size() == 0 ||
      std::memcmp(tensor.data(), tensor.data() + width, tensor.bytes() - width) != 0)
    return {};
  return literal_at(tensor, 0);
}

/// The element at `subscripts`, if they are constant and in range.
Expr element_of(const Tensor& tensor, const Indices& subscripts) {
  const std::optional<Dims> point = static_dims(subscripts);
  if (!point) return {};
  int64_t position = 0;
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    if ((*point)[axis] < 0 || (*point)[axis] >= tensor.dims()[axis]) return {};
    position = position * tensor.dims()[axis] + (*point)[axis];
  }
  return literal_at(tensor, position);
}

/// A value that is known. It enters the new graph only if a node there reads it.
struct Folded {
  Tensor tensor;
  std::vector<int> axes;  ///< Those of the value that `tensor` has. It repeats along the others.
  Expr splat;
  ValueId stored = -1;  ///< `tensor` in the new graph.
};

class ConstantFolder {
 public:
  ConstantFolder(const Graph& graph, bool widens)
      : graph_(graph),
        widens_(widens),
        rewriter_(graph, widens ? fold_constants : fold_without_widening),
        folded_(graph.value_count()) {}

  Graph run() {
    const Uses uses(graph_);
    for (int index = 0; index < std::ssize(graph_.nodes()); ++index) {
      const Node& node = graph_.nodes()[index];
      rewrite(node);
      for (const ValueId input : node.inputs) {
        if (!uses.is_output(input) && uses.consumers(input).back() == index) folded_[input].reset();
      }
    }
    for (const Output& output : graph_.outputs()) emit_whole(output.value);
    return rewriter_.finish();
  }

 private:
  void rewrite(const Node& node) {
    if (const auto* constant = node.as<Constant>()) return hold(node.outputs[0], constant->tensor);
    if (node.as<Compute>() != nullptr) return rewrite_compute(node);
    if ((node.as<LibraryCall>() != nullptr || node.as<ReadSize>() != nullptr) && fold_call(node))
      return;
    const auto* require = node.as<Require>();
    if (require != nullptr && rewriter_.resized(require->condition) == boolean(true)) return;
    for (const ValueId input : node.inputs) emit_whole(input);
    rewriter_.copy(node);
  }

  void hold(ValueId value, const Tensor& tensor, std::optional<std::vector<int>> axes = {}) {
    if (!axes) {
      axes.emplace();
      for (int axis = 0; axis < tensor.rank(); ++axis) axes->push_back(axis);
    }
    folded_[value] = std::make_unique<Folded>(Folded{tensor, *std::move(axes), splat_of(tensor)});
  }

  [[nodiscard]] Shape shape_of(ValueId value) const {
    return rewriter_.resized(graph_.type(value).shape);
  }

  /// An element of a folded value, as a literal or as a Load of its tensor under the name `id`.
  [[nodiscard]] static Expr read_folded(const Folded& folded, int id,
                                        std::span<const Expr> subscripts) {
    if (folded.splat.defined()) return folded.splat;
    Indices kept;
    for (const int axis : folded.axes) kept.push_back(subscripts[axis]);
    const Expr element = element_of(folded.tensor, kept);
    return element.defined() ? element : load(id, folded.tensor.dtype(), kept);
  }

  void rewrite_compute(const Node& node) {
    const auto is_folded = [&](ValueId input) { return folded_[input] != nullptr; };
    if (!node.inputs.empty() && std::ranges::none_of(node.inputs, is_folded))
      return rewriter_.copy(node);

    // Loads below `whole` read the tensor of a folded input, and those from it on a whole input.
    const int whole = static_cast<int>(node.inputs.size());
    Compute compute = *node.as<Compute>();
    compute.reduce_extents = rewriter_.resized(compute.reduce_extents);
    compute.body = replace_loads(rewriter_.resized(compute.body), [&](Expr read) {
      const Folded* folded = folded_[node.inputs[read.id()]].get();
      if (folded != nullptr && !read.has_check())
        return read_folded(*folded, read.id(), read.args());
      // A checked subscript must stay, even where every element is the same.
      const bool complete = folded != nullptr && folded->axes.size() == read.args().size();
      return load(read.id() + (complete ? 0 : whole), read.dtype(), read.args());
    });
    const bool known =
        std::ranges::all_of(loads_in(compute.body), [&](Expr read) { return read.id() < whole; });
    if (known && fold_compute(node, compute)) return;

    compute.body = replace_loads(compute.body, [&](Expr read) {
      const ValueId input = node.inputs[read.id() % whole];
      return load(read.id() < whole ? emit_tensor(input) : emit_whole(input), read.dtype(),
                  read.args());
    });
    rewriter_.replace(node.outputs[0], rewriter_.target().add_compute(shape_of(node.outputs[0]),
                                                                      compute, node.origins));
  }

  bool fold_compute(const Node& node, Compute compute) {
    const Shape shape = shape_of(node.outputs[0]);
    const std::optional<Dims> reduced = static_dims(compute.reduce_extents);
    if (compute.body.has_symbol() || !reduced) return false;

    // Leave out the axes along which nothing changes.
    std::vector<int> axes;
    Dims dims;
    Indices renumbered(shape.size());
    for (int axis = 0; axis < std::ssize(shape); ++axis) {
      if (!compute.body.uses_var(axis) && shape[axis] != 0 && shape[axis] != 1) continue;
      if (!shape[axis].is_const()) return false;
      renumbered[axis] = var(static_cast<int>(axes.size()), shape[axis]);
      axes.push_back(axis);
      dims.push_back(shape[axis].value().as_int());
    }
    for (const Expr k : vars_over(compute.reduce_extents, static_cast<int>(axes.size())))
      renumbered.push_back(k);
    compute.body = substitute(compute.body, renumbered);

    std::vector<Tensor> inputs;
    int64_t input_elements = 0;
    for (const ValueId input : node.inputs) {
      inputs.push_back(folded_[input] ? folded_[input]->tensor : Tensor());
      input_elements += inputs.back().size();
    }
    try {
      const int64_t count = element_count(dims);
      const double terms =
          static_cast<double>(count) * static_cast<double>(element_count(*reduced));
      if (count > std::max(kSmallResult, kMaxGrowth * input_elements)) return false;
      if (!widens_ && widens_narrow(inputs, count, compute.body.dtype())) return false;
      if (compute.reducer != Reducer::None && terms > kMaxFoldedTerms) return false;
      hold(node.outputs[0], evaluate(compute, dims, inputs, {}), axes);
      return true;
    } catch (const UserError&) {
      return false;
    }
  }

  bool fold_call(const Node& node) {
    Sizes sizes;
    for (const Expr symbol : symbols_used(graph_, node)) {
      const std::optional<int64_t> size = rewriter_.resized(symbol).as_int();
      if (!size) return false;
      sizes.set(symbol, *size);
    }
    try {
      std::vector<Tensor> inputs;
      for (const ValueId input : node.inputs) {
        std::optional<Tensor> tensor = whole_tensor(input);
        if (!tensor) return false;
        inputs.push_back(*std::move(tensor));
      }
      const std::vector<Tensor> results = evaluate_node(graph_, node, inputs, sizes);
      for (size_t i = 0; i < results.size(); ++i) hold(node.outputs[i], results[i]);
    } catch (const UserError&) {
      return false;
    }
    for (const Expr symbol : node.defines) rewriter_.replace_symbol(symbol, sizes(symbol));
    return true;
  }

  /// All the elements of a value, if it is folded, and small or stored in full.
  [[nodiscard]] std::optional<Tensor> whole_tensor(ValueId value) const {
    const Folded* folded = folded_[value].get();
    if (folded == nullptr) return std::nullopt;
    const Shape shape = shape_of(value);
    if (folded->axes.size() == shape.size()) return folded->tensor;
    const std::optional<Dims> dims = static_dims(shape);
    if (!dims || element_count(*dims) > kSmallResult) return std::nullopt;
    return evaluate({read_folded(*folded, 0, vars_over(shape))}, *dims, {&folded->tensor, 1}, {});
  }

  ValueId emit_tensor(ValueId value) {
    Folded& folded = *folded_[value];
    if (folded.stored < 0)
      folded.stored =
          rewriter_.target().add_constant(folded.tensor, graph_.producer(value).origins);
    return folded.stored;
  }

  ValueId emit_whole(ValueId value) {
    if (rewriter_.has(value)) return rewriter_[value];
    const Folded& folded = *folded_[value];
    const Shape shape = shape_of(value);
    const Origins& origins = graph_.producer(value).origins;
    if (folded.axes.size() == shape.size()) {
      rewriter_.replace(value, emit_tensor(value));
    } else if (const std::optional<Tensor> small = whole_tensor(value)) {
      rewriter_.replace(value, rewriter_.target().add_constant(*small, origins));
    } else {
      const Expr body =
          read_folded(folded, folded.splat.defined() ? 0 : emit_tensor(value), vars_over(shape));
      rewriter_.replace(value, rewriter_.target().add_compute(shape, {body}, origins));
    }
    return rewriter_[value];
  }

  const Graph& graph_;
  bool widens_;
  Rewriter rewriter_;
  std::vector<std::unique_ptr<Folded>> folded_;
};

}  // namespace

Graph fold_constants(const Graph& graph) { return ConstantFolder(graph, true).run(); }

Graph fold_without_widening(const Graph& graph) { return ConstantFolder(graph, false).run(); }

}  // namespace tw
