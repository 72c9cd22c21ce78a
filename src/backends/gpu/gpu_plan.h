#pragma once

#include <span>
#include <vector>

#include "backends/gpu/gpu_code.h"
#include "backends/source/device_data.h"
#include "expr/sizes.h"
#include "plan/ranges/range_plan.h"
#include "runtime/tiers/tier_device.h"

namespace tw {

/// How the kernels of a segment are gathered into launches.
enum class BlockFusion : uint8_t {
  Megakernel,  ///< Dependent kernels share a launch. Requires `blocks_may_wait`.
  Waves,       ///< Kernels that do not depend on each other share a launch.
  None,        ///< No launch serves two kernels, so each can be timed.
};

struct GpuLaunch {
  int entry = 0;
  /// A chunk is what a block claims at once: consecutive virtual blocks of one task. Never 0.
  int64_t chunks = 0;
  int64_t header = 0;  ///< Its place in the table, and the kernel's last argument.
  /// A megakernel's blocks claim chunks until none is left, so any grid will do. They wait only for
  /// earlier chunks, which running blocks hold, so they cannot deadlock. The grid of any other
  /// launch must be exactly `chunks`.
  bool is_megakernel = false;
  int first_use = 0;  ///< The segment's use that it starts with.
};

/// Where the tensor in one of the routine's slots lies in `memory`.
struct GpuSlot {
  int slot = 0;
  int64_t offset = 0;
  int64_t bytes = 0;
};

/// One task in the table.
struct GpuCall {
  int use = 0;
  int launch = 0;
  int64_t arguments = 0;  ///< Where they start in the table.
};

/// A segment's range plan, in which each use of a kernel is a unit of its own.
struct GpuRangePlan {
  GpuRangePlan(const Segment& segment, std::span<const KernelInfo> kernels);

  const Segment& segment;
  Outline outline;
  RangePlan plan;
};

/// A segment bound to sizes. A request has its own `memory`, laid out so that one copy goes up and
/// one comes down:
///
///     | inputs | counters | fault | outputs | arena |
///     0        zeros_at   fault_at          download_end
///                                 upload_end        memory_bytes
///
/// To run it: put the inputs and the zeros in place, make the launches in order on one queue, fetch
/// the fault record and the outputs, and call `throw_if_faulted`.
///
/// In `table`, counters are named by their offsets in `memory`, and -1 is none:
///
///     launch:  tasks, its counter, then for each task: the chunks before it, where it is;
///              then the number of chunks
///     task:    function, its counter, its virtual blocks, how many make a chunk, the number of
///              arguments, the number of waits; then the arguments; then for each wait: a
///              counter, the value to wait for
struct GpuPlan {
  std::vector<GpuLaunch> launches;
  std::vector<int64_t> table;
  std::vector<GpuSlot> inputs;
  std::vector<GpuSlot> outputs;
  std::vector<GpuCall> calls;  ///< In an order in which they can run.

  int64_t zeros_at = 0;  ///< From here to `upload_end` must be zero before every run.
  int64_t fault_at = 0;
  int64_t upload_end = 0;
  int64_t download_end = 0;
  int64_t memory_bytes = 0;
};

/// What a segment is planned against.
struct GpuPlanContext {
  const GpuCode& code;
  const DeviceConstants& constants;
  BlockFusion fusion = BlockFusion::Megakernel;
  /// Under a memory budget: offsets in one buffer that is both `constants` and `memory`. The
  /// counters, the fault record and the arena go in its workspace.
  const PartPlaces* places = nullptr;
  /// Sorted. These get no place in `memory`: the runtime adds their offsets to the table.
  std::span<const int> device_slots;
};

/// Fills in a range plan for one set of sizes, and picks each kernel's algorithm. `output_slots`
/// are the slots that the segment writes.
///
/// Ensures: a task starts only after those whose results it reads, and those that used its part of
///          the arena before it. Equal arguments give an identical plan.
/// Throws UserError if a tensor is too large for the kernels' subscripts.
[[nodiscard]] GpuPlan bind_gpu_plan(const GpuRangePlan& range, std::span<const int> output_slots,
                                    const Sizes& sizes, const GpuPlanContext& context);

}  // namespace tw
