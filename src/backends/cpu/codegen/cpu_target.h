#pragma once

#include <string>
#include <vector>

#include "base/target.h"

namespace tw {

[[nodiscard]] inline bool is_host(const std::string& name) { return name.empty() || name == "cpu"; }

/// The CPU target called `name`, as in `cpu:x86-64-v4+avx512vnni`, or this machine's with all its
/// extensions. With `+emulated`, any base takes any extension. Throws UserError if it is unknown.
[[nodiscard]] Target cpu_target(const std::string& name);

/// What a machine must have, beyond the base, to run the target's dot instructions.
[[nodiscard]] std::vector<std::string> needed_extensions(const Target& target);

/// The design of this machine's processor, as in `znver3`.
[[nodiscard]] std::string host_processor();

/// Names a CPU target on this model of processor, as in `cpu:x86-64-v3 znver3 524288`.
[[nodiscard]] std::string machine_key(const Target& target);

}  // namespace tw
