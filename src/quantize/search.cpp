#include "quantize/search.h"

#include <algorithm>
#include <limits>

#include "base/error.h"
#include "passes/patterns.h"

namespace tw::quantize {
namespace {

// Guesses. Time is counted by the cost model, so that the same samples give the same choices.
constexpr int64_t kMostSeenRows = 1024;
constexpr double kSecondsToCalibrate = 2;
constexpr double kSecondsForSensitivities = 6;
/// A form must be at least this much faster to be worth any error.
constexpr double kLeastSpeedup = 1.05;

void add_seen_rows(const Tensor& sampled, SeenRows& seen) {
  // A NaN that the model masks later would spoil every statistic.
  if (!all_finite(sampled)) return;
  const int64_t groups = sampled.dims()[0];
  seen.resize(groups);
  const int64_t count = sampled.size() / groups;
  for (int64_t group = 0; group < groups; ++group) {
    if (std::ssize(seen[group]) >= kMostSeenRows * sampled.dims()[2]) continue;
    const std::span<const float> rows = sampled.as<float>().subspan(group * count, count);
    seen[group].insert(seen[group].end(), rows.begin(), rows.end());
  }
}

/// An output of integers shows no error for most single forms, though their sum does. This much is
/// assumed, so that the coarsest forms are the first to go. Guesses.
double assumed_error(Form form) {
  return form == Form::Float16Weights ? 1e-7 : form == Form::Int8 ? 1e-5 : 5e-6;
}

}  // namespace

Search::Search(const Graph& graph, const Survey& survey, const Samples& samples,
               std::span<const Costs> costs, const Toolchain& toolchain, ModelOptions options,
               const ProgressSink& progress)
    : graph_(graph),
      survey_(survey),
      samples_(samples),
      costs_(costs),
      toolchain_(toolchain),
      options_(std::move(options)),
      progress_(progress),
      encodings_(survey.weights.size()),
      errors_(survey.weights.size()) {
  options_.no_cache = true;
  options_.compile.dump_directory.clear();
  options_.notice = [](const std::string&) {};
  if (survey.weights.empty()) return;
  encode_weights();
  measure_each_form();
}

double Search::gain_of(size_t weights, Form form) const {
  double gain = 0;
  for (const Costs& costs : costs_) {
    gain += (costs.seconds(weights, Form::Float32) - costs.seconds(weights, form)) /
            costs.total_seconds();
  }
  return gain;
}

/// The first requests that take about so long, and at least one.
std::span<const Request> Search::quick_part(const SampleSet& set, double seconds) const {
  size_t count = 0;
  do {
    seconds -= Costs(graph_, survey_, set.requests[count], {}).total_seconds();
  } while (++count < set.requests.size() && seconds > 0);
  return std::span(set.requests).first(count);
}

std::vector<SeenRows> Search::see_activations() const {
  const std::span<const Request> requests = quick_part(samples_.calibration, kSecondsToCalibrate);
  const int64_t rows = (kMostSeenRows + std::ssize(requests) - 1) / std::ssize(requests);
  const auto sampler = toolchain_.compile(sampling_graph(graph_, survey_.sites, rows), options_);
  std::vector<SeenRows> seen(survey_.weights.size());
  for (const std::vector<Tensor>& outputs : samples_.run(*sampler, requests)) {
    size_t next = samples_.variant().output_names().size();
    for (const Site& site : survey_.sites) {
      if (is_sampled(graph_, site)) add_seen_rows(outputs[next++], seen[site.weights]);
    }
  }
  return seen;
}

void Search::encode_weights() {
  progress_(0, 1, "sampling the activations");
  const std::vector<SeenRows> seen = see_activations();
  for (size_t i = 0; i < survey_.weights.size(); ++i) {
    progress_(std::ssize(seen) + i, 4 * std::ssize(seen), "rounding the weights");
    for (const Form form : kNarrowForms) {
      const auto is_faster = [&](const Costs& costs) {
        return costs.seconds(i, Form::Float32) >= kLeastSpeedup * costs.seconds(i, form);
      };
      if (!can_take(survey_.weights[i], form) || gain_of(i, form) <= 0 ||
          std::ranges::none_of(costs_, is_faster))
        continue;
      if (std::optional<Encoding> encoding = encode(survey_.weights[i], form, seen[i]))
        encodings_[i].push_back(*std::move(encoding));
    }
  }
}

void Search::measure_each_form() {
  int64_t total = 0;
  for (const std::vector<Encoding>& encodings : encodings_) total += std::ssize(encodings);
  if (total == 0) return;
  progress_(1, 2, "compiling a simulation of every form");
  simulator_ = toolchain_.compile(simulating_graph(graph_, survey_, encodings_), options_);
  const std::span<const Request> requests =
      quick_part(samples_.choice, kSecondsForSensitivities / static_cast<double>(total));
  int64_t done = 0;
  for (size_t i = 0; i < encodings_.size(); ++i) {
    for (const Encoding& encoding : encodings_[i]) {
      progress_(total + done, 2 * total, cat("measuring form ", done + 1, " of ", total));
      ++done;
      Selection alone(encodings_.size());
      alone[i] = &encoding;
      errors_[i].push_back(simulate(alone, requests).value);
    }
  }
}

OutputError Search::simulate(const Selection& selection, std::span<const Request> requests) const {
  std::vector<Tensor> inputs;
  for (size_t i = 0; i < selection.size(); ++i) {
    const Weights& weights = survey_.weights[i];
    const auto form =
        static_cast<int64_t>(selection[i] != nullptr ? selection[i]->form : Form::Float32);
    inputs.push_back(selection[i] != nullptr ? decode(*selection[i], weights) : weights.values);
    inputs.push_back(Tensor::of_ints(DType::I32, {}, {&form, 1}));
  }
  try {
    return worst_of(
        output_errors(samples_.run(*simulator_, requests, inputs), samples_.choice.answers));
  } catch (const UserError&) {
    // Float32 ran these requests, so it is rounding that has put an index or a size out of range.
    constexpr double kFailed = std::numeric_limits<double>::infinity();
    return {kFailed, kFailed};
  }
}

std::optional<double> Search::least_error() const {
  std::optional<double> least;
  for (const std::vector<double>& errors : errors_) {
    for (const double error : errors) least = std::min(error, least.value_or(error));
  }
  return least;
}

std::optional<double> Search::error_of(size_t weights, Form form) const {
  const auto found = std::ranges::find(encodings_[weights], form, &Encoding::form);
  if (found == encodings_[weights].end()) return {};
  return errors_[weights][found - encodings_[weights].begin()];
}

Selection Search::select(double bound, Gains wanted) const {
  std::vector<std::vector<Offer>> offers(encodings_.size());
  for (size_t i = 0; i < offers.size(); ++i) {
    for (size_t j = 0; j < encodings_[i].size(); ++j) {
      const Form form = encodings_[i][j].form;
      const auto loses = [&](const Costs& costs) {
        return costs.seconds(i, form) > costs.seconds(i, Form::Float32);
      };
      const bool barred = wanted == Gains::AtEveryBatch && std::ranges::any_of(costs_, loses);
      offers[i].push_back(
          {barred ? 0 : gain_of(i, form), std::max(errors_[i][j], assumed_error(form))});
    }
  }
  const auto selection_of = [&](const Taken& taken) {
    Selection selection;
    for (size_t i = 0; i < taken.size(); ++i)
      selection.push_back(taken[i] == kNoOffer ? nullptr : &encodings_[i][taken[i]]);
    return selection;
  };
  return selection_of(take_offers(offers, bound, [&](const Taken& taken) {
    progress_(1, 1, "choosing the forms");
    return simulate(selection_of(taken), samples_.choice.requests).cautious;
  }));
}

}  // namespace tw::quantize
