#include "import/tensorflow/importer.h"

#include "import/tensorflow/control_flow.h"
#include "import/tensorflow/custom_node.h"
#include "import/tensorflow/output_names.h"
#include "import/tensorflow/variants.h"
#include "ops/elementwise.h"

namespace tw::tf {

/// One pass through a procedure: the items that its nodes have given so far.
class Importer::Activation {
 public:
  Activation(Importer& importer, const Procedure& procedure, const Items& arguments)
      : importer_(&importer), procedure_(&procedure), outputs_(procedure.body.nodes.size()) {
    for (size_t n = 0; n < arguments.size(); ++n) outputs_[n] = {arguments[n]};
  }

  Items run(Scope& scope) {
    convert(scope, procedure_->steps);
    Items results;
    for (const Edge edge : procedure_->body.results) {
      if (!edge.is_control()) results.push_back(item_at(edge));
    }
    return results;
  }

 private:
  [[nodiscard]] const BodyNode& node(int n) const { return procedure_->body.nodes[n]; }

  [[nodiscard]] const Item& item_at(Edge edge) const {
    const Items& outputs = outputs_[edge.node];
    if (edge.port >= std::ssize(outputs)) {
      throw UserError(cat(describe(*node(edge.node).def), " has no output ", edge.port),
                      cat("it has ", outputs.size(), ", numbered from 0"));
    }
    return outputs[edge.port];
  }

  void blame(const Scope& scope, int n) const {
    scope.builder.set_origin(std::string(node(n).def->name), printable(node(n).def->op));
  }

  void convert(Scope& scope, const Region& region) {
    ++importer_->depth_;
    for (const Step& step : region) {
      check_import_limits(importer_->depth_ - 1, ++importer_->converted_nodes_);
      std::visit([&](const auto& part) { convert(scope, part); }, step);
    }
    --importer_->depth_;
  }

  void convert(Scope& scope, int n) {
    const NodeDef& def = *node(n).def;
    blame(scope, n);
    // Within its region a Switch is known to pass its data on, whichever output is read.
    if (def.op == "Switch" || def.op == "RefSwitch" || def.op == "_SwitchN") {
      const AttrValue count = def.value_of("num_outs", AttrValue::Kind::Int);
      const int64_t arms = count.ints.empty() ? 2 : count.ints.back();
      ops::expect_part_count(scope.builder, arms);
      outputs_[n].assign(arms, item_at(node(n).inputs[0]));
      return;
    }
    Items inputs;
    for (const Edge edge : node(n).inputs) {
      if (!edge.is_control()) inputs.push_back(item_at(edge));
    }
    if (const custom::Definition* own = importer_->operators_.find("", def.op, def.name)) {
      outputs_[n] = convert_as_defined(scope, def, *own, inputs);
    } else if (importer_->model().graph().function(def.op) != nullptr) {
      outputs_[n] = importer_->call(scope, def.op, def, inputs);
    } else if (const auto found = handlers().all().find(def.op); found != handlers().all().end()) {
      Invocation invocation(scope, def, std::move(inputs));
      outputs_[n] = found->second(invocation);
      if (def.op.starts_with("TensorList") || def.op.starts_with("TensorArray"))
        mark_variants(*importer_, invocation.items(), outputs_[n]);
    } else {
      outputs_[n] = convert_ordinary(scope, def, inputs);
      mark_variants(*importer_, inputs, outputs_[n]);
    }
  }

  [[nodiscard]] Items convert_as_defined(const Scope& scope, const NodeDef& def,
                                         const custom::Definition& definition,
                                         const Items& inputs) const {
    std::vector<Value> tensors;
    tensors.reserve(inputs.size());
    for (const Item& input : inputs) tensors.push_back(scope.tensor(input));
    const std::vector<Value> results = convert_custom(definition, def, tensors, scope.builder);
    // A function reads outputs by their names, and the file does not say in which order they come.
    if (results.size() > 1 && procedure_->body.is_function && !has_output_names(def.op)) {
      scope.builder.fail("within a function, an unknown operator can have only one output",
                         "freeze the model into a GraphDef");
    }
    return {results.begin(), results.end()};
  }

  [[nodiscard]] Items convert_ordinary(const Scope& scope, const NodeDef& def,
                                       const Items& inputs) const {
    const Converter* converter = registry().find(def.op);
    if (converter == nullptr) refuse_operators(importer_->possibly_unsupported_);
    std::vector<Value> tensors;
    tensors.reserve(inputs.size());
    for (const Item& input : inputs) tensors.push_back(scope.tensor(input));
    OpContext context(scope.builder, def, tensors, importer_->model().graph().version);
    (*converter)(context);
    Items outputs;
    for (const Value output : context.finish()) {
      outputs.push_back(output.defined() ? Item(output) : Item());
    }
    TW_ASSERT(outputs.size() < 2 || has_output_names(def.op), def.op,
              " is registered without the names of its outputs");
    return outputs;
  }

  void convert(Scope& scope, const std::shared_ptr<const Conditional>& conditional) {
    const std::vector<Conditional::Merge>& merges = conditional->merges;
    blame(scope, merges.front().node);
    const Value selector = scope.tensor(item_at(conditional->selector));
    const int arm_count = static_cast<int>(conditional->arms.size());
    const Items results = convert_choice(scope, selector, arm_count, [&](Scope& inner, int arm) {
      convert(inner, conditional->arms[arm]);
      Items items;
      for (const Conditional::Merge& merge : merges) {
        const int position = merge.input_of_arm[arm];
        items.push_back(item_at(node(merge.node).inputs[position]));
        items.emplace_back(ops::scalar(inner.builder, DType::I32, position));
      }
      blame(scope, merges.front().node);
      return items;
    });
    for (size_t k = 0; k < merges.size(); ++k) {
      outputs_[merges[k].node] = {results[2 * k], results[2 * k + 1]};
    }
  }

