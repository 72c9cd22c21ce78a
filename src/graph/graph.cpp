#include "graph/graph.h"

#include <algorithm>
#include <unordered_map>

#include "base/error.h"
#include "base/interrupt.h"
#include "expr/index.h"
#include "expr/traverse.h"

namespace tw {

const Node& Graph::add(Node node, std::vector<TensorType> output_types) {
  check_interrupt();  // Importers and passes all come through here.
  for (const ValueId input : node.inputs) TW_ASSERT(input >= 0 && input < value_count());
  node.outputs.clear();
  for (TensorType& type : output_types) {
    node.outputs.push_back(value_count());
    types_.push_back(std::move(type));
    producers_.push_back(static_cast<int>(nodes_.size()));
  }
  if (node.as<Input>() != nullptr) inputs_.push_back(node.outputs[0]);
  return nodes_.emplace_back(std::move(node));
}

ValueId Graph::add_compute(Shape shape, Compute compute, Origins origins) {
  std::vector<ValueId> inputs = number_inputs(compute.body);
  TensorType type{compute.body.dtype(), std::move(shape)};
  TW_ASSERT(type.dtype != DType::Index, "cast a subscript before storing it");
  Node node{
      .operation = std::move(compute), .inputs = std::move(inputs), .origins = std::move(origins)};
  return add(std::move(node), {std::move(type)}).outputs[0];
}

ValueId Graph::add_constant(Tensor tensor, Origins origins) {
  TensorType type{tensor.dtype(), to_shape(tensor.dims())};
  return add({.operation = Constant{std::move(tensor)}, .origins = std::move(origins)},
             {std::move(type)})
      .outputs[0];
}

void Graph::add_output(std::string name, ValueId value) {
  outputs_.push_back({std::move(name), value});
}

void Graph::add_origins(int index, const Origins& origins) {
  merge_origins(nodes_[index].origins, origins);
}

Expr Graph::element(ValueId value, std::span<const Expr> indices) const {
  const TensorType& read = type(value);
  TW_ASSERT(indices.size() == read.shape.size(), indices.size(), " subscripts into ", read);
  // The only subscript of an axis of size 1 is 0; saying so keeps equal reads equal.
  Indices subscripts(indices.begin(), indices.end());
  for (size_t axis = 0; axis < subscripts.size(); ++axis) {
    if (read.shape[axis] == 1 && !subscripts[axis].has_check()) subscripts[axis] = 0;
  }
  return load(value, read.dtype, subscripts);
}

Expr body_over_values(const Node& node) {
  return replace_loads(node.as<Compute>()->body,
                       [&](Expr read) { return with_tensor(read, node.inputs[read.id()]); });
}

std::vector<ValueId> number_inputs(Expr& body) {
  std::vector<ValueId> inputs;
  std::unordered_map<ValueId, int> positions;
  body = replace_loads(body, [&](Expr read) {
    const auto [entry, added] = positions.try_emplace(read.id(), inputs.size());
    if (added) inputs.push_back(read.id());
    return with_tensor(read, entry->second);
  });
  return inputs;
}

Op combiner_of(Reducer reducer) {
  switch (reducer) {
    case Reducer::Sum: return Op::Add;
    case Reducer::Product: return Op::Mul;
    case Reducer::Min: return Op::Min;
    case Reducer::Max: return Op::Max;
    default: TW_UNREACHABLE();
  }
}

Expr identity_of(Reducer reducer, DType dtype) {
  switch (reducer) {
    case Reducer::Sum: return constant(dtype, 0);
    case Reducer::Product: return constant(dtype, 1);
    case Reducer::Min: return {dtype, highest(dtype)};
    case Reducer::Max: return {dtype, lowest(dtype)};
    default: TW_UNREACHABLE();
  }
}

void merge_origins(Origins& origins, const Origins& more) {
  // A guess.
  constexpr size_t kMaxOrigins = 64;
  for (const auto& origin : more) {
    if (origins.size() >= kMaxOrigins) return;
    if (std::ranges::find(origins, origin) == origins.end()) origins.push_back(origin);
  }
}

std::string describe(const Origins& origins) {
  if (origins.empty()) return "a node";
  return cat(origins.front()->op, ' ', quote(origins.front()->name));
}

void append(std::string& out, const TensorType& type) { out += cat(type.dtype, type.shape); }

}  // namespace tw
