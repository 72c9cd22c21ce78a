#include "model/twm_source.h"

#include <algorithm>
#include <set>

#include "graph/builder.h"
#include "graph/dependencies.h"
#include "io/literals.h"
#include "model/feeds.h"
#include "model/loaded_model.h"
#include "saved/release_name.h"

namespace tw {
namespace {

/// The operator and the name of each model node that left a trace in the graph.
void collect_model_nodes(const Graph& graph, std::set<std::pair<std::string, std::string>>& found) {
  for (const Node& node : graph.nodes()) {
    for (const auto& origin : node.origins) found.emplace(origin->op, origin->name);
    for (const Graph* body : subgraphs_of(node)) collect_model_nodes(*body, found);
  }
}

std::vector<std::string> elements_as_text(const Tensor& tensor) {
  std::vector<std::string> texts(tensor.size());
  for (int64_t i = 0; i < tensor.size(); ++i) texts[i] = format_element(tensor, i);
  return texts;
}

}  // namespace

std::vector<Output> TwmSource::chosen_outputs(const Graph& graph,
                                              const std::vector<std::string>& names) const {
  const std::vector<NamedTensor>& variables = file_.model().variables;
  std::vector<Output> all(graph.outputs().begin(), graph.outputs().end() - std::ssize(variables));
  if (names.empty()) return all;
  std::vector<Output> chosen;
  for (const std::string& name : names) {
    auto found = std::ranges::find(all, name, &Output::name);
    if (found == all.end()) {
      found = std::ranges::find_if(
          all, [&](const Output& output) { return same_tensor_name(output.name, name); });
    }
    if (found == all.end()) {
      std::vector<std::string> known(all.size());
      std::ranges::transform(all, known.begin(), quote, &Output::name);
      throw UserError(cat(quote(path_), " was not compiled with the output ", quote(name)),
                      cat("choose from ", listing(known), ", or compile the model again"));
    }
    chosen.push_back({name, found->value});
  }
  return chosen;
}

ModelSummary TwmSource::summarize(const ImportRequest& request) const {
  const auto& [graph, variables, fixed_inputs] = file_.model();
  ModelSummary summary{.format = "Tilewright"};
  if (!file_.target().empty()) {
    summary.format += cat(", compiled for ", quote(file_.target()), " by ", quote(file_.release()));
  }
  for (size_t i = 0; i + variables.size() < graph.inputs().size(); ++i) {
    const ValueId input = graph.inputs()[i];
    summary.inputs.push_back(
        declaration_of(graph.producer(input).as<Input>()->name, graph.type(input)));
  }
  for (const auto& [name, value] : chosen_outputs(graph, request.outputs))
    summary.outputs.push_back(declaration_of(name, graph.type(value)));
  std::set<std::pair<std::string, std::string>> nodes;
  collect_model_nodes(graph, nodes);
  for (const auto& [op, name] : nodes) ++summary.operator_counts[op];
  return summary;
}

void TwmSource::check_fixed_inputs(const std::vector<Feed>& feeds) const {
  for (const NamedTensor& fixed : file_.model().fixed_inputs) {
    const auto feed = std::ranges::find_if(
        feeds, [&](const Feed& given) { return same_tensor_name(given.name, fixed.name); });
    if (feed == feeds.end()) continue;  // It is reported as missing.
    const std::string cause =
        cat(quote(path_), " was compiled for one value of input ", quote(fixed.name), ": ",
            quote(cat(elements_as_text(fixed.tensor))));
    if (!feed->value) throw NeedsSpecialization(cause, {fixed.name});
    if (elements_as_text(*feed->value) != elements_as_text(fixed.tensor))
      throw UserError(cause, "give that value, or compile the model again with yours");
  }
}

ImportedModel TwmSource::import(const ImportRequest& request) const {
  check_fixed_inputs(request.feeds);
  const std::vector<NamedTensor>& variables = file_.model().variables;
  const int number = request.log != nullptr ? request.log->assumptions.stored_graph : 0;
  const Graph other = number > 0 ? file_.graph(number) : Graph();
  const Graph& graph = number > 0 ? other : file_.model().graph;
  ImportedModel imported;
  for (const Node& node : graph.nodes()) {
    std::vector<TensorType> types;
    for (const ValueId output : node.outputs) types.push_back(graph.type(output));
    imported.graph.add(node, std::move(types));
  }
  std::vector<Output> outputs = chosen_outputs(graph, request.outputs);
  outputs.insert(outputs.end(), graph.outputs().end() - std::ssize(variables),
                 graph.outputs().end());
  for (const auto& [name, value] : outputs) imported.graph.add_output(name, value);
  for (const NamedTensor& variable : variables) imported.variables.push_back(variable.tensor);
  return imported;
}

std::string TwmSource::objection(const LoadedModel& model) const {
  const std::string target = file_.target();
  if (target.empty()) return "holds no code for a CPU";
  if (file_.release() != release_name())
    return cat("is from release ", quote(file_.release()), ", and this is ", release_name());
  if (std::string reason = model.backend->objection_to_code(target, model.options); !reason.empty())
    return reason;
  const std::string wanted = twm_options(model.options.compile);
  if (wanted != file_.options() && wanted != twm_options({}))
    return "was compiled with other options";
  const Graph& graph = file_.model().graph;
  const bool same_outputs =
      std::ranges::equal(chosen_outputs(graph, model.options.outputs), chosen_outputs(graph, {}),
                         {}, &Output::value, &Output::value);
  return same_outputs ? "" : "was compiled for another list of outputs";
}

std::optional<int> TwmSource::program_for(const RequestForm& form, const LoadedModel& model) const {
  const int number = graph_count() + (form.has_past ? 0 : 1);
  const bool usable = form.layout->has_default_pairs && form.layout->grows() && form.slices &&
                      model.backend->abilities().saves_code && objection(model).empty() &&
                      number < file_.program_count();
  return usable ? std::optional(number) : std::nullopt;
}

std::unique_ptr<Executable> TwmSource::executable_for(const Graph& graph, int number,
                                                      const LoadedModel& model) const {
  const ModelOptions& options = model.options;
  const Abilities abilities = model.backend->abilities();
  // To compile a file for another kind of device is what the user has asked for.
  if (!abilities.saves_code ||
      (abilities.has_own_memory && !model.backend->has_target(file_.target())))
    return model.toolchain->compile(graph, options);
  std::string reason = objection(model);
  if (reason.empty()) {
    if (auto loaded = model.backend->load_code(file_.code(number), file_.blobs(), options))
      return loaded;
    reason = "holds code that needs more than this device has";
  }
  if (number == 0) options.notice(cat(quote(path_), ' ', reason, "; compiling it again"));
  try {
    return model.toolchain->compile(graph, options);
  } catch (const UserError& error) {
    throw UserError(cat(quote(path_), ' ', reason, "; ", error.cause()), error.fix());
  }
}

}  // namespace tw
