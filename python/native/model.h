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
  /// `stream` is the caller's, or 0 if none is given.
  nanobind::dict run(nanobind::handle mapping, const RunOptions& options = {}, int64_t stream = 0);

 private:
  class Call;

  /// Null unless the model's device shares tensors by DLPack.
  [[nodiscard]] DeviceMemory* shared_memory();

  Model model_;
  std::shared_ptr<DeviceMemory> shared_memory_;
  std::shared_ptr<EntryPoint> usual_entry_;
  std::vector<std::unique_ptr<Call>> idle_;  ///< Latest last. Guarded by the GIL.
};

}  // namespace tw::python
