#include "import/tensorflow/converter.h"

#include <algorithm>
#include <array>

#include "import/tensorflow/tensor_proto.h"

namespace tw::tf {
namespace {

using AttrKind = AttrValue::Kind;

/// Attributes that count inputs, or that only steer TensorFlow's own choice of kernel.
constexpr auto kHintAttributes =
    std::to_array<std::string_view>({"N", "grad_a", "grad_b", "grad_x", "grad_y",
                                     "use_cudnn_on_gpu", "use_locking", "validate_indices"});

std::string_view name_of_kind(AttrKind kind) {
  constexpr auto kNames = std::to_array<std::string_view>(
      {"nothing", "string", "int", "float", "bool", "type", "shape", "tensor", "function"});
  return kNames[static_cast<size_t>(kind)];
}

}  // namespace

OpContext::OpContext(Builder& builder, const NodeDef& node, std::span<const Value> inputs,
                     int graph_version)
    : builder_(&builder), node_(&node), inputs_(inputs), graph_version_(graph_version) {}

std::string_view OpContext::op() const { return node_->op; }

Value OpContext::input(int position) const {
  if (position < 0 || position >= input_count()) {
    fail(cat("its ", input_count(), " inputs are too few"), "export the model again");
  }
  return inputs_[position];
}

std::vector<Value> OpContext::inputs(int first, int skip_last) const {
  if (first + skip_last > input_count()) {
    fail(cat("its ", input_count(), " inputs are too few"), "export the model again");
  }
  return {inputs_.begin() + first, inputs_.end() - skip_last};
}

AttrValue OpContext::read_attr(std::string_view name, AttrKind kind, bool is_list, bool required) {
  const Attribute* attribute = node_->find(name);
  if (attribute == nullptr) {
    if (required) fail(cat("the attribute ", quote(name), " is missing"), "export the model again");
    return {};
  }
  read_.push_back(attribute);
  AttrValue value = attribute->decode();
  if (is_list && value.kind == AttrKind::None) return {};
  if (value.kind != kind || value.is_list != is_list) {
    fail(cat("the attribute ", quote(name), " is not of type ", is_list ? "list of " : "",
             name_of_kind(kind)),
         "export the model again");
  }
  return value;
}

int64_t OpContext::int_attr(std::string_view name, std::optional<int64_t> fallback) {
  const AttrValue value = read_attr(name, AttrKind::Int, false, !fallback);
  return value.ints.empty() ? fallback.value_or(0) : value.ints.back();
}

double OpContext::float_attr(std::string_view name, std::optional<double> fallback) {
  const AttrValue value = read_attr(name, AttrKind::Float, false, !fallback);
  return value.floats.empty() ? fallback.value_or(0) : value.floats.back();
}

bool OpContext::bool_attr(std::string_view name, std::optional<bool> fallback) {
  const AttrValue value = read_attr(name, AttrKind::Bool, false, !fallback);
  return value.ints.empty() ? fallback.value_or(false) : value.ints.back() != 0;
}

std::string OpContext::string_attr(std::string_view name,
                                   std::optional<std::string_view> fallback) {
  const AttrValue value = read_attr(name, AttrKind::String, false, !fallback);
  return std::string(value.bytes.empty() ? fallback.value_or("") : value.bytes.back());
}

DType OpContext::type_attr(std::string_view name, std::optional<DType> fallback) {
  const AttrValue value = read_attr(name, AttrKind::Type, false, !fallback);
  if (value.ints.empty()) return fallback.value_or(DType::F32);
  return require_dtype(value.ints.back(), builder_->origin());
}

std::optional<Dims> OpContext::shape_attr(std::string_view name) {
  const AttrValue value = read_attr(name, AttrKind::Shape, false, false);
  return value.bytes.empty() ? std::nullopt : read_shape(value.bytes.back());
}

std::vector<int64_t> OpContext::ints_attr(std::string_view name) {
  return read_attr(name, AttrKind::Int, true, false).ints;
}

std::vector<double> OpContext::floats_attr(std::string_view name) {
  const AttrValue value = read_attr(name, AttrKind::Float, true, false);
  return {value.floats.begin(), value.floats.end()};
}

std::vector<std::string> OpContext::strings_attr(std::string_view name) {
  const AttrValue value = read_attr(name, AttrKind::String, true, false);
  return {value.bytes.begin(), value.bytes.end()};
}

std::vector<DType> OpContext::types_attr(std::string_view name) {
  std::vector<DType> dtypes;
  for (const int64_t data_type : read_attr(name, AttrKind::Type, true, false).ints) {
    dtypes.push_back(require_dtype(data_type, builder_->origin()));
  }
  return dtypes;
}

std::string OpContext::choice_attr(std::string_view name,
                                   std::initializer_list<std::string_view> choices) {
  std::string choice = string_attr(name, *choices.begin());
  if (std::ranges::count(choices, choice) == 0) unsupported(cat(name, ' ', quote(choice)));
  return choice;
}

void OpContext::ignore_attrs(std::initializer_list<std::string_view> names) {
  for (const std::string_view name : names) read_.push_back(node_->find(name));
}

void OpContext::set_output(int position, Value value) {
  if (position >= std::ssize(outputs_)) outputs_.resize(position + 1);
  outputs_[position] = value;
}

void OpContext::fail(const std::string& cause, const std::string& fix) const {
  builder_->fail(cause, fix);
}

void OpContext::unsupported(const std::string& what) const {
  fail(cat(what, " is not supported"), "export the model without it, or feed this node's output");
}

bool OpContext::asks_for_nothing(const Attribute& attribute) const {
  if (attribute.name.starts_with('_') || std::ranges::count(kHintAttributes, attribute.name) > 0) {
    return true;
  }
  const AttrValue value = attribute.decode();
  const auto is_in_use = [&](int64_t data_type) {
    const auto dtype = data_type == kVariantType ? DType::String : dtype_of(data_type);
    const auto has_it = [&](Value v) { return v.defined() && v.dtype() == dtype; };
    return std::ranges::any_of(inputs_, has_it) || std::ranges::any_of(outputs_, has_it);
  };
  switch (value.kind) {
    case AttrKind::None: return value.is_list;
    case AttrKind::Bool: return !value.is_list && value.ints.back() == 0;
    case AttrKind::String: return !value.is_list && value.bytes.back().empty();
    case AttrKind::Type: return std::ranges::all_of(value.ints, is_in_use);
    default: return false;
  }
}

std::vector<Value> OpContext::finish() {
  for (const Attribute& attribute : node_->attributes) {
    if (std::ranges::count(read_, &attribute) > 0 || asks_for_nothing(attribute)) continue;
    if (attribute.decode().kind == AttrKind::Type) {
      fail(cat("none of its tensors has the element type that ", quote(attribute.name), " names"),
           "check the types of the fed tensors");
    }
    unsupported(cat("the attribute ", quote(attribute.name)));
  }
  return std::move(outputs_);
}

void Registry::add(std::string_view op, Converter converter, OutputNames outputs) {
  const bool added = converters_.emplace(op, std::move(converter)).second;
  TW_ASSERT(added, op, " has two converters");
  if (!outputs.empty()) output_names_.emplace(op, std::move(outputs));
}

void Registry::add(std::initializer_list<std::string_view> ops, const Converter& converter,
                   const OutputNames& outputs) {
  for (const std::string_view op : ops) add(op, converter, outputs);
}

const OutputNames* Registry::output_names(std::string_view op) const {
  const auto found = output_names_.find(op);
  return found == output_names_.end() ? nullptr : &found->second;
}

const Converter* Registry::find(std::string_view op) const {
  const auto found = converters_.find(op);
  return found == converters_.end() ? nullptr : &found->second;
}

std::vector<std::string> Registry::operators() const {
  std::vector<std::string> names;
  names.reserve(converters_.size());
  for (const auto& [name, converter] : converters_) names.push_back(name);
  return names;
}

}  // namespace tw::tf
