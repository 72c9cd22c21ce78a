#include "profile/recording.h"

#include <algorithm>
#include <cmath>
#include <span>

#include "base/interrupt.h"

namespace tw {
namespace {

// All of these are guesses.
constexpr size_t kFewestRounds = 5;
/// With fewer than this, the recording goes on for up to three times as long.
constexpr size_t kEnoughRounds = 30;
constexpr size_t kMostRounds = 500;
/// After a pause this long is spent waking the workers and warming the caches, unless one request
/// is too long for that to matter.
constexpr double kRewarmNs = 300e3;
constexpr double kLongRequestNs = 20e6;

bool is_transfer(const Trace::Device& device, int track) {
  return track < std::ssize(device.tracks) && device.tracks[track].transfers;
}

double median_of(std::vector<double> values) {
  const auto middle = values.begin() + std::ssize(values) / 2;
  std::ranges::nth_element(values, middle);
  return *middle;
}

Recording::Times mean_of_middle_half(std::vector<Recording::Times> all, size_t groups) {
  std::ranges::sort(all, {}, [](const auto& times) { return times.length + times.untraced; });
  const auto middle = std::span(all).subspan(all.size() / 4, all.size() - all.size() / 4 * 2);
  const auto count = static_cast<double>(middle.size());
  Recording::Times mean{0, 0, 0, std::vector<double>(groups), std::vector<double>(groups)};
  for (const Recording::Times& times : middle) {
    mean.untraced += times.untraced / count;
    mean.length += times.length / count;
    mean.span += times.span / count;
    for (size_t group = 0; group < times.computing.size(); ++group) {
      mean.computing[group] += times.computing[group] / count;
      mean.moving[group] += times.moving[group] / count;
    }
  }
  return mean;
}

class Recorder {
 public:
  explicit Recorder(FunctionRef<void()> request) : request_(request) {}

  Recording record(double seconds) {
    // The first request plans, and describes the plan to the trace.
    run(true);
    if (trace_.device.estimated) {
      take_trace();
      times_.back().untraced = times_.back().length;
    } else {
      const int64_t begin_ns = Trace::now_ns();
      const auto has_time = [&] {
        const double allowed = times_.size() < kEnoughRounds ? 3 * seconds : seconds;
        return static_cast<double>(Trace::now_ns() - begin_ns) < allowed * 1e9;
      };
      while (times_.size() < kFewestRounds || (times_.size() < kMostRounds && has_time()))
        run_round();
    }
    recording_.device = trace_.device;
    recording_.groups = trace_.groups;
    recording_.requests = std::ssize(times_);
    recording_.mean = mean_of_middle_half(std::move(times_), trace_.groups.size());
    return std::move(recording_);
  }

 private:
  double run(bool traced) {
    check_interrupt();
    trace_.calls.clear();
    trace_.runs.clear();
    trace_.set_recording(traced);
    start_ns_ = Trace::now_ns();
    request_();
    length_ns_ = Trace::now_ns() - start_ns_;
    return static_cast<double>(length_ns_);
  }

  void warm_up(bool traced) {
    if (static_cast<double>(length_ns_) > kLongRequestNs) return;
    for (double spent = 0; spent < kRewarmNs;) spent += 1 + run(traced);
  }

  void run_round() {
    warm_up(false);
    const double untraced = run(false);
    warm_up(true);
    run(true);
    take_trace();
    times_.back().untraced = untraced;
  }

  /// Moves the calls to a clock that starts with the request. Returns their span.
  int64_t restart_clock() {
    if (trace_.calls.empty()) return 0;
    const int64_t first = std::ranges::min(trace_.calls, {}, &Trace::Call::start_ns).start_ns;
    const int64_t last = std::ranges::max(trace_.calls, {}, &Trace::Call::end_ns).end_ns;
    const bool on_our_clock = first >= start_ns_ && last <= start_ns_ + length_ns_;
    const int64_t zero = trace_.device.estimated ? 0 : on_our_clock ? start_ns_ : first;
    length_ns_ = trace_.device.estimated ? last : std::max(length_ns_, last - zero);
    for (Trace::Call& call : trace_.calls) {
      call.start_ns -= zero;
      call.end_ns -= zero;
    }
    return last - first;
  }

  void take_trace() {
    Recording::Times& times = times_.emplace_back();
    times.span = static_cast<double>(restart_clock());
    times.length = static_cast<double>(length_ns_);
    times.computing = times.moving = std::vector<double>(trace_.groups.size());
    for (const Trace::Call& call : trace_.calls) {
      auto& sums = is_transfer(trace_.device, call.track) ? times.moving : times.computing;
      sums[call.group] += static_cast<double>(call.end_ns - call.start_ns);
    }

    lengths_.push_back(times.length);
    const double median = median_of(lengths_);
    const double kept_distance = std::abs(static_cast<double>(recording_.length_ns) - median);
    if (std::abs(times.length - median) > kept_distance) return;
    recording_.calls = trace_.calls;
    recording_.runs = trace_.runs;
    recording_.length_ns = length_ns_;
  }

  FunctionRef<void()> request_;
  Trace trace_;
  int64_t start_ns_ = 0;  ///< Of the latest request.
  int64_t length_ns_ = 0;
  std::vector<double> lengths_;
  std::vector<Recording::Times> times_;
  Recording recording_;
};

}  // namespace

int Recording::track_count() const {
  int count = std::max(1, static_cast<int>(device.tracks.size()));
  for (const Trace::Run& run : runs) count = std::max(count, run.workers);
  for (const Trace::Call& call : calls) count = std::max(count, call.track + 1);
  return count;
}

int Recording::workers() const {
  const auto transferring = std::ranges::count(device.tracks, true, &Trace::Track::transfers);
  return std::max(1, track_count() - static_cast<int>(transferring));
}

Recording record_requests(FunctionRef<void()> request, double seconds) {
  return Recorder(request).record(seconds);
}

}  // namespace tw
