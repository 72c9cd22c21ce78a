#pragma once

#include <cstdint>
#include <map>
#include <string>

namespace tw {

/// Values for some of one kernel's choices, by name. The other choices follow the back end's rules.
using Picks = std::map<std::string, int64_t>;

/// The picks for one target, by `kernel_key`.
using PicksByKernel = std::map<std::string, Picks>;

/// What tuning has found, by the name of the machine that it ran on.
using TunedPicks = std::map<std::string, PicksByKernel>;

}  // namespace tw
