#include "quantize/quantize_model.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdio>

#include "backends/registry.h"
#include "base/error.h"
#include "base/strings.h"
#include "base/trace.h"
#include "io/write_file.h"
#include "load/full_toolchain.h"
#include "quantize/prepare.h"
#include "quantize/save.h"
#include "quantize/search.h"

namespace tw::quantize {
namespace {

/// Of 100 steps of progress, where the search starts and ends.
constexpr int64_t kSearchStart = 10;
constexpr int64_t kSearchEnd = 75;

std::string with_two_digits(double number) {
  std::array<char, 32> digits{};
  std::snprintf(digits.data(), digits.size(), "%.2g", number);
  return digits.data();
}

void check_request(const ModelOptions& options, const Options& quantizing) {
  // Two orders of one float32 sum already differ by about this much.
  constexpr double kRoundingOfFloat32 = 1e-6;
  const double bound = quantizing.max_error;
  if (!std::isfinite(bound) || bound <= 0) {
    throw UserError(cat("the bound on the error cannot be ", bound),
                    "give a positive number, such as 0.01");
  }
  if (bound < kRoundingOfFloat32) {
    throw UserError(cat("the bound ", bound, " cannot be met: float32 itself rounds by more"),
                    "allow an error such as 0.01, or compile the model without quantising it");
  }
  if (const Abilities abilities = backend_for(options).abilities();
      !abilities.saves_code || abilities.has_own_memory) {
    throw UserError("forms are chosen for the CPU only",
                    "leave out --device and --target; the file then loads on any device");
  }
  if (options.compile.precision != ProductPrecision::F32) {
    throw UserError("the error is measured against float32, and so the precision must be f32",
                    "leave out --precision");
  }
  check_writable(quantizing.file);
}

bool is_all_float32(const Selection& selection) {
  return std::ranges::count(selection, nullptr) == std::ssize(selection);
}

/// One run of the command, from checked samples on.
class Quantizer {
 public:
  Quantizer(const Model& model, const Samples& samples, const Options& quantizing)
      : options_(model.options()),
        quantizing_(quantizing),
        samples_(samples),
        graph_(prepared_graphs(samples.variant().graph(), options_.compile).front()),
        survey_(survey_graph(graph_)) {
    for (const int64_t batch : quantizing.batches) add_batch(batch);
    if (quantizing.batches.empty()) add_default_batches();
  }

  Report run() {
    const ProgressSink progress = [&](int64_t done, int64_t total, const std::string& status) {
      show(kSearchStart + (kSearchEnd - kSearchStart) * done / total, status);
    };
    const Search search(graph_, survey_, samples_, costs_, full_toolchain(), options_, progress);
    const std::optional<Build> build = fastest_build(search);
    const Selection selection = build ? build->selection : Selection(survey_.weights.size());

    show(90, "writing the file");
    const Variant& variant = samples_.variant();
    const std::vector<Blob> parts =
        build ? quantized_parts(variant, {&build->graph, build->code->program()}, survey_.weights,
                                selection, full_toolchain(), options_)
              : variant.saved_parts();
    const std::string content = blob_file_content(parts);
    write_file(quantizing_.file, content);

    report_.max_error = quantizing_.max_error;
    report_.fitted_samples = samples_.calibration.count + samples_.choice.count;
    report_.held_out_samples = samples_.held_out.count;
    for (size_t i = 0; i < variant.output_names().size(); ++i)
      report_.output_errors.emplace_back(variant.output_names()[i],
                                         build ? build->errors[i].value : 0);
    for (size_t i = 0; i < selection.size(); ++i)
      report_.choices.push_back(describe_choice(search, i, selection[i]));
    report_.file_bytes = std::ssize(content);
    return report_;
  }

 private:
  /// A selection, compiled, with its errors on the held-out samples.
  struct Build {
    Selection selection;
    Graph graph;
    std::unique_ptr<Executable> code;
    std::vector<OutputError> errors;
  };

  void show(int64_t percent, const std::string& status) const {
    quantizing_.progress(percent, 100, status);
  }

  void add_batch(int64_t batch) {
    if (std::ranges::count(report_.batches, batch) > 0) return;
    Request request = samples_.request_of(batch);
    static_cast<void>(samples_.run(samples_.variant().executable(), {&request, 1}));
    report_.batches.push_back(batch);
    costs_.emplace_back(graph_, survey_, request,
                        backend_for(options_).preferences(options_.compile).dots);
    request.insert(request.end(), samples_.variables().begin(), samples_.variables().end());
    requests_.push_back(std::move(request));
  }

  void add_default_batches() {
    // Guesses. Larger batches gain no differently, and only take longer to time.
    constexpr int64_t kLargestDefaultBatch = 256;
    constexpr double kLongestRequest = 0.25;
    const int64_t rows = samples_.batch();
    const double seconds = Costs(graph_, survey_, samples_.request_of(rows), {}).total_seconds();
    const double quick_rows = static_cast<double>(rows) * kLongestRequest / std::max(seconds, 1e-9);
    const auto largest = static_cast<int64_t>(std::clamp<double>(
        quick_rows, 1, static_cast<double>(std::min(rows, kLargestDefaultBatch))));
    try {
      add_batch(1);
      add_batch(largest);
    } catch (const UserError&) {
      // The batch is fixed, or the rows belong together.
      add_batch(rows);
    }
  }

