#include "library/forest.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"

namespace tw::library {
namespace {

constexpr int64_t kNodeFields = sizeof(ForestNode) / sizeof(int32_t);

[[noreturn]] void refuse_forest(const std::string& cause) {
  throw UserError(cat("the forest is damaged: ", cause), "compile the model again");
}

template <typename T>
Tensor as_forest_table(DType dtype, Dims dims, const std::vector<T>& entries) {
  Tensor table(dtype, std::move(dims));
  std::ranges::copy(std::as_bytes(std::span(entries)), table.data());
  return table;
}

template <typename T>
std::vector<T> from_forest_table(DType dtype, const Tensor& table) {
  if (table.dtype() != dtype || table.bytes() % sizeof(T) != 0 || table.size() > INT32_MAX)
    refuse_forest(cat("a table is ", table.dtype(), table.dims()));
  std::vector<T> entries(table.bytes() / sizeof(T));
  std::copy_n(table.data(), table.bytes(), std::as_writable_bytes(std::span(entries)).data());
  return entries;
}

void check_forest_node(const Forest& forest, int32_t position, int64_t targets) {
  const ForestNode& node = forest.nodes[position];
  if (node.test == ForestNode::kLeaf) {
    for (const int32_t target : std::span(forest.targets).subspan(node.first, node.count)) {
      if (target < 0 || target >= targets) refuse_forest(cat("there is no target ", target));
    }
    return;
  }
  for (const int32_t child : {node.if_false, node.if_true}) {
    if (child < 0 || child >= position)
      refuse_forest(cat("node ", position, " leads to node ", child, ", which is not before it"));
  }
  const bool compares = node.test == ForestNode::kAtMost || node.test == ForestNode::kBelow;
  if (node.feature < 0 || (compares ? node.count != 1 : node.test != ForestNode::kMember) ||
      std::ranges::any_of(forest.numbers_of(node), [](double x) { return std::isnan(x); }))
    refuse_forest(cat("node ", position, " has no valid test"));
}

}  // namespace

int32_t Forest::add(ForestNode node) {
  node.first = nodes.empty() ? 0 : nodes.back().first + nodes.back().count;
  node.count = static_cast<int32_t>(numbers.size()) - node.first;
  nodes.push_back(node);
  return static_cast<int32_t>(nodes.size()) - 1;
}

void Forest::add_number(double number, int32_t target) {
  numbers.push_back(number);
  targets.push_back(target);
}

double identity_of(Aggregate aggregate) {
  return aggregate == Aggregate::Sum ? 0 : aggregate == Aggregate::Min ? HUGE_VAL : -HUGE_VAL;
}

LibraryCall forest_call(const ForestSettings& settings) {
  return {.function = "forest",
          .ints = {settings.targets, static_cast<int64_t>(settings.aggregate),
                   settings.dtype == DType::F64 ? 1 : 0}};
}

std::vector<Tensor> forest_tables(const Forest& forest) {
  return {as_forest_table(DType::I32, {std::ssize(forest.roots)}, forest.roots),
          as_forest_table(DType::I32, {std::ssize(forest.nodes), kNodeFields}, forest.nodes),
          as_forest_table(DType::F64, {std::ssize(forest.numbers)}, forest.numbers),
          as_forest_table(DType::I32, {std::ssize(forest.targets)}, forest.targets)};
}

ForestSettings read_forest_settings(const LibraryCall& call) {
  const Dims& ints = call.ints;
  if (ints.size() != 3 || ints[0] < 1 || ints[0] > INT32_MAX || ints[1] < 0 ||
      ints[1] > static_cast<int64_t>(Aggregate::Max))
    refuse_forest(cat("its settings are ", ints));
  return {ints[0], static_cast<Aggregate>(ints[1]), ints[2] != 0 ? DType::F64 : DType::F32};
}

Forest read_forest(const ForestSettings& settings, Inputs tables) {
  Forest forest{from_forest_table<int32_t>(DType::I32, tables[0]),
                from_forest_table<ForestNode>(DType::I32, tables[1]),
                from_forest_table<double>(DType::F64, tables[2]),
                from_forest_table<int32_t>(DType::I32, tables[3])};
  if (forest.targets.size() != forest.numbers.size()) refuse_forest("its tables differ in length");
  for (const int32_t root : forest.roots) {
    if (root < 0 || root >= std::ssize(forest.nodes)) refuse_forest(cat("there is no node ", root));
  }
  int64_t used = 0;
  for (int32_t position = 0; position < std::ssize(forest.nodes); ++position) {
    const ForestNode& node = forest.nodes[position];
    if (node.first != used || node.count < 0 || (used += node.count) > std::ssize(forest.numbers))
      refuse_forest(cat("the numbers of node ", position, " are out of place"));
    check_forest_node(forest, position, settings.targets);
  }
  return forest;
}

}  // namespace tw::library
