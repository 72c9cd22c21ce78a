#pragma once

#include <string>
#include <string_view>

#include "profile/profile.h"

namespace tw {

/// One HTML page that needs no other file. The profile is in it as JSON, which the page's scripts
/// only ever show as text.
[[nodiscard]] std::string profile_as_report(const Profile& profile);

/// page/report.html with its style and scripts, as the build embeds it.
[[nodiscard]] std::string_view report_page();

}  // namespace tw
