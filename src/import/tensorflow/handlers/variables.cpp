// Variables: making handles, restoring, reading and assigning.

#include "base/strings.h"
#include "import/tensorflow/importer.h"
#include "import/tensorflow/tensor_proto.h"
#include "ops/elementwise.h"
#include "ops/gather.h"
#include "ops/shape.h"

namespace tw::tf {
namespace {

bool declares_variable(const NodeDef& node) {
  return node.op == "VarHandleOp" || node.op == "VariableV2" || node.op == "Variable" ||
         (node.op == "Placeholder" && gives_resource(node));
}

[[noreturn]] void refuse_missing_variables(const Importer& importer, const std::string& wanted) {
  constexpr int kMostListed = 8;
  const ModelFile& model = importer.model();
  std::string names = quote(wanted);
  int count = 1;
  for (const NodeDef& node : model.graph().nodes.all) {
    if (!declares_variable(node)) continue;
    const std::string name = handle_to(node).name;
    if (name == wanted || importer.resource(name) != nullptr) continue;
    if (++count <= kMostListed) names += cat(", ", quote(name));
  }
  if (count > kMostListed) names += cat(" and ", count - kMostListed, " more");
  const std::string subject = cat(count == 1 ? "the variable " : "the variables ", names);
  if (model.meta().restore_node.empty()) {
    throw UserError(cat("the file ", quote(model.file().path), " has no values for ", subject),
                    "freeze the graph, which turns variables into constants "
                    "(convert_variables_to_constants), or export a SavedModel");
  }
  throw UserError(cat("no checkpoint at ", quote(model.checkpoint_prefix() + ".index"),
                      " has values for ", subject),
                  "keep the checkpoint's files with the model, or export the model again");
}

Items restore(Invocation& op) {
  const Tensor names = op.builder().static_tensor(op.tensor(1), "the names");
  const Tensor slices = op.builder().static_tensor(op.tensor(2), "the slices");
  if (op.importer().loading() == nullptr) op.unsupported("restoring variables during a call");
  if (names.dtype() != DType::String || slices.dtype() != DType::String ||
      names.size() != slices.size()) {
    ops::reject(op.builder(), "it needs as many slices as names, and both as strings");
  }
  const Checkpoint& checkpoint = op.importer().model().checkpoint();
  Items tensors;
  for (int64_t k = 0; k < names.size(); ++k) {
    tensors.emplace_back(
        op.builder().constant(checkpoint.read(string_at(names, k), string_at(slices, k))));
  }
  return tensors;
}

/// The operators on TensorFlow 1's variables give the variable again; the others give nothing.
Items assign(const Invocation& op, Value value) {
  op.scope().write(op.handle(0), value);
  return op.handle(0).is_reference ? Items{op.item(0)} : Items();
}

Handler assign_with(Op operation) {
  return [operation](Invocation& op) {
    const Value old = op.scope().read(op.handle(0));
    (void)ops::same_shape(op.builder(), old.shape(), op.tensor(1).shape());
    return assign(op, ops::binary(operation, old, op.tensor(1)));
  };
}

/// Updates rows of a variable, or with `by_subscripts` the parts that rows of indices name.
Handler scatter_with(Reducer reducer, bool by_subscripts, bool negated = false) {
  return [=](Invocation& op) {
    const Value old = op.scope().read(op.handle(0));
    Value indices = op.tensor(1);
    Value updates = negated ? ops::unary(Op::Neg, op.tensor(2)) : op.tensor(2);
    if (!by_subscripts) {
      ops::expect_min_rank(old, 1, "the variable");
      if (updates.rank() == 0) {
        updates =
            ops::broadcast_to(updates, ops::joined(indices.shape(), ops::sublist(old.shape(), 1)));
      }
      indices = ops::unsqueeze(indices, {-1});
    }
    return assign(op,
                  ops::scatter_nd(old, indices, updates, reducer, ops::NegativeIndices::Refuse));
  };
}

Items gather_from_variable(Invocation& op) {
  const auto axis = static_cast<double>(op.int_attr("batch_dims", 0));
  return {op.convert_as("GatherV2", {op.scope().read(op.handle(0)), op.tensor(1),
                                     ops::scalar(op.builder(), DType::I32, axis)})};
}

Items is_initialized(Invocation& op) {
  const std::string& name = op.handle(0).name;
  const bool has_value =
      op.scope().variables.contains(name) || op.importer().resource(name) != nullptr;
  return {ops::scalar(op.builder(), DType::Bool, has_value ? 1 : 0)};
}

}  // namespace

Handle handle_to(const NodeDef& declaration) {
  const auto text_of = [&](std::string_view attribute) {
    const AttrValue value = declaration.value_of(attribute, AttrValue::Kind::String);
    return value.bytes.empty() ? std::string_view() : value.bytes.back();
  };
  const std::string_view container = text_of("container");
  std::string_view name = text_of("shared_name");
  // TensorFlow gives this one name to every resource that is not to be shared.
  if (name.empty() || name == "cd2c89b7-88b7-44c8-ad83-06c2a9158347") name = declaration.name;
  return {cat(container, container.empty() ? "" : "/", name), &declaration,
          declaration.op.starts_with("Variable")};
}

const Resource* Importer::resource(std::string_view name) const {
  const Resources& resources = loading_ != nullptr ? *loading_ : model_->resources();
  const auto found = resources.find(name);
  return found == resources.end() ? nullptr : &found->second;
}

Value Importer::loaded_value(const std::string& name) {
  const Resource* variable = resource(name);
  if (variable == nullptr) refuse_missing_variables(*this, name);
  Value& value = loaded_values_[name];
  if (!value.defined() || loading_ != nullptr) value = root_.builder.constant(variable->values);
  return value;
}

Value Scope::read(const Handle& variable) const {
  const auto found = variables.find(variable.name);
  return builder.capture(found != variables.end() ? found->second
                                                  : importer.loaded_value(variable.name));
}

void Scope::write(const Handle& variable, Value value) {
  const bool outlives_call =
      importer.loading() == nullptr && importer.resource(variable.name) != nullptr;
  if (is_nested() && !outlives_call && !variables.contains(variable.name)) {
    builder.fail(
        cat("the variable ", quote(variable.name), " is first set in a loop or conditional"),
        "give it a value before that");
  }
  if (importer.loading() != nullptr) {
    const Tensor tensor = builder.static_tensor(value, "the first value of a variable");
    (*importer.loading())[variable.name] = {tensor.dtype() == DType::String ? own_strings(tensor)
                                                                            : tensor};
    return;
  }
  if (outlives_call) importer.updated().insert(variable.name);
  variables[variable.name] = value;
}

void add_variable_handlers(Handlers& handlers) {
  handlers.add({"VarHandleOp", "Variable", "VariableV2"},
               [](Invocation& op) -> Items { return {handle_to(op.node())}; });
  handlers.add({"RestoreV2"}, restore);
  handlers.add({"VarIsInitializedOp", "IsVariableInitialized"}, is_initialized);
  handlers.add({"DisableCopyOnRead"}, [](Invocation&) { return Items(); });

  handlers.add({"ReadVariableOp"},
               [](Invocation& op) -> Items { return {op.scope().read(op.handle(0))}; });
  handlers.add({"VariableShape"}, [](Invocation& op) -> Items {
    return {op.convert_as("Shape", {op.scope().read(op.handle(0))})};
  });
  handlers.add({"ResourceGather"}, gather_from_variable);
  handlers.add({"ResourceGatherNd"}, [](Invocation& op) -> Items {
    return {op.convert_as("GatherNd", {op.scope().read(op.handle(0)), op.tensor(1)})};
  });

  handlers.add({"Assign", "AssignVariableOp"},
               [](Invocation& op) { return assign(op, op.tensor(1)); });
  handlers.add({"AssignAdd", "AssignAddVariableOp"}, assign_with(Op::Add));
  handlers.add({"AssignSub", "AssignSubVariableOp"}, assign_with(Op::Sub));
  handlers.add({"ScatterUpdate", "ResourceScatterUpdate"}, scatter_with(Reducer::None, false));
  handlers.add({"ScatterAdd", "ResourceScatterAdd"}, scatter_with(Reducer::Sum, false));
  handlers.add({"ScatterSub", "ResourceScatterSub"}, scatter_with(Reducer::Sum, false, true));
  handlers.add({"ScatterNdUpdate", "ResourceScatterNdUpdate"}, scatter_with(Reducer::None, true));
  handlers.add({"ScatterNdAdd", "ResourceScatterNdAdd"}, scatter_with(Reducer::Sum, true));
  handlers.add({"ScatterNdSub", "ResourceScatterNdSub"}, scatter_with(Reducer::Sum, true, true));
}

}  // namespace tw::tf