  /// Nothing if no selection keeps the bound.
  [[nodiscard]] std::optional<Build> confirmed_build(const Search& search,
                                                     Search::Gains wanted) const {
    // Guesses. Each attempt costs a compilation, and lets the held-out samples steer a little.
    constexpr int kMostAttempts = 5;
    constexpr double kMargin = 0.95;
    constexpr double kLargestCut = 8;
    double aim = quantizing_.max_error;
    Selection failed;
    double cut = 1;
    for (int attempt = 0; attempt < kMostAttempts; aim *= cut) {
      Build build{search.select(aim, wanted)};
      if (is_all_float32(build.selection)) break;
      if (build.selection == failed) continue;
      ++attempt;
      show(kSearchEnd, "confirming on the held-out samples");
      build.graph = narrowed_graph(graph_, survey_.sites, build.selection);
      build.code = full_toolchain().compile(build.graph, options_);
      const SampleSet& held_out = samples_.held_out;
      cut = 1 / kLargestCut;
      try {
        build.errors =
            output_errors(samples_.run(*build.code, held_out.requests), held_out.answers);
        const OutputError worst = worst_of(build.errors);
        if (worst.value <= quantizing_.max_error) return build;
        cut = std::max(cut, kMargin * quantizing_.max_error / worst.cautious);
      } catch (const UserError& error) {
        options_.notice("trying finer forms, since a held-out sample failed: " + error.cause());
      }
      failed = build.selection;
    }
    return {};
  }

  /// Times it against float32. If it is not the faster, says why.
  [[nodiscard]] std::string objection_to_speed(const Build& build) {
    constexpr tune::Stopwatch::Effort kEffort{.seconds = 1.5, .pairs = 7};  // A guess.
    show(85, "timing it against float32");
    const std::vector<tune::Contrast> contrasts =
        tune::Stopwatch(requests_, quantizing_.clock)
            .requests(samples_.variant().executable(), *build.code, kEffort);
    std::vector<Timing> timings;
    std::string speeds;
    bool is_slower = false;
    double total = 0;
    for (const auto& [seconds, log_ratio, error] : contrasts) {
      speeds += cat(speeds.empty() ? "" : ", ", with_two_digits(std::exp(-log_ratio)),
                    " times at batch ", report_.batches[timings.size()]);
      timings.push_back({seconds, std::exp(-log_ratio)});
      is_slower |= log_ratio > error;
      total += log_ratio + error;
    }
    if (is_slower || total >= 0)
      return "the forms that keep the bound are not faster: their speed over float32 is " + speeds;
    report_.timings = std::move(timings);
    return "";
  }

  /// Nothing if float32 is the fastest, and then the report says why.
  [[nodiscard]] std::optional<Build> fastest_build(const Search& search) {
    const std::optional<double> least_error = search.least_error();
    if (!least_error) {
      report_.why_float32 =
          "the model has no float32 product or table that is large enough to gain";
      return {};
    }
    std::optional<Build> build = confirmed_build(search, Search::Gains::OnAverage);
    if (!build) {
      throw UserError(
          cat("the bound ", quantizing_.max_error, " cannot be met: ",
              *least_error > quantizing_.max_error
                  ? "the least error of any narrow form is " + with_two_digits(*least_error)
                  : "every choice of narrow forms broke it on some of the samples"),
          "allow a larger error, give more samples, or compile the model without quantising it");
    }
    if (!quantizing_.timed) return build;
    report_.why_float32 = objection_to_speed(*build);
    if (report_.why_float32.empty()) return build;

    // What the small batches gain may have cost the large ones too much.
    std::optional<Build> other = confirmed_build(search, Search::Gains::AtEveryBatch);
    if (!other || other->selection == build->selection || !objection_to_speed(*other).empty())
      return {};
    report_.why_float32.clear();
    return other;
  }

  [[nodiscard]] Choice describe_choice(const Search& search, size_t position,
                                       const Encoding* encoding) const {
    const Weights& weights = survey_.weights[position];
    Choice choice{.is_table = weights.is_table, .elements = weights.values.size()};
    for (const auto& origin : weights.origins) choice.nodes.push_back(origin->name);
    if (encoding != nullptr) {
      choice.form = encoding->form;
      choice.rescales_outliers = encoding->rows.multipliers.size() > 0;
      choice.error = search.error_of(position, choice.form).value();
    }
    for (const Form form : kNarrowForms) {
      if (const std::optional<double> error = search.error_of(position, form))
        choice.fastest_error = error;
    }
    for (const Costs& costs : costs_) {
      choice.speedups.push_back(costs.seconds(position, Form::Float32) /
                                costs.seconds(position, choice.form));
    }
    return choice;
  }

  const ModelOptions& options_;
  const Options& quantizing_;
  const Samples& samples_;
  const Graph graph_;
  const Survey survey_;
  // For each of the report's batches.
  std::vector<Costs> costs_;
  std::vector<Request> requests_;
  Report report_;
};

}  // namespace

double steady_seconds() { return 1e-9 * static_cast<double>(Trace::now_ns()); }

Report quantize_model(const std::string& path, ModelOptions options, const Options& quantizing,
                      SamplesReader samples_for) {
  const double start = steady_seconds();
  check_request(options, quantizing);
  if (std::exchange(options.memory_budget, 0) > 0)
    options.notice("a memory budget is not stored; give it when the model is loaded");
  quantizing.progress(0, 100, "running the samples in float32");
  const TemporaryExprs exprs;
  const StringScope texts;
  Model model(path, std::move(options), full_toolchain());
  const std::vector<std::vector<NamedTensor>> given = samples_for(model);
  const Samples samples(model, given);
  Report report = Quantizer(model, samples, quantizing).run();
  report.seconds = steady_seconds() - start;
  return report;
}

}  // namespace tw::quantize
