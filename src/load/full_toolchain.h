#pragma once

#include "model/model.h"

namespace tw {

/// Every importer and every back end.
[[nodiscard]] const Toolchain& full_toolchain();

}  // namespace tw
