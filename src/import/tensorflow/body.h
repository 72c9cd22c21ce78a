#pragma once

#include <memory>
#include <span>
#include <variant>
#include <vector>

#include "import/tensorflow/graph_def.h"

namespace tw::tf {

/// How deep function calls, loops and conditionals may lie inside each other.
inline constexpr int kMaxNesting = 64;

/// An output of a node of the same Body.
struct Edge {
  int node = 0;
  int port = 0;

  [[nodiscard]] bool is_control() const { return port == TensorName::kControlPort; }
  auto operator<=>(const Edge&) const = default;
};

struct BodyNode {
  const NodeDef* def = nullptr;  ///< Null for an argument.
  std::vector<Edge> inputs;      ///< Data first, then control.

  [[nodiscard]] std::string_view op() const { return def == nullptr ? "" : def->op; }
};

struct Conditional;
struct Frame;

/// Steps in an order in which they can run. An `int` is a single node.
using Step = std::variant<int, std::shared_ptr<const Conditional>, std::shared_ptr<const Frame>>;
using Region = std::vector<Step>;

/// What TensorFlow 1 spells with Switch and Merge nodes.
struct Conditional {
  struct Merge {
    int node = 0;
    std::vector<int> input_of_arm;
  };
  Edge selector;  ///< A Bool, where false picks arm 0, or the number of an arm.
  std::vector<Region> arms;
  std::vector<Merge> merges;
};

/// A loop that TensorFlow 1 spells with Enter, Merge, Switch, NextIteration and Exit nodes.
struct Frame {
  struct Variable {
    int merge = 0;  ///< The node that stands for it inside the loop.
    Edge initial;
    Edge next;
    std::vector<int> exits;
  };
  std::vector<Variable> variables;
  int flag = 0;  ///< The LoopCond node.
  Region condition;
  Region body;
};

/// The nodes that some results need, with their names resolved. The arguments come first.
struct Body {
  std::vector<BodyNode> nodes;
  std::vector<bool> uses_argument;
  std::vector<Edge> results;  ///< Data first, then the nodes that run for their effects.
  bool is_function = false;
};

/// The part of a graph between `arguments` and `results`. Of equal arguments the first is used.
[[nodiscard]] Body link_graph(const GraphDef& graph, std::span<const TensorName> arguments,
                              std::span<const TensorName> results);
[[nodiscard]] Body link_function(const GraphDef& graph, const FunctionDef& function);

/// Orders a body's nodes, and gathers dataflow loops and conditionals into nested regions. In
/// those, Switch, Enter and NextIteration only pass their first input on. Refuses cycles, and
/// dataflow that no nesting of loops and conditionals expresses.
[[nodiscard]] Region structure(const Body& body);

}  // namespace tw::tf
