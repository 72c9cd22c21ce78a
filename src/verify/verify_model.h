#pragma once

#include <optional>
#include <string>
#include <vector>

#include "benchmark/sweep.h"
#include "verify/locate.h"
#include "verify/non_finite.h"

namespace tw {

struct VerifyOptions {
  /// Empty: the reference interpreter's, from built-in operators if the model can do with those.
  /// Unless the model's options name outputs, these are the outputs, so they may be any tensors of
  /// the model.
  std::vector<NamedTensor> expected;
  /// The given rows are repeated to this size. 0: as they are, or else 1.
  int64_t batch = 0;
  Tolerance tolerance;
  ProgressSink progress = [](int64_t, int64_t, const std::string&) {};
};

struct Verification {
  struct Result {
    std::string name;
    std::string type;
    Comparison comparison;
    int64_t non_finite = 0;  ///< Among the program's elements.
  };

  std::string device;
  bool against_expected = false;
  std::vector<Result> outputs;
  /// Set if an output is wrong, unless the search fails, which a notice then explains.
  std::optional<Divergence> divergence;
  /// In the reference interpreter. Not looked for if the outputs are finite, and agree with
  /// expected ones or with those of the built-in operators.
  std::vector<NonFinite> non_finite;

  [[nodiscard]] bool ok() const;
};

/// Reads and compiles a model, runs one request on its device, and checks the answers.
/// Throws UserError.
[[nodiscard]] Verification verify_model(const std::string& path, ModelOptions model_options,
                                        const VerifyOptions& options, RowsReader inputs_for);

/// docs/verifying.md lists the keys.
[[nodiscard]] std::string verification_as_json(const Verification& verification);

}  // namespace tw
