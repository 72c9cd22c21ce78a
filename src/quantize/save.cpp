#include "quantize/save.h"

#include <deque>
#include <set>

#include "expr/index.h"
#include "quantize/prepare.h"

namespace tw::quantize {
namespace {

/// The number of narrow weights that the sites read.
int64_t narrowed_elements(std::span<const Site> sites, std::span<const Weights> weights,
                          const Selection& selection) {
  std::set<std::array<int64_t, 3>> corners;
  int64_t elements = 0;
  for (const Site& site : sites) {
    if (selection[site.weights] == nullptr ||
        !corners.insert({site.weights, site.first_group, site.first_column}).second)
      continue;
    const Expr read = count_of(site.groups) * count_of(site.terms) * count_of(site.columns);
    elements += weights[site.weights].is_table ? weights[site.weights].values.size()
                                               : read.as_int().value();
  }
  return elements;
}

/// Products that are merged or factored in another way than they were for the search cannot read
/// its encodings. So this takes the most restructured graph of those that can read the most.
Graph narrowed_alike(const Graph& imported, std::span<const Weights> weights,
                     const Selection& selection, const CompileOptions& options) {
  Graph best;
  int64_t most = -1;
  for (const Graph& graph : prepared_graphs(imported, options)) {
    const std::vector<Site> sites = sites_reading(graph, weights);
    const int64_t elements = narrowed_elements(sites, weights, selection);
    if (elements <= most) continue;
    most = elements;
    best = narrowed_graph(graph, sites, selection);
  }
  return best;
}

}  // namespace

std::vector<Blob> quantized_parts(const Variant& variant, const SavedGraph& narrowed,
                                  std::span<const Weights> weights, const Selection& selection,
                                  const Toolchain& toolchain, const ModelOptions& options) {
  const std::vector<std::shared_ptr<Variant>> variants = variant.saved_variants();
  std::deque<Graph> graphs;
  std::vector<std::unique_ptr<Executable>> builds;
  std::vector<SavedGraph> saved;
  for (const std::shared_ptr<Variant>& other : variants) {
    if (other == nullptr) {
      saved.push_back(narrowed);
      continue;
    }
    graphs.push_back(narrowed_alike(other->graph(), weights, selection, options.compile));
    builds.push_back(toolchain.compile(graphs.back(), options));
    saved.push_back({&graphs.back(), builds.back()->program()});
  }
  return variant.saved_parts(saved);
}

}  // namespace tw::quantize
