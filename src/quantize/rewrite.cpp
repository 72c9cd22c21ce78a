#include "quantize/rewrite.h"

#include <algorithm>
#include <unordered_map>

#include "expr/index.h"
#include "expr/traverse.h"
#include "graph/dependencies.h"
#include "passes/common_subexpressions.h"
#include "passes/dead_code.h"
#include "passes/patterns.h"
#include "quantize/activations.h"

namespace tw::quantize {
namespace {

/// Rebuilds a graph and its subgraphs, offering each site to a function. The graph gets further
/// inputs, and hands them down to the subgraphs that have sites.
class SiteRewriter {
 public:
  /// Is given the further inputs of the graph that it is in. If it returns false, the site is
  /// copied.
  using Replace = FunctionRef<bool(Rewriter&, const Site&, std::span<const ValueId>)>;

  SiteRewriter(std::span<const Site> sites, std::vector<TensorType> inputs, Replace replace)
      : inputs_(std::move(inputs)), replace_(replace) {
    for (const Site& site : sites) sites_[site.node] = &site;
  }

  [[nodiscard]] Graph run(const Graph& graph) const {
    Rewriter rewriter(graph);
    for (const ValueId input : graph.inputs()) rewriter.copy(graph.producer(input));
    std::vector<ValueId> added;
    for (const TensorType& type : inputs_) {
      const Node input{.operation = Input{cat("quantize:", added.size())}};
      added.push_back(rewriter.target().add(input, {type}).outputs[0]);
    }
    return rewriter.run([&](const Node& node) {
      if (const auto site = sites_.find(&node); site != sites_.end())
        return replace_(rewriter, *site->second, added);
      if (!holds_sites(node)) return node.as<Input>() != nullptr;
      Rewriter::Draft draft = rewriter.draft(node);
      draft.node.inputs.insert(draft.node.inputs.end(), added.begin(), added.end());
      const auto rebuild = [&](std::shared_ptr<const Graph>& body) {
        body = std::make_shared<const Graph>(run(*body));
      };
      if (auto* loop = std::get_if<Loop>(&draft.node.operation)) {
        rebuild(loop->body);
      } else {
        rebuild(std::get<Branch>(draft.node.operation).if_true);
        rebuild(std::get<Branch>(draft.node.operation).if_false);
      }
      rewriter.commit(node, std::move(draft));
      return true;
    });
  }

 private:
  [[nodiscard]] bool holds_sites(const Node& node) const {
    return std::ranges::any_of(subgraphs_of(node), [&](const Graph* body) {
      return std::ranges::any_of(body->nodes(), [&](const Node& inner) {
        return sites_.contains(&inner) || holds_sites(inner);
      });
    });
  }

