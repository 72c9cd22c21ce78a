#pragma once

#include <memory>
#include <mutex>
#include <string>

#include "expr/owner.h"
#include "io/file_lease.h"
#include "model/random_keys.h"
#include "model/state_store.h"
#include "model/toolchain.h"

namespace tw {

class TwmSource;

/// What all the compiled forms of one model share.
struct LoadedModel {
  /// Of the expressions in `source`. Each variant owns those that it makes.
  std::shared_ptr<ExprOwner> exprs = std::make_shared<ExprOwner>();
  /// Tells whether a file has changed under this model.
  LeaseCheck leases;
  const Toolchain* toolchain = nullptr;
  const Backend* backend = nullptr;
  ModelOptions options;
  std::shared_ptr<const void> texts;  ///< Of the strings in `source`.
  std::unique_ptr<ModelSource> source;
  const TwmSource* twm = nullptr;  ///< `source`, if that is a compiled file.

  /// Held while `source` is in use.
  std::mutex source_mutex;

  /// Held for a whole request that updates variables.
  std::mutex variables_mutex;
  StateStore store;  ///< Of the variables, for requests that bring no state.
  RandomKeys random_keys;
};

}  // namespace tw
