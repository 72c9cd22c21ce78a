#include "provider/partition.h"

#include <algorithm>
#include <map>
#include <set>
#include <unordered_map>
#include <unordered_set>

#include "base/text.h"

namespace tw::provider {
namespace {

/// Stands for the graph's caller at the end of an edge, and for ONNX Runtime as a node's place.
constexpr int kOutside = -1;

struct Edge {
  std::string_view value;
  int from = kOutside;
  int to = kOutside;
};

/// In the order of their readers, the graph's outputs last. A constant makes none.
std::vector<Edge> edges_of(const onnx::GraphProto& graph) {
  std::unordered_map<std::string_view, int> producers;
  std::vector<Edge> edges;
  const auto read = [&](std::string_view name, int reader) {
    if (name.empty() || graph.initializers.contains(name)) return;
    const auto found = producers.find(name);
    edges.push_back({name, found != producers.end() ? found->second : kOutside, reader});
  };
  for (int index = 0; index < std::ssize(graph.nodes); ++index) {
    const onnx::NodeProto& node = graph.nodes[index];
    for (const std::string_view name : node.inputs) read(name, index);
    for (const std::string_view name : node.captures) read(name, index);
    for (const std::string_view name : node.outputs) producers[name] = index;
  }
  for (const onnx::ValueInfo& output : graph.outputs) read(output.name, kOutside);
  return edges;
}

/// Each node's partition: the most times that a path from it passes from ONNX Runtime back to us.
std::vector<int> places_of(const std::vector<Edge>& edges, const Refusals& refusals) {
  std::vector<int> places(refusals.size());
  for (auto edge = edges.rbegin(); edge != edges.rend(); ++edge) {
    if (edge->from == kOutside || edge->to == kOutside) continue;
    const bool returns = !refusals[edge->from].empty() && refusals[edge->to].empty();
    places[edge->from] = std::max(places[edge->from], places[edge->to] + (returns ? 1 : 0));
  }
  for (size_t i = 0; i < places.size(); ++i) {
    if (!refusals[i].empty()) places[i] = kOutside;
  }
  return places;
}

/// Returns whether it refused any.
bool refuse_at_borders(const std::vector<Edge>& edges, const std::vector<int>& places,
                       const std::unordered_set<std::string_view>& crossable, Refusals& refusals) {
  const auto place = [&](int node) { return node == kOutside ? kOutside : places[node]; };
  bool any = false;
  const auto refuse = [&](int node, const std::string& reason) {
    if (place(node) == kOutside) return;
    refusals[node] = reason;
    any = true;
  };
  std::set<int> with_outputs;
  for (const auto& [value, from, to] : edges) {
    if (place(from) == place(to)) continue;
    with_outputs.insert(place(from));
    if (crossable.contains(value)) continue;
    for (const int end : {from, to})
      refuse(end, cat(quote(value), " has a type that cannot enter or leave a partition"));
  }
  for (int node = 0; node < std::ssize(places); ++node) {
    if (!with_outputs.contains(places[node])) refuse(node, "nothing reads its results");
  }
  return any;
}

}  // namespace

std::vector<Partition> partition(const onnx::GraphProto& graph, Refusals& refusals) {
  std::unordered_set<std::string_view> crossable;
  for (const onnx::ValueInfo& info : graph.intermediates) {
    if (can_cross(info)) crossable.insert(info.name);
  }
  const std::vector<Edge> edges = edges_of(graph);
  std::vector<int> places = places_of(edges, refusals);
  while (refuse_at_borders(edges, places, crossable, refusals)) places = places_of(edges, refusals);

  std::map<int, Partition, std::greater<>> by_place;
  for (int node = 0; node < std::ssize(places); ++node) {
    if (places[node] != kOutside) by_place[places[node]].push_back(node);
  }
  std::vector<Partition> partitions;
  for (auto& [place, nodes] : by_place) partitions.push_back(std::move(nodes));
  return partitions;
}

}  // namespace tw::provider
