#pragma once

#include <string>

#include "profile/profile.h"

namespace tw {

/// The timeline in the Trace Event Format, which Perfetto and chrome://tracing open: a thread for
/// each lane, and a counter for the arena.
[[nodiscard]] std::string profile_as_chrome_trace(const Profile& profile);

}  // namespace tw
