#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

namespace tw {

struct Origin;

/// What the compiled requests of one thread did while this object was alive. Tracing costs two
/// readings of the clock a kernel call, and nothing when no Trace exists.
///
/// A back end gets profiles by appending to `Trace::current()` as it runs a request. The reader may
/// empty `calls` and `runs` between requests; the other members stay.
class Trace {
 public:
  /// One use of a kernel, or a library call: a fused group of the model's nodes.
  struct Group {
    int kernel = 0;  ///< As numbered in the dumps. Negative for a library call.
    std::vector<std::shared_ptr<const Origin>> nodes;
    std::string label;  ///< Names work that comes from no node, such as a transfer.
    double speed = 1;   ///< The peak rate of its arithmetic, over that of float32.
  };

  /// One call of a kernel, on one box of its grid. The times of one request share a clock.
  struct Call {
    int group = 0;
    int track = 0;  ///< The calls of one track do not overlap.
    int64_t start_ns = 0;
    int64_t end_ns = 0;
    // The box's share of what the whole kernel does.
    double flops = 0;          ///< A multiply-add is two.
    double bytes = 0;          ///< Read and written, each counted once.
    double outside_bytes = 0;  ///< Those of them that are weights, inputs or outputs.
  };

  /// A tensor in the arena. It is alive from the first of its calls to the last.
  struct Block {
    int64_t offset = 0;
    int64_t bytes = 0;
    std::vector<int> calls;  ///< Positions after Run::first_call. The first writes the tensor.
  };

  /// One run of a segment.
  struct Run {
    size_t first_call = 0;
    int workers = 1;
    std::shared_ptr<const std::vector<Block>> blocks;  ///< The same for each run of a plan.
    double outside_bytes = 0;  ///< As for a call, but what several kernels read counts once.
  };

  /// One line of the timeline: a worker or a stream.
  struct Track {
    std::string name;
    /// It moves data beside the tracks that compute, so its time is no part of the latency.
    bool transfers = false;
  };

  /// What ran the calls. The defaults mean this machine's CPU, whose roofline is measured.
  struct Device {
    std::string name;
    std::vector<Track> tracks;  ///< Those not listed are workers, known by their numbers.
    /// The times come from a cost model, on a clock that starts at zero with each request.
    bool estimated = false;
    // The roofline of the whole device. Zero where it is not known.
    double peak_gflops = 0;
    double gb_per_s = 0;
  };

  Trace();
  Trace(const Trace&) = delete;
  Trace& operator=(const Trace&) = delete;
  ~Trace();

  /// A trace starts out recording. Requests made while it is not run as if it did not exist.
  void set_recording(bool recording);

  /// The calling thread's, or null.
  [[nodiscard]] static Trace* current();
  /// The clock that calls are timed by.
  [[nodiscard]] static int64_t now_ns();

  /// With estimated times: when the next call of the request starts.
  [[nodiscard]] int64_t last_end_ns() const { return calls.empty() ? 0 : calls.back().end_ns; }

  Device device;
  std::vector<Group> groups;
  std::vector<Call> calls;
  std::vector<Run> runs;
  /// For each segment and library call that has run: where its groups start.
  std::map<const void*, int> first_groups;

 private:
  Trace* enclosing_;
};

/// The most that the workers in use can do together. Zero where it is not known.
struct Roofline {
  double peak_gflops = 0;
  double cache_gb_per_s = 0;   ///< Limits all that a kernel reads and writes.
  double memory_gb_per_s = 0;  ///< Limits its weights, and the request's inputs and outputs.
};

}  // namespace tw
