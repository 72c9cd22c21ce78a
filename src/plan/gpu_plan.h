#pragma once

#include <span>
#include <string>
#include <vector>

#include "expr/sizes.h"
#include "plan/segment.h"

namespace tw {

// What the compiler hands to a GPU's runtime. A kernel's work is cut into virtual blocks, each of
// which one thread block computes. The source holds a routine for each kind of virtual block, and a
// table, made once sizes are known, says which routines run on which bytes and after what.

enum class GpuDialect : uint8_t { Cuda, OpenCl, Musa };

struct GpuTarget {
  GpuDialect dialect = GpuDialect::Cuda;
  std::string name;  ///< As in `cuda:sm_90`.

  int warp_size = 32;
  bool has_shuffle = true;          ///< Otherwise lanes combine their sums in shared memory.
  int block_threads = 256;          ///< Of every launch. A power of two, 16 or more.
  int64_t shared_bytes = 48 << 10;  ///< What one block may declare statically.
  int resident_blocks = 2 * 108;    ///< How many blocks the whole device runs at once.
  bool has_float64 = true;
  /// A block that has started keeps running, and atomics order memory across the device. For
  /// OpenCL the source must then be built as OpenCL C 2.0 or 3.0, and otherwise 1.2 will do.
  bool blocks_may_wait = true;

  bool operator==(const GpuTarget&) const = default;
};

/// A device function that computes one virtual block.
struct GpuRoutine {
  int entry = 0;  ///< The entry point that reaches it.
  Expr blocks;    ///< How many virtual blocks make up the whole.
  /// Sizes and subscripts that it computes in 32 bits, and that may not fit for some sizes.
  std::vector<Expr> narrow;
};

/// One way to compute a kernel.
struct GpuVariant {
  Expr suits;               ///< Bool, over symbols. The first variant that suits is taken.
  std::vector<int> phases;  ///< Routines, each of which needs all of the one before.
  Expr workspace_bytes = 0;
};

/// The parameters, sizes and work of a kernel are in the KernelInfo of the same number.
struct GpuKernel {
  std::vector<GpuVariant> variants;
};

struct GpuConstant {
  int64_t offset = 0;
  Tensor tensor;
};

/// A program's kernels for one target, good for all sizes.
///
/// Every entry point is launched on a one-dimensional grid of blocks of `target.block_threads`,
/// with no dynamic shared memory, and is declared (in CUDA and MUSA, `extern "C"`) as
///
///     void entry(const char* constants, char* memory, const int64_t* table, int32_t first);
///
/// The three buffers start at multiples of 128 bytes.
struct GpuCode {
  GpuTarget target;
  std::string source;                ///< One translation unit that includes nothing.
  std::vector<std::string> entries;  ///< The first is the merged kernel.
  std::vector<GpuConstant> constants;
  int64_t constant_bytes = 0;  ///< Never 0.

  std::vector<GpuKernel> kernels;
  std::vector<GpuRoutine> routines;
  std::vector<Expr> checks;
  /// For each segment and each of its tensors that is a constant: where it lies among them.
  std::vector<std::vector<int64_t>> constant_offsets;
};

/// How the kernels of a segment are gathered into launches.
enum class BlockFusion : uint8_t {
  Persistent,  ///< Dependent kernels share a launch. Means Waves unless `blocks_may_wait`.
  Waves,       ///< Kernels that do not depend on each other share a launch.
  None,        ///< No launch serves two uses of kernels, so each can be timed.
};

struct GpuLaunch {
  int entry = 0;
  int64_t blocks = 0;  ///< The grid. Never 0.
  int32_t first = 0;   ///< The last argument.
  /// Its blocks wait on each other. They claim their work in order, so other launches may share the
  /// device with it, and it needs no cooperative launch.
  bool persistent = false;
  std::vector<int> uses;  ///< Of the segment.
};

/// Where the tensor in one of the routine's slots lies in `memory`.
struct GpuSlot {
  int slot = 0;
  int64_t offset = 0;
  int64_t bytes = 0;
};

/// A segment bound to sizes. Immutable, so requests may share it and its table. Each has its own
/// `memory`, laid out so that one copy goes up and one comes down:
///
///     | inputs | counters | fault | outputs | arena |
///     0        zeros_at   fault_at          download_end
///                                 upload_end        memory_bytes
///
/// To run it: put the inputs and the zeros in place, make the launches in order on one queue, fetch
/// the fault record and the outputs, and call `throw_if_faulted`. No launch changes the inputs.
struct GpuPlan {
  std::vector<GpuLaunch> launches;
  std::vector<int64_t> table;  ///< Never empty.
  std::vector<GpuSlot> inputs;
  std::vector<GpuSlot> outputs;

  int64_t zeros_at = 0;  ///< From here to `upload_end` must be zero before every run.
  int64_t fault_at = 0;
  int64_t upload_end = 0;
  int64_t download_end = 0;
  int64_t memory_bytes = 0;
};

struct GpuPlanOptions {
  BlockFusion fusion = BlockFusion::Persistent;
  /// How many blocks of the merged kernel the device holds, if the driver can tell. 0: the
  /// target's.
  int resident_blocks = 0;
};

/// Plans segment `number` of a program for one set of sizes. Equal arguments give an identical
/// plan. Throws UserError if a tensor is too large for the kernels' subscripts.
[[nodiscard]] GpuPlan make_gpu_plan(const GpuCode& code, const Segment& segment, int number,
                                    std::span<const KernelInfo> kernels, const Sizes& sizes,
                                    const GpuPlanOptions& options);

/// `record` is a copy of the memory from `fault_at` to `upload_end`. If a check failed, throws the
/// error that the CPU gives for it.
void throw_if_faulted(const GpuCode& code, const std::byte* record);

}  // namespace tw
