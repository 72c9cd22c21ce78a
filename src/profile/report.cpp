
#include "base/error.h"
#include "io/json.h"
#include "profile/formats.h"
#include "profile/totals.h"

namespace tw {
namespace {

/// Keeps a page with a long loop to a few megabytes.
constexpr size_t kMostDrawnCalls = 100'000;

/// A JSON list of what `format` gives for each item, leaving out empty texts.
template <typename Items, typename Format>
std::string json_list(const Items& items, const Format& format) {
  std::string list = "[";
  for (const auto& item : items) {
    const std::string text = format(item);
    if (!text.empty()) list += cat(list.size() > 1 ? "," : "", text);
  }
  return list + ']';
}

std::string timeline_json(const Timeline& timeline) {
  const int64_t end_ns = timeline.calls.size() > kMostDrawnCalls
                             ? timeline.calls[kMostDrawnCalls].start_ns
                             : timeline.length_ns;
  const auto row = [&](int64_t start_ns, const std::vector<int64_t>& numbers) {
    return start_ns <= end_ns ? cat(numbers) : "";
  };
  const auto track = [](const Trace::Track& track) { return json_string(track.name); };
  const auto call = [&](const Timeline::Call& call) {
    return row(call.start_ns, {call.kernel, call.start_ns, call.end_ns, call.track});
  };
  const auto block = [&](const Timeline::Block& block) {
    return row(block.start_ns,
               {block.kernel, block.start_ns, block.end_ns, block.offset, block.bytes});
  };
  const auto level = [&](const Timeline::Level& level) {
    return row(level.ns, {level.ns, level.bytes});
  };
  return cat(R"({"length":)", timeline.length_ns, R"(,"end":)", end_ns, R"(,"tracks":)",
             json_list(timeline.tracks, track), R"(,"calls":)", json_list(timeline.calls, call),
             R"(,"blocks":)", json_list(timeline.blocks, block), R"(,"levels":)",
             json_list(timeline.levels, level), '}');
}

std::string page_data(const Profile& profile) {
  const auto batch = [](const BatchTiming& timing) {
    return cat(R"({"batch":)", timing.batch, R"(,"p50_ms":)", timing.p50_ms,
               R"(,"samples_per_second":)", timing.samples_per_second(), '}');
  };
  const auto name = [](const ProfileTotal& scope) { return json_string(scope.name); };
  return cat(R"({"profile":)", profile_as_json(profile), R"(,"shownScopes":)",
             json_list(telling_scopes(totals_by_scope(profile.kernels)), name), R"(,"sweep":)",
             json_list(profile.sweep, batch), R"(,"timeline":)", timeline_json(profile.timeline),
             '}');
}

/// Without a `<`, nothing can end the script element or open a comment in it. JSON has one only
/// within strings, where the escape means the same.
std::string inside_script(std::string_view json) {
  std::string safe;
  for (const char letter : json) letter == '<' ? safe += "\\u003c" : safe += letter;
  return safe;
}

}  // namespace

std::string profile_as_report(const Profile& profile) {
  constexpr std::string_view kPlace = "PROFILE_DATA";
  std::string page(report_page());
  const size_t place = page.find(kPlace);
  TW_ASSERT(place != std::string::npos);
  return page.replace(place, kPlace.size(), inside_script(page_data(profile)));
}

}  // namespace tw
