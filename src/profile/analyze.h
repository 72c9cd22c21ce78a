#pragma once

#include <string>
#include <string_view>

#include "profile/profile.h"
#include "profile/recording.h"

namespace tw {

/// Fills in the kernels, the timeline, and what the summary says of time and workers.
[[nodiscard]] Profile analyze_recording(const Recording& recording, const Roofline& roofline);

/// The recording's typical request. `positions` gives each group's place among a profile's kernels.
[[nodiscard]] Timeline make_timeline(const Recording& recording, std::span<const int> positions);

/// The text itself if it is UTF-8. Otherwise its bytes above ASCII are written as in `\xff`.
[[nodiscard]] std::string as_valid_text(std::string_view text);

}  // namespace tw
