#pragma once

#include <memory>
#include <span>
#include <vector>

#include "model/model.h"
#include "quantize/output_error.h"
#include "tune/measure.h"

namespace tw::quantize {

using tune::Request;

/// Some of the samples, as arguments of the graph without its variables, and their float32 answers.
struct SampleSet {
  std::vector<Request> requests;
  Answers answers;    ///< Empty for calibration.
  int64_t count = 0;  ///< Of rows, or of requests that have none.
};

/// The user's samples, checked, and dealt into three sets of about equal size.
class Samples {
 public:
  /// `given` are requests. A few large ones are cut into their rows. Compiles the model and runs
  /// them. Throws UserError if they are too few, hold NaN or Inf, or do not suit the model.
  Samples(Model& model, std::span<const std::vector<NamedTensor>> given);

  SampleSet calibration;  ///< Decides how weights and activations are rounded.
  SampleSet choice;       ///< Decides the forms.
  SampleSet held_out;

  /// The one that serves all the samples.
  [[nodiscard]] const Variant& variant() const { return *variant_; }
  [[nodiscard]] const std::vector<Tensor>& variables() const { return variables_; }

  /// The rows of the first request, as the model takes it.
  [[nodiscard]] int64_t batch() const { return batch_; }
  /// That request, with its rows cut or repeated. Throws UserError if the model refuses it.
  [[nodiscard]] Request request_of(int64_t batch) const;

  /// Runs the requests in order on a graph with the inputs and outputs of the variant's, and
  /// perhaps `more` inputs and more outputs. Variables start from their first values, and are not
  /// returned.
  [[nodiscard]] Answers run(Executable& build, std::span<const Request> requests,
                            std::span<const Tensor> more = {}) const;

 private:
  void choose_variant(std::span<const std::vector<Tensor>> requests);
  [[nodiscard]] Request arguments_for(std::span<const Tensor> inputs) const;

  std::shared_ptr<EntryPoint> entry_;
  std::shared_ptr<const Variant> variant_;
  std::vector<Tensor> variables_;
  std::vector<Tensor> first_;  ///< In the order of the entry point.
  std::vector<bool> has_rows_;
  int64_t batch_ = 1;
};

}  // namespace tw::quantize
