#pragma once

#include <map>
#include <string>

#include "config/options.h"

namespace tw::provider {

/// Reads provider options, which have a configuration's keys and are all texts. Throws UserError,
/// also for those that describe a whole model, since they are ONNX Runtime's to set.
[[nodiscard]] ModelOptions read_provider_options(const std::map<std::string, std::string>& given);

}  // namespace tw::provider
