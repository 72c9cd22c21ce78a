#pragma once

#include <span>

#include "profile/profile.h"
#include "profile/recording.h"

namespace tw {

/// The recording's typical request. `positions` gives each group's place among a profile's kernels.
[[nodiscard]] Timeline make_timeline(const Recording& recording, std::span<const int> positions);

}  // namespace tw
