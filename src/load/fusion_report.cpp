#include "load/fusion_report.h"

#include "base/error.h"
#include "base/strings.h"
#include "compiler/explain.h"
#include "graph/builder.h"

namespace tw {
namespace {

FusionMap fusion_map_of(const Model& model) {
  const StringScope scope;
  const ModelOptions& options = model.options();
  try {
    const Graph graph = model.import().graph;
    for (const std::string& complaint :
         review_rules(graph, options.compile, model.backend().preferences(options.compile)))
      options.notice(complaint);
    return map_fusion(graph, options.compile, model.backend().preferences(options.compile));
  } catch (const NeedsSpecialization& need) {
    throw UserError(need.cause(), "give the inputs' sizes with --shape, or use `profile --report`");
  }
}

}  // namespace

std::string explain_nodes(const Model& model, const std::vector<std::string>& names) {
  const TemporaryExprs exprs;
  const FusionMap map = fusion_map_of(model);
  std::string text;
  for (const std::string& name : names) text += explain_node(map, name);
  return text;
}

std::string draw_kernels(const Model& model) { return draw_parts(fusion_map_of(model)); }

}  // namespace tw
