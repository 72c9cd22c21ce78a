#pragma once

#include "model/variant_table.h"

namespace tw {

/// Runs a model on one set of fed tensors, given by position. Safe to call from many threads.
class EntryPoint : public VariantTable {
 public:
  using VariantTable::VariantTable;

  struct Result {
    RequestStats stats;
    std::shared_ptr<const Variant> variant;  ///< The one that ran; it names the outputs.
  };

  /// Checks, converts and runs one request. Tensors in `outputs` are reused, so a repeated request
  /// of the model's own types allocates nothing. A UserError leaves the model usable.
  /// `state` and `last` are for StatefulEntry.
  Result run(std::span<const Tensor> inputs, std::vector<Tensor>& outputs,
             StateStore* state = nullptr, int64_t last = 0);

 private:
  [[nodiscard]] std::vector<Tensor> converted(std::span<const Tensor> inputs,
                                              const Variant& variant);

  std::atomic<bool> told_of_conversion_ = false;
};

}  // namespace tw
