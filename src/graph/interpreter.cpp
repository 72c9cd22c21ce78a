#include "graph/interpreter.h"

#include <algorithm>

#include "base/error.h"
#include "base/interrupt.h"
#include "expr/traverse.h"
#include "graph/evaluate.h"

namespace tw {
namespace {

using Tensors = std::vector<Tensor>;

constexpr const char* kCheckShapes = "check the shapes of the inputs";

Tensors run_graph(const Graph& graph, std::span<const Tensor> inputs, Sizes& sizes,
                  const NodeObserver* observer) {
  TW_ASSERT(inputs.size() == graph.inputs().size());
  std::vector<int> readers(graph.value_count());
  for (const Node& node : graph.nodes()) {
    for (const ValueId input : node.inputs) ++readers[input];
  }
  for (const Output& output : graph.outputs()) ++readers[output.value];

  Tensors values(graph.value_count());
  size_t next_input = 0;
  for (const Node& node : graph.nodes()) {
    Tensors operands;
    if (node.as<Input>() != nullptr) operands.push_back(inputs[next_input++]);
    for (const ValueId input : node.inputs) {
      operands.push_back(values[input]);
      if (--readers[input] == 0) values[input] = Tensor();
    }
    Tensors results = evaluate_node(graph, node, operands, sizes, observer);
    for (size_t i = 0; i < results.size(); ++i) values[node.outputs[i]] = std::move(results[i]);
  }
  Tensors outputs;
  for (const Output& output : graph.outputs()) outputs.push_back(values[output.value]);
  return outputs;
}

bool is_set(const Tensor& flag) {
  TW_ASSERT(flag.size() == 1, "a flag of shape ", flag.dims());
  return flag.int_at(0) != 0;
}

/// The meaning of each kind of node.
struct NodeRunner {
  const Graph& graph;
  const Node& node;
  std::span<const Tensor> inputs;
  Sizes& sizes;
  const NodeObserver* observer;

  Tensors operator()(const Input& /*input*/) const { return {inputs[0]}; }
  Tensors operator()(const Constant& constant) const { return {constant.tensor}; }

  Tensors operator()(const Compute& compute) const {
    return {evaluate(compute, sizes(graph.type(node.outputs[0]).shape), inputs, sizes)};
  }

  Tensors operator()(const LibraryCall& call) const {
    const LibraryFunction function = find_library_function(call.function);
    TW_ASSERT(function != nullptr, "no library function ", call.function);
    Tensors aligned;
    for (const Tensor& input : inputs) {
      const auto address = reinterpret_cast<uintptr_t>(input.data());
      aligned.push_back(address % byte_size(input.dtype()) == 0 ? input : input.clone());
    }
    Tensors outputs(node.outputs.size());
    try {
      function(call, aligned, outputs);
    } catch (const UserError& error) {
      throw UserError(blame(error.cause()), error.fix());
    }
    return outputs;
  }

  Tensors operator()(const Loop& loop) const {
    Tensors state(inputs.begin() + 1, inputs.end());
    std::vector<Tensors> slices(node.outputs.size() - loop.carried);
    for (bool running = is_set(inputs[0]); running;) {
      check_interrupt();
      const Tensors results = run_graph(*loop.body, state, sizes, observer);
      running = is_set(results[0]);
      std::copy_n(results.begin() + 1, loop.carried, state.begin());
      for (size_t i = 0; i < slices.size(); ++i) slices[i].push_back(results[1 + loop.carried + i]);
    }
    state.resize(loop.carried);
    for (const Tensors& parts : slices)
      state.push_back(stack(parts, graph.type(node.outputs[state.size()])));
    return state;
  }

  Tensors operator()(const Branch& branch) const {
    return run_graph(is_set(inputs[0]) ? *branch.if_true : *branch.if_false, inputs.subspan(1),
                     sizes, observer);
  }

  Tensors operator()(const ReadSize& /*read*/) const {
    const int64_t size = inputs[0].int_at(0);
    if (size < 0)
      throw UserError(blame(cat("the size ", size, " is negative")),
                      "check the values of the inputs");
    sizes.set(node.defines[0], size);
    return {};
  }

