#pragma once

#include <nanobind/nanobind.h>

#include <memory>
#include <string>
#include <vector>

#include "model/stateful_entry.h"

namespace tw::python {

/// The class `_core.Model`. Its methods need the GIL.
class PythonModel {
 public:
  /// `origin` is whatever a Model is made from.
  template <typename Origin>
  PythonModel(const Origin& origin, ModelOptions options);
  ~PythonModel();

  [[nodiscard]] Model& model() { return model_; }

  /// Compiles for the usual request, and returns its inputs and outputs.
  nanobind::tuple prepare(const std::vector<std::string>& fed);
  /// Saves the program for requests like `typical`, or else the one that `prepare` made.
  void save(const nanobind::bytes& path, nanobind::handle typical);
  /// The content of the file that `save` would write without a typical request.
  nanobind::bytes saved_content();
  /// Whether it is proved that requests may be joined and split along the first axis.
  bool rows_stay_apart();
  nanobind::dict run(nanobind::handle mapping, const RunOptions& options = {});

 private:
  class Call;

  Model model_;
  std::shared_ptr<EntryPoint> usual_entry_;
  std::vector<std::unique_ptr<Call>> idle_;  ///< Latest last. Guarded by the GIL.
};

}  // namespace tw::python
