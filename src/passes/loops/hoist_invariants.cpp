#include <algorithm>

#include "base/error.h"
#include "expr/index.h"
#include "graph/dependencies.h"
#include "passes/loops/loop_body.h"
#include "passes/loops/loops.h"
#include "passes/patterns.h"

namespace tw {
namespace {

/// Moves the invariant work of one loop into `graph`, ahead of the loop.
class InvariantHoister {
 public:
  InvariantHoister(Graph& graph, const Rewriter::Draft& loop)
      : graph_(graph),
        loop_(loop),
        body_(*loop.node.as<Loop>()->body),
        carried_(loop.node.as<Loop>()->carried),
        arguments_(loop.node.inputs.begin() + 1, loop.node.inputs.end()),
        kinds_(body_.nodes().size(), Kind::Varying) {}

  /// Adds the loop too, and returns the values that stand for its outputs.
  std::vector<ValueId> run() {
    classify();
    choose_results();
    std::vector<ValueId> hoisted;
    if (!results_.empty())
      hoisted = needs_branch() ? add_branch() : add_prologue(graph_, arguments_);
    return add_loop(hoisted);
  }

 private:
  enum class Kind : uint8_t {
    Varying,
    Constant,  ///< Made from constants and sizes. It is folded, or fused into its readers.
    Captured,
    Fused,  ///< Invariant, but cheaper to compute again than to store.
    Hoisted,
  };

  [[nodiscard]] Kind kind_of(ValueId value) const { return kinds_[body_.producer_index(value)]; }

  /// Whether a carried value is handed on as it came.
  [[nodiscard]] bool is_unchanged(int position) const {
    const ValueId input = body_.inputs()[position];
    return position < carried_ && body_.outputs()[1 + position].value == input &&
           body_.type(input) == graph_.type(arguments_[position]) &&
           body_.type(input) == loop_.output_types[position];
  }

  void classify() {
    const std::vector<Expr> locals = local_symbols(body_);
    for (int i = 0; i < std::ssize(arguments_); ++i) {
      const ValueId input = body_.inputs()[i];
      if ((i >= carried_ || is_unchanged(i)) && body_.type(input) == graph_.type(arguments_[i]))
        kinds_[body_.producer_index(input)] = Kind::Captured;
    }
    for (size_t index = 0; index < kinds_.size(); ++index) {
      const Node& node = body_.nodes()[index];
      // Any later node may rely on a Require.
      if (node.as<Require>() != nullptr && !first_requirement(node, body_, graph_, arguments_))
        return;
      if ((!is_movable(node) && node.as<LibraryCall>() == nullptr) || !node.defines.empty() ||
          std::ranges::find_first_of(locals, symbols_used(body_, node)) != locals.end())
        continue;
      kinds_[index] = kind_from_inputs(node);
    }
  }

  [[nodiscard]] Kind kind_from_inputs(const Node& node) const {
    const auto count = [&](Kind kind) {
      return std::ranges::count(node.inputs, kind, [&](ValueId input) { return kind_of(input); });
    };
    if (count(Kind::Varying) > 0) return Kind::Varying;
    if (count(Kind::Constant) == std::ssize(node.inputs)) return Kind::Constant;
    if (!is_map(node) || node.as<Compute>()->body.has_check()) return Kind::Hoisted;
    const auto bytes = [&](ValueId value) {
      return product(body_.type(value).shape) * byte_size(body_.type(value).dtype);
    };
    Expr read = 0;
    for (const ValueId input : node.inputs) read = read + bytes(input);
    return provably_le(bytes(node.outputs[0]), read) ? Kind::Hoisted : Kind::Fused;
  }

  /// Finds the hoisted values that the body still reads, and the nodes that they need.
  void choose_results() {
    std::vector<bool> is_read(body_.value_count());
    for (const Output& output : body_.outputs()) is_read[output.value] = true;
    for (size_t index = kinds_.size(); index-- > 0;) {
      const Node& node = body_.nodes()[index];
      const auto read = [&](ValueId value) -> bool { return is_read[value]; };
      if (kinds_[index] == Kind::Hoisted) {
        std::ranges::copy_if(node.outputs, std::back_inserter(results_), read);
      } else if (kinds_[index] == Kind::Varying || std::ranges::any_of(node.outputs, read)) {
        for (const ValueId input : node.inputs) is_read[input] = true;
      }
    }
    moves_.resize(kinds_.size());
    mark_producers(body_, results_, moves_);
    bool precedes = false;
    for (size_t index = kinds_.size(); index-- > 0;) {
      precedes |= moves_[index];
      if (precedes && body_.nodes()[index].as<Require>() != nullptr) moves_[index] = true;
    }
  }

  /// Whether the loop may run zero times, and the hoisted work could fail or take long.
  [[nodiscard]] bool needs_branch() const {
    const auto* flag = graph_.producer(loop_.node.inputs[0]).as<Constant>();
    if (flag != nullptr && flag->tensor.int_at(0) != 0) return false;
    for (size_t index = 0; index < moves_.size(); ++index) {
      const Node& node = body_.nodes()[index];
      if (!moves_[index] || node.as<Input>() != nullptr || node.as<Constant>() != nullptr) continue;
      if (!is_map(node) || node.as<Compute>()->body.has_check()) return true;
    }
    return false;
  }