  Tensors operator()(const Require& require) const {
    if (sizes(require.condition) != 0) return {};
    std::string values;
    for (const Expr symbol : symbols_in(require.condition)) {
      values += cat(values.empty() ? ", with " : " and ", symbol, " = ", sizes(symbol));
    }
    throw SizeError(blame(require.cause + values), kCheckShapes);
  }

  [[nodiscard]] std::string blame(const std::string& cause) const {
    return cat(describe(node.origins), ": ", cause);
  }

  [[nodiscard]] bool defines(Expr size) const {
    return std::ranges::find(node.defines, size) != node.defines.end();
  }

  [[nodiscard]] Tensor stack(const Tensors& parts, const TensorType& type) const {
    Dims dims = {std::ssize(parts)};
    for (size_t axis = 1; axis < type.shape.size(); ++axis) {
      const Expr size = type.shape[axis];
      if (parts.empty()) {
        dims.push_back(defines(size) ? 0 : sizes(size));
      } else {
        dims.push_back(parts[0].dims().at(axis - 1));
      }
    }
    Tensor stacked(type.dtype, dims);
    std::byte* out = stacked.data();
    for (const Tensor& part : parts) {
      if (part.dims() != parts[0].dims()) {
        throw UserError(
            blame(cat("cannot stack results of shapes ", parts[0].dims(), " and ", part.dims())),
            "make every iteration give the same shape");
      }
      out = std::copy_n(part.data(), part.bytes(), out);
    }
    return stacked;
  }

  /// Reads the symbols that the node defines off its results, and checks their other sizes.
  void bind(const Tensors& results) const {
    TW_ASSERT(results.size() == node.outputs.size(), describe(node.origins));
    // Backwards, so that a symbol that occurs twice keeps its first value.
    for (size_t i = results.size(); i-- > 0;) {
      const TensorType& type = graph.type(node.outputs[i]);
      TW_ASSERT(results[i].dtype() == type.dtype && results[i].dims().size() == type.shape.size(),
                describe(node.origins), " gave ", results[i].dtype(), results[i].dims(), " for ",
                type);
      for (size_t axis = type.shape.size(); axis-- > 0;) {
        if (defines(type.shape[axis])) sizes.set(type.shape[axis], results[i].dims()[axis]);
      }
    }
    for (size_t i = 0; i < results.size(); ++i) {
      const Shape& shape = graph.type(node.outputs[i]).shape;
      const Dims expected = sizes(shape);
      if (results[i].dims() == expected) continue;
      const Input* input = node.as<Input>();
      throw SizeError(
          cat(input != nullptr ? cat("input ", quote(input->name)) : blame("a result"),
              " has shape ", results[i].dims(), ", but ", shape, " requires ", expected),
          kCheckShapes);
    }
  }
};

class Interpreter final : public Executable {
 public:
  explicit Interpreter(Graph graph) : graph_(std::move(graph)) {}

  RequestStats run(std::span<const Tensor> inputs, Tensors& outputs) override {
    Sizes sizes;
    const Tensors results = run_graph(graph_, inputs, sizes, nullptr);
    outputs.resize(results.size());
    for (size_t i = 0; i < results.size(); ++i) {
      outputs[i].reset(results[i].dtype(), results[i].dims());
      std::copy_n(results[i].data(), results[i].bytes(), outputs[i].data());
    }
    return {};
  }

 private:
  Graph graph_;
};

}  // namespace

std::unique_ptr<Executable> make_interpreter(Graph graph) {
  return std::make_unique<Interpreter>(std::move(graph));
}

Tensors evaluate_node(const Graph& graph, const Node& node, std::span<const Tensor> inputs,
                      Sizes& sizes, const NodeObserver* observer) {
  const NodeRunner runner{graph, node, inputs, sizes, observer};
  Tensors results = std::visit(runner, node.operation);
  runner.bind(results);
  if (observer != nullptr) (*observer)(graph, node, results);
  return results;
}

}  // namespace tw
