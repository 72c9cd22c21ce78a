#include "profile/formats.h"

#include "base/text.h"
#include "io/json.h"

namespace tw {
namespace {

double microseconds(int64_t ns) { return static_cast<double>(ns) / 1e3; }

/// What all the calls of a kernel have in common.
std::string kernel_fields(const ProfiledKernel& kernel) {
  return cat(R"("name":)", json_string(kernel.lead.name), R"(,"cat":)", json_string(kernel.lead.op),
             R"(,"args":{"nodes":)", kernel.nodes.size(),
             kernel.number >= 0 ? cat(R"(,"kernel":)", kernel.number) : "", '}');
}

}  // namespace

// Written as text, since a loop can make millions of calls.
std::string profile_as_chrome_trace(const Profile& profile) {
  const ProfileSummary& summary = profile.summary;
  const Timeline& timeline = profile.timeline;
  const std::string title = cat(summary.model, ", batch ", summary.batch, " on ", summary.device,
                                summary.estimated ? " (estimated times)" : "");
  std::string json =
      cat(R"({"displayTimeUnit":"ns","traceEvents":[)", '\n',
          R"({"ph":"M","pid":1,"name":"process_name","args":{"name":)", json_string(title), "}}");
  const auto add = [&](char phase, const auto&... fields) {
    json += cat(",\n", R"({"ph":")", phase, R"(","pid":1,)", fields..., '}');
  };
  // Viewers take thread 0 for the system's idle task, so tracks count from 1.
  for (size_t track = 0; track < timeline.tracks.size(); ++track) {
    add('M', R"("tid":)", track + 1, R"(,"name":"thread_name","args":{"name":)",
        json_string(timeline.tracks[track].name), '}');
  }
  std::vector<std::string> fields;
  for (const ProfiledKernel& kernel : profile.kernels) fields.push_back(kernel_fields(kernel));
  for (const Timeline::Call& call : timeline.calls) {
    add('X', R"("tid":)", call.track + 1, R"(,"ts":)", microseconds(call.start_ns), R"(,"dur":)",
        microseconds(call.end_ns - call.start_ns), ',', fields[call.kernel]);
  }
  for (const Timeline::Level& level : timeline.levels) {
    add('C', R"("name":"arena","ts":)", microseconds(level.ns), R"(,"args":{"bytes":)", level.bytes,
        '}');
  }
  return json + "\n]}\n";
}

}  // namespace tw
