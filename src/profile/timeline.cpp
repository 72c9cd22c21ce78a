#include "profile/analyze.h"

#include <algorithm>
#include <set>

#include "base/text.h"

namespace tw {
namespace {

std::vector<Timeline::Block> timed_blocks(const Recording& recording,
                                          std::span<const int> positions) {
  std::vector<Timeline::Block> blocks;
  for (const Trace::Run& run : recording.runs) {
    if (run.blocks == nullptr) continue;
    const auto calls = std::span(recording.calls).subspan(run.first_call);
    for (const Trace::Block& block : *run.blocks) {
      if (block.calls.empty()) continue;
      Timeline::Block& timed = blocks.emplace_back();
      timed = {positions[calls[block.calls[0]].group], block.offset, block.bytes, INT64_MAX, 0};
      for (const int call : block.calls) {
        timed.start_ns = std::min(timed.start_ns, calls[call].start_ns);
        timed.end_ns = std::max(timed.end_ns, calls[call].end_ns);
      }
    }
  }
  return blocks;
}

using ByteRanges = std::multiset<std::pair<int64_t, int64_t>>;

/// Live blocks can overlap, since a kernel may write over its input.
int64_t bytes_covered(const ByteRanges& ranges) {
  int64_t bytes = 0;
  int64_t reached = 0;
  for (const auto& [begin, end] : ranges) {
    bytes += std::max(end, reached) - std::max(begin, reached);
    reached = std::max(end, reached);
  }
  return bytes;
}

std::vector<Timeline::Level> arena_levels(std::span<const Timeline::Block> blocks) {
  struct Event {
    int64_t ns;
    bool dies;
    std::pair<int64_t, int64_t> range;
  };
  std::vector<Event> events;
  for (const Timeline::Block& block : blocks) {
    const std::pair range(block.offset, block.offset + block.bytes);
    events.push_back({block.start_ns, false, range});
    events.push_back({block.end_ns, true, range});
  }
  std::ranges::sort(events, {}, [](const Event& event) { return std::pair(event.ns, event.dies); });

  std::vector<Timeline::Level> levels;
  ByteRanges live;
  for (const Event& event : events) {
    event.dies ? live.erase(live.find(event.range)) : live.insert(event.range);
    if (!levels.empty() && levels.back().ns == event.ns) levels.pop_back();
    const int64_t bytes = bytes_covered(live);
    if (levels.empty() || levels.back().bytes != bytes) levels.push_back({event.ns, bytes});
  }
  return levels;
}

}  // namespace

Timeline make_timeline(const Recording& recording, std::span<const int> positions) {
  Timeline timeline{.length_ns = recording.length_ns, .tracks = recording.device.tracks};
  for (const int count = recording.track_count(); std::ssize(timeline.tracks) < count;)
    timeline.tracks.push_back({cat("worker ", timeline.tracks.size())});
  for (const Trace::Call& call : recording.calls)
    timeline.calls.push_back({positions[call.group], call.track, call.start_ns, call.end_ns});
  std::ranges::stable_sort(timeline.calls, {}, &Timeline::Call::start_ns);
  timeline.blocks = timed_blocks(recording, positions);
  timeline.levels = arena_levels(timeline.blocks);
  return timeline;
}

}  // namespace tw
