// Constants, nodes that pass their inputs on, checks, and the operators that call functions.

#include <limits>

#include "base/strings.h"
#include "import/tensorflow/control_flow.h"
#include "import/tensorflow/tensor_proto.h"
#include "ops/elementwise.h"
#include "ops/reduction.h"

namespace tw::tf {
namespace {

/// The encoded tensors or the function names of an attribute that must have some.
std::vector<std::string_view> parts_of(const Invocation& op, std::string_view attribute,
                                       AttrValue::Kind kind) {
  AttrValue value = op.node().value_of(attribute, kind);
  if (value.bytes.empty()) {
    op.fail(cat("the attribute ", quote(attribute), " is missing"), "export the model again");
  }
  return std::move(value.bytes);
}

std::string_view function_in(const Invocation& op, std::string_view attribute) {
  return parts_of(op, attribute, AttrValue::Kind::Function).back();
}

Items convert_const(Invocation& op) {
  const std::string_view tensor = parts_of(op, "value", AttrValue::Kind::Tensor).back();
  return {build_constant(op.builder(), tensor, op.importer().model().file().owner)};
}

/// The copy of a TensorFlow 1 variable is its value at this point.
Item copy_of(const Invocation& op, int position) {
  const Handle* handle = std::get_if<Handle>(&op.item(position));
  return handle != nullptr && handle->is_reference ? op.tensor(position) : op.item(position);
}

/// Fails the requests in which `flag` is false.
void require_flag(const Invocation& op, Value flag, const std::string& cause) {
  Builder& builder = op.builder();
  (void)ops::only_element(flag, "the condition");
  ops::expect_dtype(flag, DType::Bool, "the condition");
  const Expr holds = ne(builder.sizes(flag).at(0), 0);
  if (holds == boolean(false) && op.scope().is_nested()) {
    builder.add(Require{holds, cause}, {}, {});  // An arm that always fails may never run.
  } else {
    builder.require(holds, cause);
  }
}

Items convert_assert(Invocation& op) {
  std::string message;
  for (size_t k = 1; k < op.items().size(); ++k) {
    const Value* data = std::get_if<Value>(&op.items()[k]);
    if (data == nullptr || data->type() != TensorType{DType::String, {}}) continue;
    if (const std::optional<Tensor> text = op.builder().known_tensor(*data)) {
      message += cat(message.empty() ? "" : " ", string_at(*text, 0));
    }
  }
  require_flag(op, op.tensor(0), cat("the model's own check failed: ", quote(message)));
  return {};
}

Items check_numerics(Invocation& op) {
  const Value x = op.tensor(0);
  ops::expect_float(x, "the input");
  const Value finite =
      ops::map(x, [](Expr v) { return lt(abs(v), std::numeric_limits<double>::infinity()); });
  require_flag(op, ops::reduce(Reducer::Min, finite, ops::all_axes(x.rank()), false),
               cat("its input holds NaN or Inf: ", quote(op.string_attr("message", ""))));
  return {x};
}

Items ensure_shape(Invocation& op) {
  const Value x = op.tensor(0);
  const std::optional<Dims> dims = op.shape_attr("shape");
  if (!dims) return {x};
  const std::string cause = cat("its input is ", x.shape(), ", but must be ", *dims);
  op.builder().require(boolean(x.rank() == std::ssize(*dims)), cause);
  for (int axis = 0; axis < x.rank(); ++axis) {
    if ((*dims)[axis] >= 0) op.builder().require(eq(x.dim(axis), (*dims)[axis]), cause);
  }
  return {x};
}

/// Calls the function that `selector` picks, on all inputs but the first.
Items call_one_of(const Invocation& op, Value selector, const std::vector<std::string_view>& arms) {
  const Items arguments(op.items().begin() + 1, op.items().end());
  return convert_choice(op.scope(), selector, static_cast<int>(arms.size()),
                        [&](Scope& inner, int arm) {
                          return op.importer().call(inner, arms[arm], op.node(), arguments);
                        });
}

Items convert_while(Invocation& op) {
  const auto condition = [&](Scope& inner, const Items& state) {
    const Items results = op.importer().call(inner, function_in(op, "cond"), op.node(), state);
    if (results.size() != 1)
      op.fail("its condition must give one result", "export the model again");
    return inner.tensor(results[0]);
  };
  return convert_loop(op.scope(), op.items(), condition, [&](Scope& inner, const Items& state) {
    return op.importer().call(inner, function_in(op, "body"), op.node(), state);
  });
}

}  // namespace

void add_flow_handlers(Handlers& handlers) {
  handlers.add({"Const", "HostConst"}, convert_const);
  handlers.add({"Placeholder", "PlaceholderV2"}, [](Invocation& op) -> Items {
    if (gives_resource(op.node())) return {handle_to(op.node())};
    op.fail("nothing can feed it where it is used", "export the model again");
  });
  handlers.add(
      {"Identity", "PlaceholderWithDefault", "StopGradient", "PreventGradient", "Snapshot",
       "DeepCopy", "GuaranteeConst", "DebugGradientIdentity", "Print", "LoopCond", "NextIteration"},
      [](Invocation& op) -> Items { return {copy_of(op, 0)}; });
  handlers.add({"IdentityN"}, [](Invocation& op) {
    Items copies;
    for (int k = 0; k < std::ssize(op.items()); ++k) copies.push_back(copy_of(op, k));
    return copies;
  });
  // See `structure`. Of these, only Enter and a Merge with one input remain single nodes.
  const auto pass_on = [](Invocation& op) -> Items { return {op.item(0)}; };
  handlers.add(
      {"Enter", "RefEnter", "Exit", "RefExit", "_SwitchN", "RefNextIteration", "RefIdentity"},
      pass_on);
  handlers.add({"Merge", "RefMerge"}, pass_on, {"output", "value_index"});
  handlers.add({"Switch", "RefSwitch"}, pass_on, {"output_false", "output_true"});
  handlers.add({"NoOp", "ControlTrigger", "PrintV2"}, [](Invocation&) { return Items(); });
  handlers.add({"StringFormat", "FakeParam", "OptionalNone", "OptionalFromValue"},
               [](Invocation&) { return Items(1); });

  handlers.add({"Assert"}, convert_assert);
  handlers.add({"CheckNumerics", "CheckNumericsV2"}, check_numerics);
  handlers.add({"EnsureShape"}, ensure_shape);

  handlers.add({"PartitionedCall", "StatefulPartitionedCall"}, [](Invocation& op) {
    return op.importer().call(op.scope(), function_in(op, "f"), op.node(), op.items());
  });
  handlers.add({"If", "StatelessIf"}, [](Invocation& op) {
    return call_one_of(op, truth_of(op.tensor(0)),
                       {function_in(op, "else_branch"), function_in(op, "then_branch")});
  });
  handlers.add({"Case", "StatelessCase"}, [](Invocation& op) {
    return call_one_of(op, op.tensor(0), parts_of(op, "branches", AttrValue::Kind::Function));
  });
  handlers.add({"While", "StatelessWhile"}, convert_while);
}

}  // namespace tw::tf