  /// Adds the hoisted nodes to `target`, where `arguments` stand for the body's inputs.
  std::vector<ValueId> add_prologue(Graph& target, const std::vector<ValueId>& arguments) const {
    std::vector<ValueId> copies(body_.value_count(), -1);
    for (size_t i = 0; i < arguments.size(); ++i) copies[body_.inputs()[i]] = arguments[i];
    for (size_t index = 0; index < moves_.size(); ++index) {
      const Node& node = body_.nodes()[index];
      if (!moves_[index] || node.as<Input>() != nullptr) continue;
      if (node.as<Require>() != nullptr) {
        target.add(*first_requirement(node, body_, target, arguments), {});
        continue;
      }
      Node copy = node;
      for (ValueId& input : copy.inputs) input = copies[input];
      if (auto* compute = std::get_if<Compute>(&copy.operation)) {
        // Two inputs of the body may be one value here.
        compute->body = body_over_values(copy);
        copy.inputs = number_inputs(compute->body);
      }
      const Node& added = target.add(std::move(copy), types_of(body_, node.outputs));
      for (size_t i = 0; i < node.outputs.size(); ++i) copies[node.outputs[i]] = added.outputs[i];
    }
    std::vector<ValueId> values;
    for (const ValueId result : results_) values.push_back(copies[result]);
    return values;
  }

  std::vector<ValueId> add_branch() {
    Graph entered;
    Graph skipped;
    for (const ValueId argument : arguments_) {
      add_captured(entered, graph_.type(argument));
      add_captured(skipped, graph_.type(argument));
    }
    for (const ValueId value : add_prologue(entered, std::vector(entered.inputs()))) {
      const std::string name = cat("result_", entered.outputs().size());
      const TensorType& type = entered.type(value);
      entered.add_output(name, value);
      skipped.add_output(
          name, skipped.add_compute(type.shape, {Expr(type.dtype, Scalar())}, loop_.node.origins));
    }
    const Branch branch{std::make_shared<const Graph>(std::move(entered)),
                        std::make_shared<const Graph>(std::move(skipped))};
    return graph_
        .add({branch, loop_.node.inputs, {}, {}, loop_.node.origins}, types_of(body_, results_))
        .outputs;
  }

  /// Unchanged carried values and `hoisted` ones become captured.
  std::vector<ValueId> add_loop(const std::vector<ValueId>& hoisted) {
    Node node = loop_.node;
    node.inputs.resize(1);
    Rewriter inner(body_);
    for (const bool unchanged : {false, true}) {
      for (int i = 0; i < std::ssize(arguments_); ++i) {
        if (is_unchanged(i) != unchanged) continue;
        inner.copy(body_.producer(body_.inputs()[i]));
        node.inputs.push_back(arguments_[i]);
      }
    }
    for (const ValueId result : results_)
      inner.replace(result, add_captured(inner.target(), body_.type(result)));
    node.inputs.insert(node.inputs.end(), hoisted.begin(), hoisted.end());
    const auto is_there = [&](ValueId value) { return inner.has(value); };
    for (size_t index = 0; index < kinds_.size(); ++index) {
      const Node& own = body_.nodes()[index];
      if (own.as<Input>() == nullptr && kinds_[index] != Kind::Hoisted &&
          std::ranges::all_of(own.inputs, is_there))
        inner.copy(own);
    }

    Graph& body = inner.target();
    Loop& loop = std::get<Loop>(node.operation);
    std::vector<TensorType> types;
    const auto is_dropped = [&](int output) { return output < carried_ && is_unchanged(output); };
    body.add_output(body_.outputs()[0].name, inner[body_.outputs()[0].value]);
    for (int i = 0; i < std::ssize(loop_.output_types); ++i) {
      loop.carried -= is_dropped(i) ? 1 : 0;
      if (is_dropped(i)) continue;
      body.add_output(body_.outputs()[1 + i].name, inner[body_.outputs()[1 + i].value]);
      types.push_back(loop_.output_types[i]);
    }
    loop.body = std::make_shared<const Graph>(std::move(body));
    std::vector<ValueId> outputs = graph_.add(std::move(node), std::move(types)).outputs;
    for (int i = 0; i < carried_; ++i) {
      if (is_dropped(i)) outputs.insert(outputs.begin() + i, arguments_[i]);
    }
    return outputs;
  }

  Graph& graph_;
  const Rewriter::Draft& loop_;
  const Graph& body_;
  int carried_;
  std::vector<ValueId> arguments_;  ///< One for each input of the body.
  std::vector<Kind> kinds_;         ///< For each node of the body.
  std::vector<bool> moves_;         ///< Likewise: whether it runs before the loop.
  std::vector<ValueId> results_;    ///< Values of the body that are passed in.
};

}  // namespace

Graph hoist_invariants(const Graph& graph) {
  Rewriter rewriter(graph, hoist_invariants);
  return rewriter.run([&](const Node& node) {
    if (node.as<Loop>() == nullptr) return false;
    const Rewriter::Draft loop = rewriter.draft(node);
    const std::vector<ValueId> outputs = InvariantHoister(rewriter.target(), loop).run();
    for (size_t i = 0; i < outputs.size(); ++i) rewriter.replace(node.outputs[i], outputs[i]);
    return true;
  });
}

}  // namespace tw
