#pragma once

#include <memory>
#include <vector>

#include "benchmark/sweep.h"
#include "quantize/costs.h"
#include "quantize/knapsack.h"
#include "quantize/rewrite.h"
#include "quantize/samples.h"

namespace tw::quantize {

/// Chooses forms for a graph's weights, without looking at the held-out samples. It compiles twice,
/// however many weights there are: to see their activations, and to simulate their forms.
class Search {
 public:
  /// Encodes the weights in each form that gains, and measures the error of each alone. `costs` are
  /// of the batches that matter, which count equally. All the arguments must outlive the search.
  Search(const Graph& graph, const Survey& survey, const Samples& samples,
         std::span<const Costs> costs, const Toolchain& toolchain, ModelOptions options,
         const ProgressSink& progress);

  /// The least error of any one form that gains. Nothing if none does.
  [[nodiscard]] std::optional<double> least_error() const;
  /// The error of one of the weights in a form, with all others in float32, if that was measured.
  [[nodiscard]] std::optional<double> error_of(size_t weights, Form form) const;

  enum class Gains : uint8_t { OnAverage, AtEveryBatch };
  /// The fastest that it finds within the bound. Perhaps all are float32.
  [[nodiscard]] Selection select(double bound, Gains wanted) const;

 private:
  [[nodiscard]] double gain_of(size_t weights, Form form) const;
  [[nodiscard]] std::span<const Request> quick_part(const SampleSet& set, double seconds) const;
  [[nodiscard]] std::vector<SeenRows> see_activations() const;
  void encode_weights();
  void measure_each_form();
  [[nodiscard]] OutputError simulate(const Selection& selection,
                                     std::span<const Request> requests) const;

  const Graph& graph_;
  const Survey& survey_;
  const Samples& samples_;
  std::span<const Costs> costs_;
  const Toolchain& toolchain_;
  ModelOptions options_;
  const ProgressSink& progress_;

  // For each of the weights, the forms that gain.
  std::vector<std::vector<Encoding>> encodings_;
  std::vector<std::vector<double>> errors_;
  std::unique_ptr<Executable> simulator_;
};

}  // namespace tw::quantize