  std::unordered_map<const Node*, const Site*> sites_;
  std::vector<TensorType> inputs_;
  Replace replace_;
};

/// A float32 node of the shape of the encoding's elements.
ValueId add_widened(Graph& target, const Encoding& encoding, const Origins& origins) {
  const Shape shape = to_shape(encoding.elements.dims());
  const Indices at = vars_over(shape);
  const Expr element = target.element(target.add_constant(encoding.elements, origins), at);
  if (encoding.form == Form::Float16Weights)
    return target.add_compute(shape, {cast(DType::F32, element)}, origins);
  const Expr block = at[1] / (encoding.elements.dims()[1] / encoding.scales.dims()[1]);
  const Expr scale =
      target.element(target.add_constant(encoding.scales, origins), Indices{at[0], block, at[2]});
  return target.add_compute(shape, {cast(DType::F32, cast(DType::I32, element)) * scale}, origins);
}

/// Has the site read `weights`, a node laid out as `Weights::values` is.
void replace_weights(Rewriter& rewriter, const Site& site, ValueId weights) {
  const Shape& stored = site.graph->type(site.read.id()).shape;
  const Expr old = rewriter.translate(site.read);
  const Indices at =
      site.activation.defined()
          ? Indices{position_of(site.groups) + site.first_group, position_of(site.terms),
                    position_of(site.columns) + site.first_column}
          : Indices{old.arg(0), linearize(old.args().subspan(1), std::span(stored).subspan(1)), 0};
  const Expr element = rewriter.target().element(weights, at);
  rewriter.set_body(*site.node,
                    replace_loads(rewriter.translate(body_over_values(*site.node)),
                                  [&](Expr read) { return read == old ? element : read; }));
}

/// Has a product read both `weights` and `rounded`, which is a node that `activations` made.
void replace_factors(Rewriter& rewriter, const Site& site, const Activations& activations,
                     ValueId rounded, ValueId weights) {
  const Graph& target = rewriter.target();
  Compute product = *site.node->as<Compute>();
  Expr term = position_of(site.terms);
  if (!site.has_windows) {
    product.reduce_extents = {target.type(weights).shape[1]};
    const size_t rank = site.graph->type(site.node->outputs[0]).shape.size();
    term = var(static_cast<int>(rank), product.reduce_extents[0]);
  }
  product.body = target.element(rounded, activations.subscripts(term)) *
                 target.element(weights, Indices{position_of(site.groups) + site.first_group, term,
                                                 position_of(site.columns) + site.first_column});
  rewriter.set_compute(*site.node, std::move(product));
}

ValueId add_sampled_rows(Rewriter& rewriter, const Site& site, int64_t most_rows) {
  const Expr rows = count_of(site.rows);
  const Shape shape = {count_of(site.groups), min(rows, most_rows), count_of(site.terms)};
  Indices at = vars_over(shape);
  // The remainder keeps a stride from always meeting the same position of a sequence.
  const Expr stride = max(rows / most_rows, 1);
  at[1] = at[1] * stride + at[1] % stride;
  Indices variables(kMaxVars);
  for (size_t role = 0; const Indices* axes : {&site.groups, &site.rows, &site.terms}) {
    const Indices point = delinearize(at[role++], extents_of(*axes));
    for (size_t axis = 0; axis < point.size(); ++axis) variables[(*axes)[axis].id()] = point[axis];
  }
  return rewriter.target().add_compute(
      shape, {substitute(rewriter.translate(site.activation), variables)}, site.node->origins);
}

}  // namespace

Graph narrowed_graph(const Graph& graph, std::span<const Site> sites, const Selection& selection) {
  const auto narrow = [&](Rewriter& rewriter, const Site& site, std::span<const ValueId>) {
    const Encoding* const encoding = selection[site.weights];
    if (encoding == nullptr) return false;
    const ValueId weights = add_widened(rewriter.target(), *encoding, site.node->origins);
    if (rounds_activations(encoding->form)) {
      const Activations activations(rewriter, site);
      replace_factors(rewriter, site, activations, activations.rounded(*encoding), weights);
    } else {
      replace_weights(rewriter, site, weights);
    }
    return true;
  };
  // Sites with the same weights or the same activations come to share their nodes.
  return dead_code(common_subexpressions(SiteRewriter(sites, {}, narrow).run(graph)));
}

Graph simulating_graph(const Graph& graph, const Survey& survey,
                       std::span<const std::vector<Encoding>> offered) {
  std::vector<TensorType> types;
  for (const Weights& weights : survey.weights) {
    types.push_back({DType::F32, to_shape(weights.values.dims())});
    types.push_back({DType::I32, {}});
  }
  const auto simulate = [&](Rewriter& rewriter, const Site& site, std::span<const ValueId> inputs) {
    const std::span<const ValueId> own = inputs.subspan(size_t{2} * site.weights, 2);
    const std::vector<Encoding>& encodings = offered[site.weights];
    if (std::ranges::none_of(encodings, rounds_activations, &Encoding::form)) {
      replace_weights(rewriter, site, own[0]);
      return true;
    }
    Graph& target = rewriter.target();
    const Activations activations(rewriter, site);
    const Indices at = vars_over(activations.shape());
    Expr element = activations.exact(at);
    for (const Encoding& encoding : encodings) {
      if (!rounds_activations(encoding.form)) continue;
      element = select(eq(target.element(own[1], {}), static_cast<int>(encoding.form)),
                       target.element(activations.rounded(encoding), at), element);
    }
    const ValueId chosen = target.add_compute(activations.shape(), {element}, site.node->origins);
    replace_factors(rewriter, site, activations, chosen, own[0]);
    return true;
  };
  return SiteRewriter(survey.sites, std::move(types), simulate).run(graph);
}

bool is_sampled(const Graph& graph, const Site& site) {
  return site.graph == &graph && site.activation.defined();
}

Graph sampling_graph(const Graph& graph, std::span<const Site> sites, int64_t most_rows) {
  std::vector<ValueId> samples;
  const auto sample = [&](Rewriter& rewriter, const Site& site, std::span<const ValueId>) {
    if (is_sampled(graph, site)) samples.push_back(add_sampled_rows(rewriter, site, most_rows));
    return false;
  };
  Graph result = SiteRewriter(sites, {}, sample).run(graph);
  for (const ValueId value : samples) result.add_output(cat("quantize:", value), value);
  return result;
}

}  // namespace tw::quantize
