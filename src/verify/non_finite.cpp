#include "verify/non_finite.h"

#include <algorithm>
#include <cmath>

#include "verify/compare.h"

namespace tw {
namespace {

std::vector<bool> values_that_leave_their_operator(const Graph& graph) {
  std::vector<bool> leaves(graph.value_count());
  for (const Node& node : graph.nodes()) {
    for (const ValueId input : node.inputs) {
      if (node.origins.empty() || graph.producer(input).origins != node.origins)
        leaves[input] = true;
    }
  }
  for (const ValueId input : graph.inputs()) leaves[input] = true;
  for (const Output& output : graph.outputs()) leaves[output.value] = true;
  return leaves;
}

}  // namespace

int64_t count_non_finite(const Tensor& tensor) {
  const Tensor reals = as_reals(tensor);
  if (!is_float(reals.dtype())) return 0;
  int64_t count = 0;
  for (int64_t i = 0; i < reals.size(); ++i) count += std::isfinite(reals.float_at(i)) ? 0 : 1;
  return count;
}

void NonFiniteFinder::observe(const Graph& graph, const Node& node,
                              std::span<const Tensor> results) {
  if (found_.size() == 2 || (node.as<Input>() != nullptr && &graph != &main_)) return;
  const auto [leaves, added] = leaves_operator_.try_emplace(&graph);
  if (added) leaves->second = values_that_leave_their_operator(graph);
  for (size_t i = 0; i < results.size(); ++i) {
    if (!leaves->second[node.outputs[i]] || count_non_finite(results[i]) == 0) continue;
    if (node.as<Constant>() == nullptr) look_for(false, node, as_reals(results[i]));
    look_for(true, node, as_reals(results[i]));
  }
}

void NonFiniteFinder::look_for(bool nan, const Node& node, const Tensor& tensor) {
  if (std::ranges::count(found_, nan, &NonFinite::is_nan) > 0) return;
  NonFinite finding{.is_nan = nan, .size = tensor.size()};
  for (int64_t i = 0; i < tensor.size(); ++i) {
    const bool counts = nan ? std::isnan(tensor.float_at(i)) : std::isinf(tensor.float_at(i));
    if (counts && finding.count++ == 0) finding.first = subscripts_of(i, tensor.dims());
  }
  if (finding.count == 0) return;
  if (const Input* input = node.as<Input>()) {
    finding.node = input->name;
    finding.is_input = true;
  } else if (!node.origins.empty()) {
    finding.node = node.origins.front()->name;
    finding.op = node.origins.front()->op;
  }
  found_.push_back(std::move(finding));
}

}  // namespace tw
