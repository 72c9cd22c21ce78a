#include "quantize/sites.h"

#include <algorithm>
#include <cstring>
#include <map>

#include "expr/index.h"
#include "expr/traverse.h"
#include "graph/dependencies.h"
#include "passes/patterns.h"

namespace tw::quantize {
namespace {

/// Smaller constants stay in a cache, and their kernels are too short to gain. A guess.
constexpr int64_t kFewestElements = 8192;
/// Along any shorter axis, the scales cost about what the narrow type saves. A guess.
constexpr int64_t kShortestAxis = 8;

std::optional<Site> as_product(const Graph& graph, const Node& node) {
  const std::optional<WeightedSum> sum = weighted_sum(graph, node);
  if (!sum || sum->weights.dtype() != DType::F32 || !is_direct_load(sum->activation)) return {};
  Site site{.read = sum->weights, .activation = sum->activation};
  const Shape& shape = graph.type(node.outputs[0]).shape;
  for (const Expr axis : vars_over(shape)) {
    if (axis.is_const()) continue;
    const bool in_activation = site.activation.uses_var(axis.id());
    if (site.read.uses_var(axis.id())) {
      (in_activation ? site.groups : site.columns).push_back(axis);
    } else if (in_activation) {
      site.rows.push_back(axis);
    }
  }
  const int rank = static_cast<int>(shape.size());
  for (const Expr term : vars_over(node.as<Compute>()->reduce_extents, rank)) {
    if (term.is_const()) continue;
    if (!site.read.uses_var(term.id())) return {};
    site.terms.push_back(term);
  }
  if (site.terms.empty() || site.columns.empty()) return {};

  const bool mixes_axes = std::ranges::any_of(site.activation.args(), [&](Expr subscript) {
    return varies_with_terms(site, subscript) && (subscript.vars() & ((1ULL << rank) - 1)) != 0;
  });
  // The rows of a reshaped tensor mix them too, but meet each element once.
  const Expr reads = count_of(site.rows) * count_of(site.groups) * count_of(site.terms);
  site.has_windows =
      mixes_axes && !provably_le(reads, product(graph.type(site.activation.id()).shape));
  return site;
}

std::optional<Site> as_gather(const Graph& graph, const Node& node) {
  if (node.as<Compute>() == nullptr || is_scheduled(node)) return {};
  for (const Expr read : loads_in(body_over_values(node))) {
    const auto* constant = graph.producer(read.id()).as<Constant>();
    if (constant != nullptr && constant->tensor.size() > 0 && read.dtype() == DType::F32 &&
        read.args().size() >= 2 && read.arg(0).has_load() &&
        std::ranges::none_of(read.args().subspan(1), &Expr::has_load))
      return Site{.read = read};
  }
  return {};
}

/// The weights' variables, in the order of `Weights::values`.
Indices axes_of_weights(const Site& site) {
  Indices axes = site.groups;
  axes.insert(axes.end(), site.terms.begin(), site.terms.end());
  axes.insert(axes.end(), site.columns.begin(), site.columns.end());
  return axes;
}

const Tensor& constant_of(const Site& site) {
  return site.graph->producer(site.read.id()).as<Constant>()->tensor;
}

Dims dims_of_weights(const Site& site) {
  const Tensor& constant = constant_of(site);
  if (!site.activation.defined())
    return {constant.dims()[0], constant.size() / constant.dims()[0], 1};
  return static_dims(Shape{count_of(site.groups), count_of(site.terms), count_of(site.columns)})
      .value();
}

bool is_worth_narrowing(const Site& site) {
  const Dims dims = dims_of_weights(site);
  return element_count(dims) >= kFewestElements && dims[1] >= kShortestAxis &&
         (dims[2] >= kShortestAxis || !site.activation.defined());
}

Weights read_weights(const Site& site) {
  const bool is_table = !site.activation.defined();
  Tensor values =
      is_table ? constant_of(site) : tabulate(*site.graph, site.read, axes_of_weights(site));
  if (reinterpret_cast<uintptr_t>(values.data()) % alignof(float) != 0) values = values.clone();
  return {.values = values.reshaped(dims_of_weights(site)), .is_table = is_table};
}

bool read_the_same_weights(const Site& a, const Site& b) {
  const auto pattern = [](const Site& site) {
    return site.activation.defined() ? with_axes(with_tensor(site.read, 0), axes_of_weights(site))
                                     : Expr();
  };
  return constant_of(a).dims() == constant_of(b).dims() &&
         dims_of_weights(a) == dims_of_weights(b) && pattern(a) == pattern(b);
}

/// A scale may not vary along a window, so it serves a whole slice of the first axis.
bool keeps_samples_apart(const Site& site) {
  return !site.has_windows || !varies_with_terms(site, site.activation.arg(0));
}

void collect_sites(const Graph& graph, int loop_depth, std::vector<Site>& sites) {
  for (const Node& node : graph.nodes()) {
    for (const Graph* body : subgraphs_of(node))
      collect_sites(*body, loop_depth + (node.as<Loop>() != nullptr ? 1 : 0), sites);
    std::optional<Site> site = as_product(graph, node);
    if (!site) site = as_gather(graph, node);
    if (!site) continue;
    site->graph = &graph;
    site->node = &node;
    site->loop_depth = loop_depth;
    sites.push_back(*std::move(site));
  }
}

Survey survey_sites(const Graph& graph, FunctionRef<bool(const Site&)> is_wanted) {
  std::vector<Site> all;
  collect_sites(graph, 0, all);
  Survey survey;
  std::map<const std::byte*, std::vector<Site>> first_readers;
  for (Site& site : all) {
    if (!is_wanted(site)) continue;
    std::vector<Site>& readers = first_readers[constant_of(site).data()];
    const auto same = std::ranges::find_if(
        readers, [&](const Site& other) { return read_the_same_weights(site, other); });
    if (same != readers.end()) {
      site.weights = same->weights;
    } else {
      Weights weights = read_weights(site);
      if (!all_finite(weights.values)) continue;
      site.weights = static_cast<int>(survey.weights.size());
      survey.weights.push_back(std::move(weights));
      readers.push_back(site);
    }
    Weights& weights = survey.weights[site.weights];
    weights.is_convolved |= site.has_windows;
    weights.allows_int8 &= !weights.is_table && keeps_samples_apart(site);
    merge_origins(weights.origins, site.node->origins);
    survey.sites.push_back(std::move(site));
  }
  return survey;
}

struct Corner {
  int weights = 0;
  int64_t group = 0;
  int64_t column = 0;
};

bool lies_at(const Weights& part, const Weights& whole, const Corner& corner) {
  for (int64_t row = 0; row < part.groups() * part.terms(); ++row) {
    const int64_t start = (corner.group * whole.terms() + row) * whole.columns() + corner.column;
    if (std::memcmp(&part.values.as<float>()[row * part.columns()],
                    &whole.values.as<float>()[start], part.columns() * sizeof(float)) != 0)
      return false;
  }
  return true;
}

std::optional<Corner> locate_in(std::span<const Weights> known, const Weights& part) {
  for (Corner at; at.weights < std::ssize(known); ++at.weights) {
    const Weights& whole = known[at.weights];
    // The reader must be able to take any form that the whole may have.
    if (whole.is_table != part.is_table || whole.terms() != part.terms() ||
        (part.is_convolved && !whole.is_convolved) || (whole.allows_int8 && !part.allows_int8) ||
        (whole.is_table && whole.groups() != part.groups()))
      continue;
    for (at.group = 0; at.group + part.groups() <= whole.groups(); ++at.group) {
      for (at.column = 0; at.column + part.columns() <= whole.columns(); ++at.column) {
        if (lies_at(part, whole, at)) return at;
      }
    }
  }
  return {};
}

}  // namespace

Survey survey_graph(const Graph& graph) {
  return survey_sites(graph, [](const Site& site) { return is_worth_narrowing(site); });
}

std::vector<Site> sites_reading(const Graph& graph, std::span<const Weights> known) {
  Survey own = survey_sites(graph, [](const Site&) { return true; });
  std::vector<std::optional<Corner>> corners;
  for (const Weights& weights : own.weights) corners.push_back(locate_in(known, weights));
  std::vector<Site> sites;
  for (Site& site : own.sites) {
    const std::optional<Corner> corner = corners[site.weights];
    if (!corner) continue;
    site.weights = corner->weights;
    site.first_group = corner->group;
    site.first_column = corner->column;
    sites.push_back(std::move(site));
  }
  return sites;
}

Expr position_of(const Indices& variables) { return linearize(variables, extents_of(variables)); }

Expr count_of(const Indices& variables) { return product(extents_of(variables)); }

bool varies_with_terms(const Site& site, Expr subscript) {
  return std::ranges::any_of(site.terms, [&](Expr term) { return subscript.uses_var(term.id()); });
}

}  // namespace tw::quantize
