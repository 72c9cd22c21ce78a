#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "api/options.h"
#include "import/request.h"

namespace tw {

class TwmSource;

/// What all the compiled forms of one model share.
struct LoadedModel {
  ModelOptions options;
  std::shared_ptr<const void> texts;  ///< Of the strings in `source`.
  std::unique_ptr<ModelSource> source;
  const TwmSource* twm = nullptr;  ///< `source`, if that is a compiled file.

  /// Held while `source` is in use.
  std::mutex source_mutex;

  /// Held for a whole request that updates variables.
  std::mutex variables_mutex;
  std::map<std::string, Tensor> variables;
};

}  // namespace tw
