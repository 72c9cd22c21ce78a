#include "verify/verify_model.h"

#include <algorithm>
#include <cmath>

#include "backends/registry.h"
#include "base/error.h"
#include "base/strings.h"
#include "load/full_toolchain.h"
#include "model/feeds.h"
#include "passes/dead_code.h"

namespace tw {
namespace {

/// The reference runs in this many parts, and a search can resume from the end of each. A guess.
constexpr int kReferenceSteps = 8;
constexpr int kVerifySteps = kReferenceSteps + 2;

const Tensor* find_expected(const VerifyOptions& options, const std::string& name) {
  auto found = std::ranges::find(options.expected, name, &NamedTensor::name);
  if (found == options.expected.end()) {
    found = std::ranges::find_if(options.expected, [&](const NamedTensor& expected) {
      return same_tensor_name(expected.name, name);
    });
  }
  return found != options.expected.end() ? &found->tensor : nullptr;
}

void check_verify_options(const ModelOptions& model_options, const VerifyOptions& options) {
  for (const auto& part : {options.tolerance.relative, options.tolerance.absolute}) {
    if (part && !(std::isfinite(*part) && *part >= 0))
      throw UserError(cat("a tolerance cannot be ", *part), "give a number such as 1e-3, or 0");
  }
  if (options.expected.empty()) return;
  if (options.batch > 0) {
    throw UserError("expected outputs belong to the inputs as they are, not to another batch",
                    "leave out the batch");
  }
  for (const std::string& name : model_options.outputs) {
    if (find_expected(options, name) != nullptr) continue;
    std::vector<std::string> names = names_in(options.expected);
    std::ranges::transform(names, names.begin(), quote);
    throw UserError(cat("nothing is expected of the output ", quote(name)),
                    "the expected outputs are " + listing(names));
  }
}

/// One request as the imported graph sees it, and what the device made of it. The variables of a
/// model that has some come last in both lists.
struct Trial {
  std::vector<NamedTensor> request;
  std::shared_ptr<const Variant> variant;
  std::vector<Tensor> arguments;
  std::vector<Tensor> results;
};

Trial run_trial(EntryPoint& entry, std::span<const Tensor> inputs) {
  const std::vector<Tensor> variables = entry.variant_for(inputs)->variables();
  Trial trial;
  for (size_t i = 0; i < inputs.size(); ++i)
    trial.request.push_back({entry.inputs()[i].name, inputs[i]});
  trial.variant = entry.run(inputs, trial.results).variant;
  const Variant& variant = *trial.variant;
  for (const size_t i : variant.order())
    trial.arguments.push_back(convert_input(entry.inputs()[i].name, inputs[i], variant.dtype(i)));
  trial.arguments.insert(trial.arguments.end(), variables.begin(), variables.end());
  for (const Tensor& next : variant.variables()) trial.results.push_back(next);
  return trial;
}

Trial run_trial(Model& model, const std::vector<NamedTensor>& given, const VerifyOptions& options) {
  if (options.batch == 0 && (!given.empty() || model.summarize().inputs.empty())) {
    const std::shared_ptr<EntryPoint> entry = model.entry_point(names_in(given));
    return run_trial(*entry, in_order_of(*entry, given));
  }
  if (!options.expected.empty()) {
    throw UserError("there are expected outputs, but no inputs",
                    "give the inputs that they were computed from, with --inputs");
  }
  const BenchRequests requests(model, given);
  return run_trial(requests.entry(), requests.make(requests.batch_for(options.batch)));
}

/// The same request on the reference interpreter, with no custom operator, if the model allows.
std::optional<Trial> run_with_built_ins(const std::string& path, const ModelOptions& options,
                                        const Trial& trial) {
  try {
    Model model(path,
                {.device = "reference",
                 .outputs = options.outputs,
                 .signature = options.signature,
                 .shapes = options.shapes,
                 .seed = options.seed},
                full_toolchain());
    Trial plain = run_trial(model, trial.request, {});
    if (plain.results.size() == trial.results.size()) return plain;
  } catch (const UserError&) {
    // As when an operator is known only by its definition.
  }
  options.notice(
      "the model cannot run without its custom operators, so the reference interpreter "
      "follows their definitions too");
  return std::nullopt;
}

class Verifier {
 public:
  Verifier(const Trial& trial, const ModelOptions& model_options, const VerifyOptions& options)
      : trial_(trial),
        model_options_(model_options),
        options_(options),
        graph_(dead_code(trial.variant->graph())),
        reference_(graph_, trial.arguments) {}

