#include "provider/support.h"

#include <algorithm>
#include <array>
#include <deque>
#include <unordered_map>
#include <unordered_set>

#include "base/strings.h"
#include "expr/owner.h"
#include "graph/assumptions.h"
#include "import/onnx/boxed_sequence.h"
#include "import/onnx/operators.h"
#include "import/onnx/scope.h"
#include "import/onnx/tensor_proto.h"

namespace tw::provider {
namespace {

/// What is tried for a value whose rank only a request will show, commonest first. A guess.
constexpr std::array kLikelyRanks = {2, 3, 4, 1, 0, 5};

bool is_known_operator(const onnx::NodeProto& node, const custom::Catalog& operators) {
  return operators.find(node.domain, node.op, node.label()) != nullptr ||
         onnx::find_converter(node.domain, node.op) != nullptr;
}

/// Imports a graph node by node, and goes on past those that fail: their results become inputs.
class TrialImport {
 public:
  /// `nodes` are those of `model`, whose own list it overwrites.
  TrialImport(onnx::ModelProto& model, const std::vector<onnx::NodeProto>& nodes,
              const custom::Catalog& operators, AssumptionLog& log)
      : graph_(model.graph),
        nodes_(nodes),
        builder_(&log),
        scope_(model, operators, builder_, /*may_box=*/true) {
    for (const onnx::ValueInfo& info : graph_.intermediates) declared_[info.name] = &info;
  }

  /// Returns why the node cannot be imported, or else nothing.
  std::string add(const onnx::NodeProto& node) {
    onnx::Names unsure;
    for (const auto* names : {&node.inputs, &node.captures}) {
      for (const std::string_view name : *names) {
        if (name.empty() || graph_.initializers.contains(name)) continue;
        if (!bound_.contains(name) && !bind_input(name, kLikelyRanks[0]))
          return cat("its input ", quote(name), " has a type that we cannot be given");
        if (guessed_.contains(name)) unsure.push_back(name);
      }
    }
    std::string refusal = convert(node);
    for (const int rank : kLikelyRanks) {
      if (refusal.empty() || unsure.empty()) break;
      for (const std::string_view name : unsure) bind_input(name, rank);
      if (convert(node).empty()) refusal.clear();
    }
    if (!refusal.empty()) return refusal;
    bound_.insert(node.outputs.begin(), node.outputs.end());
    if (!unsure.empty()) guessed_.insert(node.outputs.begin(), node.outputs.end());
    return "";
  }

 private:
  /// Makes a value an input, as it is declared, or else with `rank` open sizes.
  bool bind_input(std::string_view name, int rank) {
    const auto found = declared_.find(name);
    if (found == declared_.end() || !can_cross(*found->second)) return false;
    const onnx::ValueInfo& info = *found->second;
    TensorType type{onnx::dtype_of(info.element_type).value()};
    for (const onnx::Dimension& axis : info.shape.value_or(std::vector<onnx::Dimension>(rank)))
      type.shape.push_back(axis.size >= 0 ? Expr(axis.size) : symbol_for(axis.name));
    builder_.set_origin(std::string(name), "Input");
    try {
      scope_.bind(name, builder_.input(cat("input", input_count_++), std::move(type)));
    } catch (const UserError&) {
      return false;  // It is past the limits of rank or size.
    }
    bound_.insert(name);
    if (!info.shape) guessed_.insert(name);
    return true;
  }

  Expr symbol_for(std::string_view name) {
    if (name.empty()) return builder_.fresh_symbol();
    Expr& known = symbols_[name];
    if (!known.defined()) known = builder_.fresh_symbol();
    return known;
  }

  std::string convert(const onnx::NodeProto& node) {
    // Resolving walks the whole graph, so that is cut down. Only a loop looks at its readers.
    graph_.nodes = node.op == "Loop" ? nodes_ : std::vector{node};
    try {
      const std::vector<onnx::Binding> results = scope_.resolve(node.outputs);
      for (size_t i = 0; i < results.size(); ++i) {
        if (!results[i].tensor.defined() || results[i].narrow != nullptr) continue;
        const std::optional<DType> wanted =
            onnx::dtype_of(declared_.at(node.outputs[i])->element_type);
        if (wanted && *wanted != results[i].tensor.dtype())
          return cat("we would give ", results[i].tensor.dtype(), " in place of ", *wanted);
      }
      return "";
    } catch (const UserError& error) {
      return error.cause();
    } catch (const onnx::NeedsListedSequences&) {
      return "the items of a sequence differ in rank";
    } catch (const ops::NeedsRandomKey&) {
      return "it draws random numbers, which are left to follow ONNX Runtime's seeds";
    } catch (const InternalError& error) {
      return cat("a bug in Tilewright: ", error.what());
    }
  }

  onnx::GraphProto& graph_;
  const std::vector<onnx::NodeProto>& nodes_;
  Builder builder_;
  onnx::Scope scope_;
  std::unordered_map<std::string_view, const onnx::ValueInfo*> declared_;
  std::unordered_map<std::string_view, Expr> symbols_;
  std::unordered_set<std::string_view> bound_;
  std::unordered_set<std::string_view> guessed_;  ///< Whose rank rests on a guess.
  int input_count_ = 0;
};

}  // namespace

bool can_cross(const onnx::ValueInfo& info) {
  return info.is_tensor && !info.is_optional && onnx::dtype_of(info.element_type).has_value();
}

bool has_unknown_operator(const onnx::GraphProto& graph, const custom::Catalog& operators) {
  const auto holds_one = [&](const onnx::Attribute& attribute) {
    return attribute.graph && has_unknown_operator(*attribute.graph, operators);
  };
  return std::ranges::any_of(graph.nodes, [&](const onnx::NodeProto& node) {
    return !is_known_operator(node, operators) || std::ranges::any_of(node.attributes, holds_one);
  });
}

void refuse_unsupported(onnx::ModelProto model, const custom::Catalog& operators,
                        Refusals& refusals) {
  if (model.opsets.contains("") && model.opsets.at("") > onnx::kNewestOpset) {
    throw UserError(cat("the model uses ONNX opset ", model.opsets.at("")),
                    cat("export it with opset ", onnx::kNewestOpset, " or lower"));
  }
  const TemporaryExprs exprs;
  const StringScope texts;
  const std::vector<onnx::NodeProto> nodes = std::exchange(model.graph.nodes, {});
  for (size_t i = 0; i < nodes.size(); ++i) {
    if (refusals[i].empty() && !is_known_operator(nodes[i], operators))
      refusals[i] = "the operator is not supported";
  }

  // Where a rank depends on a size, a node may import only under some of the importer's guesses.
  constexpr int kMostTrials = 16;  // As many as a model's search for its variants makes.
  const Refusals certain = refusals;
  std::deque<Assumptions> pending(1);
  for (int trials = 0; trials < kMostTrials && !pending.empty(); ++trials) {
    AssumptionLog log{std::move(pending.front())};
    pending.pop_front();
    TrialImport trial(model, nodes, operators, log);
    Refusals found = certain;
    for (size_t i = 0; i < nodes.size(); ++i) {
      if (found[i].empty()) found[i] = trial.add(nodes[i]);
    }
    if (trials == 0 || std::ranges::count(found, "") > std::ranges::count(refusals, ""))
      refusals = std::move(found);
    if (refusals == certain) return;
    for (const size_t guess : log.guesses) {
      Assumptions& other = pending.emplace_back(log.assumptions);
      other.answers.resize(guess);
      other.answers.push_back(true);
    }
  }
}

}  // namespace tw::provider
