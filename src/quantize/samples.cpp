#include "quantize/samples.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/interrupt.h"
#include "base/strings.h"
#include "benchmark/sample_inputs.h"
#include "model/chunks.h"
#include "model/feeds.h"

namespace tw::quantize {
namespace {

// Guesses. With fewer samples, a set would hold one.
constexpr int64_t kFewestSamples = 8;
/// Rows are dealt in runs, short enough that sorted samples reach all the sets.
constexpr int64_t kRunsOfRows = 12;
constexpr int64_t kLongestRunOfRows = 256;
constexpr size_t kSampleSets = 3;

/// Which inputs of a request have a row for each sample.
struct RowLayout {
  std::vector<bool> has_rows;
  int64_t rows = 1;
  int64_t fixed_batch = 0;  ///< If the model has one, and the request holds several such batches.
  bool can_be_cut = false;
};

RowLayout layout_of(std::span<const DeclaredTensor> inputs, std::span<const Tensor> tensors) {
  RowLayout layout{std::vector<bool>(inputs.size())};
  std::vector<int64_t> lengths(inputs.size(), 1);
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (tensors[i].rank() == 0) continue;
    const int64_t length = tensors[i].dims()[0];
    const int64_t declared =
        inputs[i].dims && !inputs[i].dims->empty() ? inputs[i].dims->front() : -1;
    const bool is_stacked = declared > 0 && length > declared && length % declared == 0;
    if (is_stacked) layout.fixed_batch = declared;
    if (is_stacked || declared < 0) lengths[i] = length;
  }
  if (!lengths.empty()) layout.rows = std::ranges::max(lengths);
  layout.can_be_cut = layout.rows > 1;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const bool is_fixed =
        inputs[i].dims && !inputs[i].dims->empty() && inputs[i].dims->front() >= 0;
    layout.has_rows[i] =
        tensors[i].rank() > 0 && lengths[i] == layout.rows && (layout.rows > 1 || !is_fixed);
    // An input of one row is shared by all. Any other length is that of ragged data.
    layout.can_be_cut &= layout.has_rows[i] || lengths[i] == 1;
  }
  return layout;
}

/// The lengths of the runs that a request's rows are cut into. The first few are short, so that a
/// slow model can be tried on little. None is 1 if that can be helped, since `Squeeze` then gives a
/// model another graph.
std::vector<int64_t> run_lengths(const RowLayout& layout, bool cuts_rows) {
  if (layout.rows == 0) return {};
  if (layout.fixed_batch > 0)
    return std::vector(layout.rows / layout.fixed_batch, layout.fixed_batch);
  if (!cuts_rows || !layout.can_be_cut) return {layout.rows};
  if (layout.rows < 2 * kFewestSamples) return std::vector<int64_t>(layout.rows, 1);
  const int64_t longest = std::clamp<int64_t>(layout.rows / kRunsOfRows, 2, kLongestRunOfRows);
  std::vector<int64_t> lengths;
  for (int64_t left = layout.rows, length = 2; left > 0; left -= lengths.back()) {
    lengths.push_back(left < length + 2 ? left : length);
    if (lengths.size() % kSampleSets == 0) length = std::min(2 * length, longest);
  }
  return lengths;
}

std::vector<Tensor> some_rows(std::span<const Tensor> tensors, const RowLayout& layout,
                              int64_t first, int64_t count) {
  std::vector<Tensor> part(tensors.begin(), tensors.end());
  for (size_t i = 0; i < part.size(); ++i) {
    if (layout.has_rows[i]) part[i] = borrow_rows(tensors[i], first, count);
  }
  return part;
}

void require_finite(const NamedTensor& input, const std::string& where) {
  const Tensor& tensor = input.tensor;
  for (int64_t i = 0; is_float(tensor.dtype()) && i < tensor.size(); ++i) {
    if (std::isfinite(tensor.float_at(i))) continue;
    const int64_t row = tensor.rank() > 0 ? i / (tensor.size() / tensor.dims()[0]) : 0;
    throw UserError(cat("input ", quote(input.name), " holds ",
                        std::isnan(tensor.float_at(i)) ? "NaN" : "Inf", " in row ", row, where),
                    "leave out the samples with NaN or Inf: no error can be measured on them");
  }
}

void check_samples(std::span<const std::vector<NamedTensor>> given) {
  if (given.empty() || given[0].empty()) {
    throw UserError("no samples are given",
                    cat("give at least ", kFewestSamples, " real requests or rows as the inputs"));
  }
  const auto sorted_names = [](std::span<const NamedTensor> request) {
    std::vector<std::string> names = names_in(request);
    std::ranges::sort(names);
    return names;
  };
  for (size_t i = 0; i < given.size(); ++i) {
    if (sorted_names(given[i]) != sorted_names(given[0])) {
      throw UserError(cat("request ", i + 1, " of the samples names other inputs than the first"),
                      "give the same inputs in each");
    }
    for (const NamedTensor& input : given[i])
      require_finite(input, given.size() > 1 ? cat(" of request ", i + 1) : "");
  }
}

}  // namespace

