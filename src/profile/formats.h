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

/// The timeline in the Trace Event Format, which Perfetto and chrome://tracing open: a thread for
/// each track, and a counter for the arena.
[[nodiscard]] std::string profile_as_chrome_trace(const Profile& profile);

/// One HTML page that needs no other file. The profile is in it as JSON, which the page's scripts
/// only ever show as text.
[[nodiscard]] std::string profile_as_report(const Profile& profile);

/// page/report.html with its style and scripts, as the build embeds it.
[[nodiscard]] std::string_view report_page();

}  // namespace tw
