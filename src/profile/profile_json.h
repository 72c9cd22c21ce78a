#pragma once

#include <string>
#include <string_view>

#include "profile/profile.h"

namespace tw {

/// All of a profile but its timeline and its sweep. docs/profiling.md lists the keys.
[[nodiscard]] std::string profile_as_json(const Profile& profile);

/// Reads back what a comparison needs: the summary, and the kernels' nodes and times.
/// Throws UserError, which calls the text `source`.
[[nodiscard]] Profile read_baseline(std::string_view text, const std::string& source);

}  // namespace tw
