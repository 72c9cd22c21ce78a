#pragma once

#include <memory>
#include <mutex>
#include <shared_mutex>
#include <span>
#include <vector>

#include "io/named_tensor.h"
#include "model/state_store.h"

namespace tw {

/// What one conversation or stream carries from request to request. `Model::new_state` makes one,
/// and `StatefulEntry` runs it. It may outlive its model.
///
/// Threads may read or copy it at once. A request or a rewind needs it alone, and whichever call
/// comes second throws UserError instead of waiting.
class State {
 public:
  /// `initial` are values for some of the pairs' inputs, which are copied. Throws UserError.
  State(std::shared_ptr<const StateLayout> layout, std::span<const NamedTensor> initial,
        std::map<std::string, Tensor> variables);

  [[nodiscard]] const std::shared_ptr<const StateLayout>& layout() const { return layout_; }

  [[nodiscard]] std::unique_ptr<State> copy() const;
  /// Drops the last `count` positions. Throws UserError if there are fewer, or if some tensor
  /// changes otherwise than by growing.
  void rewind(int64_t count);
  /// The positions held, or 0 if nothing grows.
  [[nodiscard]] int64_t length() const;
  /// Copies, by the names of the pairs' inputs and of the variables. A size that awaits the first
  /// request is 0.
  [[nodiscard]] std::vector<NamedTensor> tensors() const;

 private:
  friend class StatefulEntry;

  explicit State(std::shared_ptr<const StateLayout> layout) : layout_(std::move(layout)) {}

  [[nodiscard]] std::unique_lock<std::shared_mutex> lock_to_change();
  [[nodiscard]] std::shared_lock<std::shared_mutex> lock_to_read() const;
  [[nodiscard]] int64_t positions() const;
  /// Gives the tensors without an initial value zeros, in the sizes that a request implies.
  void start(std::span<const std::string> names, std::span<const Tensor> inputs);

  std::shared_ptr<const StateLayout> layout_;
  mutable std::shared_mutex mutex_;
  StateStore store_;
  std::vector<bool> given_;  ///< For each pair, whether it has an initial value.
  bool started_ = false;     ///< Whether a request has succeeded.
};

}  // namespace tw