  void convert(Scope& scope, const std::shared_ptr<const Frame>& frame) {
    const auto enter = [&](Scope& inner, const Items& state, const Region& region) {
      for (size_t k = 0; k < state.size(); ++k) outputs_[frame->variables[k].merge] = {state[k]};
      convert(inner, region);
      blame(inner, frame->flag);
    };
    Items initial;
    for (const Frame::Variable& variable : frame->variables) {
      initial.push_back(item_at(variable.initial));
    }
    const auto condition = [&](Scope& inner, const Items& state) {
      enter(inner, state, frame->condition);
      return inner.tensor(item_at({frame->flag, 0}));
    };
    const auto body = [&](Scope& inner, const Items& state) {
      enter(inner, state, frame->body);
      Items next;
      for (const Frame::Variable& variable : frame->variables) {
        next.push_back(item_at(variable.next));
      }
      return next;
    };
    blame(scope, frame->flag);
    const Items results = convert_loop(scope, initial, condition, body);
    for (size_t k = 0; k < results.size(); ++k) {
      for (const int exit : frame->variables[k].exits) outputs_[exit] = {results[k]};
    }
  }

  Importer* importer_;
  const Procedure* procedure_;
  std::vector<Items> outputs_;
};

Importer::Importer(const ModelFile& model, Builder& builder, Resources* loading,
                   custom::Catalog operators)
    : model_(&model), loading_(loading), operators_(std::move(operators)), root_{*this, builder} {}

Items Importer::run(const Procedure& procedure, const Items& arguments) {
  Survey found = survey(*model_, procedure, operators_);
  if (!found.unsupported.empty()) refuse_operators(found.unsupported);
  possibly_unsupported_ = std::move(found.possibly_unsupported);
  return Activation(*this, procedure, arguments).run(root_);
}

Items Importer::call(Scope& scope, std::string_view function, const NodeDef& caller,
                     const Items& arguments) {
  const Procedure& callee = model_->function(function, caller);
  if (callee.body.uses_argument.size() != arguments.size()) {
    throw UserError(cat(describe(caller), " passes ", arguments.size(), " arguments to ",
                        quote(function), ", which takes ", callee.body.uses_argument.size()),
                    "export the model again");
  }
  Items results = Activation(*this, callee, arguments).run(scope);
  scope.builder.set_origin(std::string(caller.name), printable(caller.op));
  return results;
}

bool Scope::is_nested() const { return &builder != &importer.root().builder; }

Value Scope::tensor(const Item& item) const {
  if (const Value* value = std::get_if<Value>(&item)) return builder.capture(*value);
  if (const auto* variants = std::get_if<Variants>(&item)) return builder.capture(variants->boxes);
  const Handle* handle = std::get_if<Handle>(&item);
  if (handle != nullptr && handle->is_reference) return read(*handle);
  if (std::holds_alternative<std::monostate>(item)) {
    builder.fail("it needs an output that only training or logging uses",
                 "export the model for inference");
  }
  builder.fail(cat("expected a tensor, but got ", handle != nullptr ? "a resource" : "a list"),
               "use the output of the node that reads it instead");
}

Invocation::Invocation(Scope& scope, const NodeDef& node, Items items)
    : OpContext(scope.builder, node, {}, scope.importer.model().graph().version),
      scope_(&scope),
      items_(std::move(items)) {}

const Item& Invocation::item(int position) const {
  if (position >= std::ssize(items_)) {
    fail(cat("its ", items_.size(), " inputs are too few"), "export the model again");
  }
  return items_[position];
}

const List& Invocation::list(int position) const {
  const auto* list = std::get_if<const List*>(&item(position));
  if (list == nullptr) fail(cat("input ", position, " is not a list"), "export the model again");
  return **list;
}

const Handle& Invocation::handle(int position) const {
  const auto* handle = std::get_if<Handle>(&item(position));
  if (handle == nullptr) {
    fail(cat("input ", position, " is not a variable or a table"),
         "export the model as a SavedModel, or freeze it without the nodes that update variables");
  }
  return *handle;
}

Value Invocation::convert_as(std::string_view op, const std::vector<Value>& inputs) const {
  const Converter* converter = registry().find(op);
  TW_ASSERT(converter != nullptr, op);
  NodeDef renamed = node();
  renamed.op = op;
  OpContext context(builder(), renamed, inputs, graph_version());
  (*converter)(context);
  return context.finish().at(0);
}

void Handlers::add(std::initializer_list<std::string_view> ops, const Handler& handler,
                   const OutputNames& outputs) {
  for (const std::string_view op : ops) {
    all_.emplace(op, handler);
    if (!outputs.empty()) output_names_.emplace(op, outputs);
  }
}

const OutputNames* Handlers::output_names(std::string_view op) const {
  const auto found = output_names_.find(op);
  return found == output_names_.end() ? nullptr : &found->second;
}

const Handlers& handlers() {
  static const Handlers table = [] {
    Handlers all;
    add_flow_handlers(all);
    add_list_handlers(all);
    add_random_handlers(all);
    add_table_handlers(all);
    add_variable_handlers(all);
    add_variant_handlers(all);
    return all;
  }();
  return table;
}

}  // namespace tw::tf
