#pragma once

#include <string>

#include "base/target.h"

namespace tw {

/// The CPU target called `name`, or this machine's if the name is empty or `cpu`.
/// Throws UserError if the name is unknown.
[[nodiscard]] Target cpu_target(const std::string& name);

/// The design of this machine's processor, as in `znver3`.
[[nodiscard]] std::string host_processor();

/// Names a CPU target on this model of processor, as in `cpu:x86-64-v3 znver3 524288`.
[[nodiscard]] std::string machine_key(const Target& target);

}  // namespace tw
