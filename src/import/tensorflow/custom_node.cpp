#include "import/tensorflow/custom_node.h"

#include <algorithm>

#include "import/tensorflow/tensor_proto.h"

namespace tw::tf {
namespace {

custom::Attribute to_custom(const AttrValue& value) {
  using enum AttrValue::Kind;
  custom::Attribute result{.is_list = value.is_list && value.kind <= Type};
  if (value.kind == String) result.texts.assign(value.bytes.begin(), value.bytes.end());
  for (const float real : value.floats) result.numbers.push_back(custom::as_written(real));
  for (const int64_t whole : value.ints) {
    if (value.kind == Type) {
      const std::optional<DType> dtype = dtype_of(whole);
      result.texts.emplace_back(dtype ? name_of(*dtype) : "unknown");
    } else {
      result.numbers.push_back(value.kind == Bool ? boolean(whole != 0) : Expr(whole));
    }
  }
  return result;
}

/// Whether an attribute only repeats what the inputs say, or is not about the result.
bool is_redundant(std::string_view name, const AttrValue& value, std::span<const Value> inputs) {
  if (name.starts_with('_') || name.starts_with("grad_") || name == "use_cudnn_on_gpu") return true;
  if (name == "N") return value.ints == std::vector<int64_t>{std::ssize(inputs)};
  const auto is_an_input_type = [&](int64_t type) {
    return std::ranges::any_of(inputs,
                               [&](Value input) { return input.dtype() == dtype_of(type); });
  };
  return value.kind == AttrValue::Kind::None ||
         (value.kind == AttrValue::Kind::Type && std::ranges::all_of(value.ints, is_an_input_type));
}

}  // namespace

std::vector<Value> convert_custom(const custom::Definition& definition, const NodeDef& node,
                                  std::span<const Value> inputs, Builder& builder) {
  custom::NodeView view{inputs};
  for (const Attribute& attribute : node.attributes) {
    const AttrValue value = attribute.decode();
    view.attributes.insert_or_assign(std::string(attribute.name), to_custom(value));
    if (!is_redundant(attribute.name, value, inputs)) view.significant.emplace_back(attribute.name);
  }
  return custom::instantiate(definition, view, builder);
}

}  // namespace tw::tf
