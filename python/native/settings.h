#pragma once

#include <nanobind/nanobind.h>

#include "io/setting.h"

namespace tw::python {

/// A dict of keywords as a table. An entry that is None is left out. Needs the GIL.
[[nodiscard]] Setting to_settings(const nanobind::dict& keywords);

}  // namespace tw::python
