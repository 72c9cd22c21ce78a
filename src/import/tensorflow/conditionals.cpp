#include <algorithm>

#include "expr/index.h"
#include "expr/traverse.h"
#include "import/tensorflow/control_flow.h"
#include "import/tensorflow/variants.h"
#include "ops/control_flow.h"
#include "ops/elementwise.h"

namespace tw::tf {
namespace {

/// One side of a Branch under construction.
struct BranchArm {
  explicit BranchArm(const Scope& outer) : builder(&outer.builder), scope(outer.nested(builder)) {}

  /// `results` become those of `convert`, then the values of the variables of `outer`.
  void run(const Scope& outer, FunctionRef<Items(Scope&)> convert) {
    results = convert(scope);
    append_variables(outer, scope, results);
  }

  Builder builder;
  Scope scope;
  Items results;
};

/// Both graphs of a Branch take the same inputs, so each captures all that the other has, before
/// it captures anything more.
void share_captures(const BranchArm& from, BranchArm& to) {
  const std::vector<Value>& wanted = from.builder.captured();
  for (size_t k = to.builder.captured().size(); k < wanted.size(); ++k) {
    (void)to.builder.capture(wanted[k]);
  }
}

/// Makes result `k` of `arm` an output. A list that only `other` fills takes its shape from there.
Value add_arm_output(BranchArm& arm, const BranchArm& other, size_t k) {
  share_captures(other, arm);
  const auto* list = std::get_if<const List*>(&arm.results[k]);
  const auto* other_list = std::get_if<const List*>(&other.results[k]);
  Value value;
  if (list != nullptr && other_list != nullptr) {
    PartialShape hint = element_shape_of(**other_list);
    if (hint) hint = outer_sizes(other.builder.graph(), *hint);
    value = stacked(arm.builder, **list, hint);
  } else {
    value = arm.scope.tensor(arm.results[k]);
  }
  arm.builder.output(cat("result_", k), value);
  return value;
}

TensorType type_of_either(Builder& builder, Value first, Value second) {
  if (first.dtype() != second.dtype()) {
    builder.fail(cat("its arms give ", first.type(), " and ", second.type()),
                 "check the types of the fed tensors");
  }
  TensorType type = first.type();
  for (int axis = 0; axis < first.rank(); ++axis) {
    if (first.dim(axis) != second.dim(axis)) type.shape[axis] = builder.fresh_symbol();
  }
  return type;
}

/// Converts two arms and joins them in a Branch.
Items convert_branch(Scope& scope, Value flag, FunctionRef<Items(Scope&)> if_true,
                     FunctionRef<Items(Scope&)> if_false) {
  const auto only = [&](bool arm) { return arm ? if_true(scope) : if_false(scope); };
  if (const std::optional<int64_t> known = known_integer(flag)) return only(*known != 0);
  Builder& builder = scope.builder;
  flag = builder.capture(flag);
  BranchArm first(scope);
  if (const auto fault = ops::fault_of_arm([&] { first.run(scope, if_true); }))
    return only(ops::decide_flag(flag, true, *fault));
  BranchArm second(scope);
  share_captures(first, second);
  if (const auto fault = ops::fault_of_arm([&] { second.run(scope, if_false); }))
    return only(ops::decide_flag(flag, false, *fault));
  if (first.results.size() != second.results.size()) {
    builder.fail("its arms give different numbers of results", "export the model again");
  }

  Items results = first.results;
  std::vector<size_t> positions;
  std::vector<TensorType> types;
  for (size_t k = 0; k < results.size(); ++k) {
    if (second.results[k] == Item()) results[k] = {};
    if (results[k] == Item() || results[k] == second.results[k]) continue;
    const Value from_first = add_arm_output(first, second, k);
    const Value from_second = add_arm_output(second, first, k);
    if (from_first.rank() != from_second.rank())
      return only(ops::decide_flag(flag, from_first.type(), from_second.type()));
    types.push_back(type_of_either(builder, from_first, from_second));
    positions.push_back(k);
  }
  share_captures(second, first);

  std::vector<Value> inputs = first.builder.captured();
  inputs.insert(inputs.begin(), flag);
  const Branch branch{std::make_shared<const Graph>(first.builder.finish()),
                      std::make_shared<const Graph>(second.builder.finish())};
  const std::vector<Value> outputs = builder.add(branch, inputs, std::move(types));
  for (size_t k = 0; k < outputs.size(); ++k) {
    Item& result = results[positions[k]];
    const bool is_list = std::holds_alternative<const List*>(result);
    Items joined = {is_list ? Item(scope.importer.keep(list_of(outputs[k]))) : Item(outputs[k])};
    mark_variants(scope.importer, {result, second.results[positions[k]]}, joined);
    result = joined[0];
  }
  take_variables(scope, results);
  return results;
}

/// Picks among arms `first` up to but excluding `last`, by halves.
Items convert_arms(Scope& scope, Value selector, int first, int last,
                   FunctionRef<Items(Scope&, int)> convert_arm) {
  if (last - first == 1) return convert_arm(scope, first);
  const int middle = (first + last) / 2;
  const Value in_lower_half = ops::map(scope.builder.capture(selector),
                                       [&](Expr arm) { return ge(arm, first) & lt(arm, middle); });
  return convert_branch(
      scope, in_lower_half,
      [&](Scope& inner) { return convert_arms(inner, selector, first, middle, convert_arm); },
      [&](Scope& inner) { return convert_arms(inner, selector, middle, last, convert_arm); });
}

}  // namespace

Items convert_choice(Scope& scope, Value selector, int arm_count,
                     FunctionRef<Items(Scope&, int arm)> convert_arm) {
  const Expr choice = ops::only_element(selector, "the condition");
  if (selector.rank() > 0) {
    selector = scope.builder.compute({}, [&](const Indices&) { return choice; });
  }
  if (selector.dtype() == DType::Bool && arm_count == 2) {
    return convert_branch(
        scope, selector, [&](Scope& inner) { return convert_arm(inner, 1); },
        [&](Scope& inner) { return convert_arm(inner, 0); });
  }
  ops::expect_dtype(selector, DType::I32, "the number of the arm");
  if (arm_count == 0) ops::reject(scope.builder, "it has no arms");
  return convert_arms(scope, selector, 0, arm_count, convert_arm);
}

void append_variables(const Scope& outer, const Scope& inner, Items& items) {
  for (const auto& [name, value] : outer.variables) items.emplace_back(inner.variables.at(name));
}

void take_variables(Scope& scope, Items& items) {
  const size_t first = items.size() - scope.variables.size();
  size_t next = first;
  for (auto& [name, value] : scope.variables) value = std::get<Value>(items[next++]);
  items.resize(first);
}

Value truth_of(Value value) {
  Builder& builder = value.builder();
  if (value.rank() > 0) {
    return builder.compute({}, [&](const Indices&) { return gt(product(value.shape()), 0); });
  }
  if (value.dtype() == DType::Bool) return value;
  ops::expect_number(value, "the condition");
  return ops::map(value, [](Expr x) { return ne(x, 0); });
}

std::optional<int64_t> known_integer(Value value) {
  const std::optional<std::vector<Expr>> sizes = value.builder().known_sizes(value);
  return sizes && sizes->size() == 1 ? sizes->front().as_int() : std::nullopt;
}

Shape outer_sizes(const Graph& graph, Shape shape) {
  const auto is_local = [&](Expr symbol) {
    return std::ranges::any_of(graph.nodes(), [&](const Node& node) {
      return std::ranges::count(node.defines, symbol) > 0;
    });
  };
  for (Expr& size : shape) {
    if (size.defined() && std::ranges::any_of(symbols_in(size), is_local)) size = {};
  }
  return shape;
}

}  // namespace tw::tf
