#include "graph/decodes.h"

#include <algorithm>

#include "expr/index.h"

namespace tw {
namespace {

/// Adds the constants that `value` is computed from. Returns false if it needs anything else.
bool find_constant_sources(const Graph& graph, ValueId value, int most_maps,
                           std::vector<Tensor>& sources) {
  const Node& node = graph.producer(value);
  if (const auto* constant = node.as<Constant>()) {
    sources.push_back(constant->tensor);
    return true;
  }
  const auto* compute = node.as<Compute>();
  return most_maps > 0 && compute != nullptr && compute->reducer == Reducer::None &&
         !compute->body.has_symbol() && static_dims(graph.type(value).shape) &&
         std::ranges::all_of(node.inputs, [&](ValueId input) {
           return find_constant_sources(graph, input, most_maps - 1, sources);
         });
}

}  // namespace

bool decodes_narrow_constant(const Graph& graph, ValueId value) {
  // Guesses.
  constexpr int kMostMaps = 5;
  constexpr int64_t kSmallestTable = 1 << 16;
  const TensorType& type = graph.type(value);
  std::vector<Tensor> sources;
  return find_constant_sources(graph, value, kMostMaps, sources) &&
         std::ranges::any_of(sources, [&](const Tensor& source) {
           return source.size() >= kSmallestTable && to_shape(source.dims()) == type.shape &&
                  byte_size(source.dtype()) <= 2 &&
                  byte_size(source.dtype()) < byte_size(type.dtype);
         });
}

}  // namespace tw
