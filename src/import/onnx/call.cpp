#include "import/onnx/call.h"

#include "import/onnx/scope.h"
#include "import/onnx/tensor_proto.h"
#include "ops/arguments.h"

namespace tw::onnx {

Call::Call(Scope& scope, const NodeProto& node, Attributes attributes, std::vector<Binding> inputs)
    : scope_(&scope),
      node_(&node),
      opset_(scope.opset(node.domain)),
      attributes_(std::move(attributes)),
      inputs_(std::move(inputs)),
      used_inputs_(inputs_.size()) {}

Builder& Call::builder() const { return scope_->builder(); }

void Call::reject(const std::string& cause) const { ops::reject(builder(), cause); }

void Call::unsupported(const std::string& what) const {
  builder().fail(cat(what, " is not supported"), "export the model without it");
}

bool Call::has_input(int position) const {
  return position < input_count() &&
         (inputs_[position].tensor.defined() || inputs_[position].sequence);
}

Value Call::input(int position) {
  if (binding(position).sequence) unsupported(cat("a sequence as input ", position));
  return inputs_[position].tensor;
}

Value Call::optional_input(int position) { return has_input(position) ? input(position) : Value(); }

Values Call::inputs(int first) {
  Values values;
  for (int position = first; position < input_count(); ++position)
    values.push_back(input(position));
  return values;
}

Sequence Call::sequence(int position) {
  const std::optional<Sequence> sequence = binding(position).sequence;
  if (!sequence) reject(cat("input ", position, " is not a sequence"));
  return *sequence;
}

Binding Call::binding(int position) {
  if (!has_input(position)) reject(cat("input ", position, " is missing"));
  if (const NarrowType* type = inputs_[position].narrow;
      type != nullptr && !narrow_inputs_.contains(position)) {
    throw unsupported_type(cat(builder().origin(), ": input ", position), type->number);
  }
  used_inputs_[position] = true;
  return inputs_[position];
}

const NarrowType* Call::narrow_type(int position) {
  narrow_inputs_.insert(position);
  return has_input(position) ? inputs_[position].narrow : nullptr;
}

Value Call::floats(int position) {
  ops::expect_float(input(position), cat("input ", position));
  return input(position);
}

Value Call::numbers(int position) {
  ops::expect_number(input(position), cat("input ", position));
  return input(position);
}

Value Call::integers(int position) {
  ops::expect_integer(input(position), cat("input ", position));
  return input(position);
}

Dims Call::static_ints(int position, const std::string& role) {
  if (input(position).shape() == Shape{0}) return {};
  return builder().static_tensor(integers(position), role).to_ints();
}

int64_t Call::static_int(int position, const std::string& role) {
  const Dims values = static_ints(position, role);
  if (values.size() != 1) reject(cat(role, " must be one integer, but is ", values));
  return values[0];
}

std::vector<double> Call::static_floats(int position, const std::string& role) {
  if (!has_input(position) || input(position).shape() == Shape{0}) return {};
  const Tensor tensor = builder().static_tensor(numbers(position), role);
  std::vector<double> values(tensor.size());
  for (int64_t i = 0; i < tensor.size(); ++i) {
    values[i] = convert(tensor.at(i), tensor.dtype(), DType::F64).as_float();
  }
  return values;
}

std::vector<Expr> Call::sizes(int position, bool may_be_negative) {
  return builder().sizes(integers(position), may_be_negative);
}

Expr Call::size(int position, bool may_be_negative) {
  const std::vector<Expr> values = sizes(position, may_be_negative);
  if (values.size() != 1) reject(cat("input ", position, " must be one integer, but is ", values));
  return values[0];
}

bool Call::wants_output(int position) const {
  return position < output_count() && !node_->outputs[position].empty();
}

const Attribute* Call::find(std::string_view name, Attribute::Kind kind, bool required) {
  const auto found = attributes_.find(name);
  if (found == attributes_.end()) {
    if (required) reject(cat("the attribute ", quote(name), " is missing"));
    return nullptr;
  }
  used_attributes_.insert(found->first);
  if (found->second->kind != kind)
    reject(cat("the attribute ", quote(name), " has the wrong type"));
  return found->second;
}

int64_t Call::integer(std::string_view name, std::optional<int64_t> fallback) {
  const Attribute* attribute = find(name, Attribute::Kind::Int, !fallback);
  return attribute != nullptr ? attribute->ints[0] : fallback.value_or(0);
}

bool Call::flag(std::string_view name, bool fallback) {
  return integer(name, fallback ? 1 : 0) != 0;
}

double Call::real(std::string_view name, std::optional<double> fallback) {
  const Attribute* attribute = find(name, Attribute::Kind::Float, !fallback);
  // Defaults are float32 too.
  return attribute != nullptr ? attribute->floats[0] : static_cast<float>(fallback.value_or(0));
}

std::string_view Call::text(std::string_view name, std::optional<std::string_view> fallback) {
  const Attribute* attribute = find(name, Attribute::Kind::String, !fallback);
  return attribute != nullptr ? attribute->strings[0] : fallback.value_or("");
}

Dims Call::ints(std::string_view name) {
  const Attribute* attribute = find(name, Attribute::Kind::Ints, false);
  return attribute != nullptr ? attribute->ints : Dims();
}

std::vector<double> Call::reals(std::string_view name) {
  const Attribute* attribute = find(name, Attribute::Kind::Floats, false);
  if (attribute == nullptr) return {};
  return {attribute->floats.begin(), attribute->floats.end()};
}

std::vector<std::string_view> Call::texts(std::string_view name) {
  const Attribute* attribute = find(name, Attribute::Kind::Strings, false);
  return attribute != nullptr ? attribute->strings : std::vector<std::string_view>();
}

StoredTensor Call::tensor(std::string_view name) {
  const TensorMessage& message = find(name, Attribute::Kind::Tensor, true)->tensor;
  try {
    return decode_tensor(message, scope_->model().file);
  } catch (const UserError& error) {
    builder().fail(error.cause(), error.fix());
  }
}

const GraphProto& Call::graph(std::string_view name) {
  return *find(name, Attribute::Kind::Graph, true)->graph;
}

DType Call::dtype(std::string_view name, std::optional<DType> fallback) {
  const int64_t number = fallback ? integer(name, 0) : integer(name);
  const std::optional<DType> named = number == 0 ? fallback : dtype_of(number);
  if (!named) throw unsupported_type(cat(builder().origin(), ": ", quote(name)), number);
  return *named;
}

void Call::ignore(std::initializer_list<std::string_view> names) { used_attributes_.insert(names); }

void Call::check_all_used() const {
  for (const auto& [name, attribute] : attributes_) {
    // The first is a hint of opset 1, and leading underscores mark a tool's own notes.
    const bool harmless = name == "consumed_inputs" || name.starts_with('_');
    if (!harmless && !used_attributes_.contains(name)) {
      unsupported(cat("the attribute ", quote(name), " in opset ", opset_));
    }
  }
  for (int position = 0; position < input_count(); ++position) {
    if (has_input(position) && !used_inputs_[position]) {
      unsupported(
          cat("input ", position, " (", quote(node_->inputs[position]), ") in opset ", opset_));
    }
  }
}

}  // namespace tw::onnx