  /// `built_in`, if given, is the trial whose results are the right ones.
  Verification verify(const std::optional<Trial>& built_in) {
    Verification all{.device = model_options_.device,
                     .against_expected = !options_.expected.empty()};
    if (all.against_expected) {
      for (const std::string& name : trial_.variant->output_names())
        all.outputs.push_back(check(all.outputs.size(), *find_expected(options_, name)));
    } else if (built_in) {
      for (const Tensor& result : built_in->results)
        all.outputs.push_back(check(all.outputs.size(), result));
    }
    const bool has_answers = all.against_expected || built_in.has_value();
    if (has_answers && all.ok() &&
        std::ranges::none_of(all.outputs, &Verification::Result::non_finite))
      return all;

    all.non_finite = run_reference();
    Verification own;
    for (const Output& output : graph_.outputs()) {
      own.outputs.push_back(
          check(own.outputs.size(), reference_.at(reference_.last_cut()).at(output.value)));
    }
    if (!has_answers) all.outputs = own.outputs;
    if (all.ok()) return all;
    if (!own.ok()) {
      all.divergence = locate();
    } else if (built_in) {
      const Graph plain_graph = dead_code(built_in->variant->graph());
      Reference plain(plain_graph, built_in->arguments);
      all.divergence =
          locate_replacement(reference_, plain, model_options_.operators, options_.tolerance);
      if (!all.divergence) all.divergence = earliest_wrong(all, Divergence::Stage::CustomOperator);
    } else {
      all.divergence = earliest_wrong(all, Divergence::Stage::Model);
    }
    return all;
  }

 private:
  [[nodiscard]] Verification::Result check(size_t output, const Tensor& expected) const {
    const Tensor& actual = trial_.results[output];
    return {graph_.outputs()[output].name, cat(actual.dtype(), actual.dims()),
            compare_tensors(actual, expected, options_.tolerance), count_non_finite(actual)};
  }

  std::vector<NonFinite> run_reference() {
    NonFiniteFinder finder(graph_);
    const auto observe = std::bind_front(&NonFiniteFinder::observe, &finder);
    const NodeObserver observer = observe;
    for (int step = 1; step <= kReferenceSteps; ++step) {
      options_.progress(step, kVerifySteps, "running the reference interpreter");
      reference_.at(reference_.last_cut() * step / kReferenceSteps, &observer);
    }
    return finder.found();
  }

  [[nodiscard]] Divergence earliest_wrong(const Verification& all, Divergence::Stage stage) const {
    std::optional<size_t> earliest;
    const std::vector<Output>& outputs = graph_.outputs();
    for (size_t i = 0; i < all.outputs.size(); ++i) {
      if (all.outputs[i].comparison.agrees()) continue;
      if (!earliest || outputs[i].value < outputs[*earliest].value) earliest = i;
    }
    Divergence divergence = divergence_at(graph_, outputs[earliest.value()].value);
    divergence.difference = all.outputs[*earliest].comparison.difference;
    divergence.stage = stage;
    return divergence;
  }

  std::optional<Divergence> locate() {
    // What is said of a part of the model would only confuse, and its IR would replace the whole's.
    ModelOptions for_parts = model_options_;
    for_parts.notice = [](const std::string&) {};
    for_parts.compile.dump_directory.clear();
    for_parts.no_cache = true;
    const Search search{
        [&](const Graph& part) { return full_toolchain().compile(part, for_parts); },
        for_parts.compile, options_.tolerance,
        [&](const std::string& step) { options_.progress(kVerifySteps - 1, kVerifySteps, step); },
        backend_for(for_parts).preferences(for_parts.compile)};
    std::string reason =
        "the answers are right when the model is compiled again; for a .twm file, give the options "
        "that it was compiled with";
    try {
      if (auto divergence = locate_divergence(reference_, search)) return divergence;
    } catch (const UserError& error) {
      reason = error.cause();
    }
    model_options_.notice("cannot find where the difference starts: " + reason);
    return std::nullopt;
  }

  const Trial& trial_;
  const ModelOptions& model_options_;
  const VerifyOptions& options_;
  Graph graph_;
  Reference reference_;
};

}  // namespace

bool Verification::ok() const {
  return std::ranges::all_of(outputs, &Comparison::agrees, &Result::comparison);
}

Verification verify_model(const std::string& path, ModelOptions model_options,
                          const VerifyOptions& options, RowsReader inputs_for) {
  check_verify_options(model_options, options);
  if (model_options.outputs.empty()) model_options.outputs = names_in(options.expected);
  if (options.batch > 0) open_batch_sizes(model_options);
  const TemporaryExprs exprs;
  const StringScope texts;
  Model model(path, std::move(model_options), full_toolchain());
  const std::vector<NamedTensor> given = inputs_for(model);
  options.progress(0, kVerifySteps, "compiling");
  const Trial trial = run_trial(model, given, options);
  std::optional<Trial> built_in;
  if (options.expected.empty() && !model.options().operators.canonical_text().empty()) {
    options.progress(1, kVerifySteps, "running the built-in operators");
    built_in = run_with_built_ins(path, model.options(), trial);
  }
  return Verifier(trial, model.options(), options).verify(built_in);
}

}  // namespace tw