Samples::Samples(Model& model, std::span<const std::vector<NamedTensor>> given) {
  check_samples(given);
  entry_ = model.entry_point(names_in(given[0]));
  std::vector<std::vector<Tensor>> pieces;
  std::vector<int64_t> counts;
  for (const std::vector<NamedTensor>& named : given) {
    const std::vector<Tensor> whole = in_order_of(*entry_, named);
    const RowLayout layout = layout_of(entry_->inputs(), whole);
    const bool is_first = pieces.empty();
    int64_t first = 0;
    for (const int64_t length : run_lengths(layout, std::ssize(given) < kFewestSamples)) {
      pieces.push_back(some_rows(whole, layout, first, length));
      counts.push_back(length);
      first += length;
    }
    if (!is_first || pieces.empty()) continue;
    batch_ = layout.fixed_batch > 0 ? layout.fixed_batch : layout.rows;
    first_ = layout.fixed_batch > 0 ? pieces[0] : whole;
    has_rows_ = layout.has_rows;
  }
  if (std::ssize(pieces) < kFewestSamples) {
    throw UserError(
        cat("too few samples: there ", pieces.size() == 1 ? "is " : "are ", pieces.size(),
            ", and the search needs ", kFewestSamples, " to hold some out"),
        "give more rows, or more requests if their rows cannot be taken apart; a few hundred are "
        "best");
  }

  choose_variant(pieces);
  const std::array<SampleSet*, kSampleSets> sets = {&choice, &held_out, &calibration};
  for (size_t i = 0; i < pieces.size(); ++i) {
    SampleSet& set = *sets[i % sets.size()];
    set.requests.push_back(arguments_for(pieces[i]));
    set.count += counts[i];
  }
  for (SampleSet* set : {&choice, &held_out})
    set->answers = run(variant_->executable(), set->requests);
}

void Samples::choose_variant(std::span<const std::vector<Tensor>> requests) {
  std::vector<std::shared_ptr<const Variant>> met = {entry_->variant_for(first_)};
  variables_ = met[0]->variables();
  const auto fits = [](const Variant& variant, std::span<const Tensor> inputs) {
    return variant.fit(inputs) != Variant::Fit::None;
  };
  const auto serves_all = [&](const std::shared_ptr<const Variant>& variant) {
    return fits(*variant, first_) && std::ranges::all_of(requests, [&](const auto& inputs) {
             return fits(*variant, inputs);
           });
  };
  // Only running shows whether sizes that come from data break what a variant assumes.
  std::vector<Tensor> outputs;
  for (const std::vector<Tensor>& inputs : requests) {
    check_interrupt();
    const auto variant =
        variables_.empty() ? entry_->run(inputs, outputs).variant : entry_->variant_for(inputs);
    if (std::ranges::count(met, variant) == 0) met.push_back(variant);
    // A guess. A model that is compiled for each shape has no variant that serves all.
    if (constexpr size_t kMostVariantsMet = 4; met.size() > kMostVariantsMet) break;
  }
  // Those that assume least come first.
  std::ranges::stable_partition(met, [](const auto& one) { return !one->assumes_equal_sizes(); });
  const auto found = std::ranges::find_if(met, serves_all);
  if (found == met.end()) {
    throw UserError("the model needs different graphs for the shapes of these samples",
                    cat("give at least ", kFewestSamples,
                        " separate requests of one shape, or fix the shapes with --shape"));
  }
  variant_ = *found;
}

Request Samples::arguments_for(std::span<const Tensor> inputs) const {
  Request arguments;
  for (const size_t i : variant_->order())
    arguments.push_back(convert_input(entry_->inputs()[i].name, inputs[i], variant_->dtype(i)));
  return arguments;
}

Request Samples::request_of(int64_t batch) const {
  std::vector<Tensor> inputs = first_;
  for (size_t i = 0; i < inputs.size() && batch != batch_; ++i) {
    if (has_rows_[i]) inputs[i] = repeat_rows(first_[i], batch);
  }
  if (batch != batch_ &&
      (std::ranges::count(has_rows_, true) == 0 || variant_->fit(inputs) == Variant::Fit::None)) {
    throw UserError(
        cat("the model's batch is fixed, or it needs another graph for a batch of ", batch),
        "leave out --batch, or give samples of that size");
  }
  return arguments_for(inputs);
}

Answers Samples::run(Executable& build, std::span<const Request> requests,
                     std::span<const Tensor> more) const {
  Answers answers;
  std::vector<Tensor> state = variables_;
  const StringScope scope;
  for (Request arguments : requests) {
    check_interrupt();
    arguments.insert(arguments.end(), state.begin(), state.end());
    arguments.insert(arguments.end(), more.begin(), more.end());
    std::vector<Tensor>& outputs = answers.emplace_back();
    build.run(arguments, outputs);
    for (Tensor& output : outputs) {
      if (output.dtype() == DType::String) output = own_strings(output);
    }
    const auto next_state = outputs.begin() + std::ssize(variant_->output_names());
    std::copy_n(next_state, state.size(), state.begin());
    outputs.erase(next_state, next_state + std::ssize(state));
  }
  return answers;
}

}  // namespace tw::quantize
