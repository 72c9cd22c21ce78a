#pragma once

#include <array>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "model/model.h"
#include "model/state.h"

namespace tw {

/// What a request may ask for besides its inputs.
struct RunOptions {
  State* state = nullptr;
  /// Of the outputs that run along the new tokens, only so many last positions. 0: all.
  int64_t last = 0;

  [[nodiscard]] bool is_plain() const { return state == nullptr && last == 0; }
};

/// Runs requests with RunOptions that feed the same tensors. It adds the state's tensors to them,
/// and a merged decoder's flag unless that is fed. One thread may use it at a time, with any
/// states.
class StatefulEntry {
 public:
  /// `model` must outlive it. Inputs come in the order of `names`.
  StatefulEntry(Model& model, std::vector<std::string> names)
      : model_(model), names_(std::move(names)) {}

  /// As `EntryPoint::run`. A failure leaves the state as it was.
  EntryPoint::Result run(std::span<const Tensor> inputs, std::vector<Tensor>& outputs,
                         const RunOptions& options);

  /// The time spent importing and compiling for the latest layout.
  [[nodiscard]] double compile_seconds() const;

 private:
  struct Route {
    std::shared_ptr<EntryPoint> entry;
    /// Among its inputs: of the fed tensors, then of the pairs, then of a flag that is not fed.
    std::vector<size_t> positions;
  };

  void adopt(const State* state);
  [[nodiscard]] bool has_past(std::span<const Tensor> inputs, const State* state) const;
  [[nodiscard]] const Route& route(bool has_past, bool slices);

  Model& model_;
  std::vector<std::string> names_;
  std::shared_ptr<const StateLayout> layout_;
  int fed_flag_ = -1;                           ///< Its position among `names_`.
  std::array<std::array<Route, 2>, 2> routes_;  ///< By the arguments of `route`.
  std::vector<Tensor> all_inputs_;
};

}  // namespace tw
