#pragma once

#include "backends/source/project.h"

namespace tw {

// The part of a project that compares a device with the expected values. It is the same text for
// every vendor and model: names reach it only as data, in `check/steps.txt`.

/// `check.h`, which a host program includes after it has defined `fail`.
[[nodiscard]] ProjectFile check_header();

/// `check.sh`, which builds a project, runs `host --check` and writes `report.txt`.
[[nodiscard]] ProjectFile check_script();

}  // namespace tw
