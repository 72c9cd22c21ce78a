#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/trace.h"
#include "benchmark/sweep.h"

namespace tw {

// Where one request's time goes. Every name is valid UTF-8, and is otherwise as the model has it.
//
// A time is a share of the latency: what the workers spent, divided by their number. So the times
// of kernels, waiting and overhead add up to the length of a request.

/// A kernel that needs less of one worker's time than this, each time it runs, counts as small.
inline constexpr double kSmallKernelMs = 0.01;

struct ProfiledNode {
  std::string name;
  std::string op;
};

/// One fused group or library call, over a whole request.
struct ProfiledKernel {
  ProfiledNode lead;  ///< It is known by its first product or convolution, or else its first node.
  std::vector<ProfiledNode> nodes;
  int number = -1;  ///< As in the dumps. Negative if it is not generated code.
  double ms = 0;
  double transfer_ms = 0;  ///< On tracks that move data meanwhile.
  int64_t runs = 0;        ///< More than one in a loop.
  int64_t calls = 0;
  double flops = 0;
  double bytes = 0;
  double peak_gflops = 0;  ///< Of the instructions that it multiplies with.
  double floor_ms = 0;     ///< The least that the roofline allows. Zero if it is not known.
  bool compute_bound = false;
  bool small = false;

  [[nodiscard]] double gflops() const { return ms > 0 ? flops / ms / 1e6 : 0; }
  [[nodiscard]] double gb_per_s() const { return ms > 0 ? bytes / ms / 1e6 : 0; }
};

/// The kernels of one operator type, name scope or node.
struct ProfileTotal {
  std::string name;
  double ms = 0;
  double flops = 0;
  int kernels = 0;
};

struct ProfileSummary {
  std::string model;
  std::string device;
  bool estimated = false;  ///< The times come from a cost model.
  int64_t batch = 0;
  int workers = 1;
  int64_t requests = 0;   ///< How many were traced, and how many were not.
  double latency_ms = 0;  ///< Of those that were not.
  double kernel_ms = 0;
  double small_kernel_ms = 0;  ///< Part of `kernel_ms`.
  double waiting_ms = 0;       ///< Outside kernels, from the first call to the last.
  double overhead_ms = 0;      ///< Before the first call and after the last.
  int64_t arena_bytes = 0;

  [[nodiscard]] double traced_ms() const { return kernel_ms + waiting_ms + overhead_ms; }
  [[nodiscard]] double share(double ms) const { return ms > 0 ? ms / traced_ms() : 0; }
};

/// One typical request, in nanoseconds from its start.
struct Timeline {
  struct Call {
    int kernel = 0;  ///< Its position in Profile::kernels.
    int track = 0;
    int64_t start_ns = 0;
    int64_t end_ns = 0;
  };
  /// A tensor in the arena.
  struct Block {
    int kernel = 0;  ///< The one that writes it.
    int64_t offset = 0;
    int64_t bytes = 0;
    int64_t start_ns = 0;
    int64_t end_ns = 0;
  };
  /// The bytes of the arena that hold live tensors, from this time on.
  struct Level {
    int64_t ns = 0;
    int64_t bytes = 0;
  };

  int64_t length_ns = 0;
  std::vector<Trace::Track> tracks;
  std::vector<Call> calls;  ///< By start.
  std::vector<Block> blocks;
  std::vector<Level> levels;
};

/// A time is absent on the side where nothing has that name.
struct ProfileChange {
  std::string name;
  std::optional<double> before_ms;
  std::optional<double> after_ms;

  [[nodiscard]] double added_ms() const { return after_ms.value_or(0) - before_ms.value_or(0); }
};

/// Against an earlier profile. The largest changes come first.
struct ProfileComparison {
  ProfileSummary before;
  size_t kernels_before = 0;
  std::vector<ProfileChange> nodes;
  std::vector<ProfileChange> operators;
  std::vector<ProfileChange> scopes;
};

struct Profile {
  ProfileSummary summary;
  Roofline roofline;
  std::vector<ProfiledKernel> kernels;  ///< Slowest first.
  Timeline timeline;
  std::vector<BatchTiming> sweep;  ///< Measured only for a report.
  std::optional<ProfileComparison> comparison;
};

}  // namespace tw
