#pragma once

#include <nanobind/nanobind.h>

#include <string>
#include <string_view>

#include "config/options.h"

namespace tw::python {

/// From the dict that `_options.checked` returns. Notices become warnings.
[[nodiscard]] ModelOptions to_options(const nanobind::dict& checked);

/// From what `_options.checked_path` returns.
[[nodiscard]] std::string to_path(nanobind::handle bytes);

/// Names come from model files, which need not hold UTF-8.
[[nodiscard]] nanobind::str to_text(std::string_view text);

}  // namespace tw::python
