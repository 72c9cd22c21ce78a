#include "base/text.h"
#include "expr/syntax.h"
#include "graph/directives.h"
#include "graph/text_form.h"

namespace tw {
namespace {

/// `text(item)` for each item, with commas between.
template <typename Items, typename Text>
std::string comma_separated(const Items& items, Text text) {
  std::string out;
  for (const auto& item : items) out += cat(out.empty() ? "" : ", ", text(item));
  return out;
}

struct GraphPrinter {
  const Graph& graph;
  const PrintOptions& options;
  std::string indent;

  [[nodiscard]] std::string print() const {
    std::string out;
    for (const Node& node : graph.nodes()) out += cat(indent, line(node), '\n');
    for (const Output& output : graph.outputs()) {
      out += cat(indent, "output ", quote(output.name), " = $", output.value, '\n');
    }
    return out;
  }

  [[nodiscard]] std::string line(const Node& node) const {
    std::string out = comma_separated(
        node.outputs, [&](ValueId value) { return cat('$', value, ": ", graph.type(value)); });
    if (!out.empty()) out += " = ";
    out += operation(node);
    if (is_scheduled(node)) {
      for (const UserSchedule& schedule : node.as<Compute>()->directives->schedules)
        out += cat(' ', schedule);
    }
    if (!node.defines.empty())
      out += cat(" defines ", comma_separated(node.defines, std::identity()));
    if (options.origins && !node.origins.empty()) {
      out += cat(" from ", comma_separated(node.origins, [](const auto& origin) {
                   return cat(quote(origin->op), ' ', quote(origin->name));
                 }));
    }
    return out;
  }

  [[nodiscard]] std::string operation(const Node& node) const {
    if (const auto* input = node.as<Input>()) return cat("input ", quote(input->name));
    if (const auto* constant = node.as<Constant>()) {
      return options.store ? cat("constant @", options.store(constant->tensor))
                           : cat("constant {", elements(constant->tensor), '}');
    }
    if (const auto* compute = node.as<Compute>()) {
      return cat(kReducerNames[static_cast<int>(compute->reducer)],
                 compute->reducer == Reducer::None ? "" : cat(compute->reduce_extents), ' ',
                 body_over_values(node));
    }
    if (const auto* require = node.as<Require>())
      return cat("require ", require->condition, ' ', quote(require->cause));
    const std::string inputs =
        cat('(', comma_separated(node.inputs, [](ValueId value) { return cat('$', value); }), ')');
    if (const auto* call = node.as<LibraryCall>()) {
      const auto number = [](double value) {
        return literal_text(DType::F64, Scalar::of_float(value));
      };
      return cat("call ", quote(call->function), ' ', inputs, ' ', call->ints, " [",
                 comma_separated(call->floats, number), "] [",
                 comma_separated(call->strings, quote), ']');
    }
    if (const auto* loop = node.as<Loop>())
      return cat("loop ", inputs, " carries ", loop->carried, ' ', block(*loop->body));
    if (const auto* branch = node.as<Branch>()) {
      return cat("branch ", inputs, ' ', block(*branch->if_true), " else ",
                 block(*branch->if_false));
    }
    return cat("read_size ", inputs);
  }

  [[nodiscard]] std::string block(const Graph& body) const {
    return cat("{\n", GraphPrinter{body, options, indent + "  "}.print(), indent, '}');
  }

  /// Elements that are not numbers are written as their 64-bit words.
  [[nodiscard]] std::string elements(const Tensor& tensor) const {
    if (tensor.size() > options.max_elements) return "...";
    const Tensor numbers = tensor.dtype() <= DType::F64
                               ? tensor
                               : Tensor::borrow(DType::I64, {tensor.bytes() / 8}, tensor.data());
    std::string out;
    for (int64_t i = 0; i < numbers.size(); ++i)
      out += cat(i == 0 ? "" : ", ", literal_text(numbers.dtype(), numbers.at(i)));
    return out;
  }
};

}  // namespace

std::string print_graph(const Graph& graph, const PrintOptions& options) {
  return GraphPrinter{graph, options, ""}.print();
}

}  // namespace tw
