#pragma once

#include "custom/catalog.h"
#include "io/setting.h"

namespace tw {

/// Reads the option `operators`: a list of files, or of tables with `file` or `source`, and
/// `nodes`. Throws UserError.
[[nodiscard]] custom::Catalog read_operators(const Setting& value);

}  // namespace tw
