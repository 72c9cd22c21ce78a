#pragma once

#include <string>
#include <vector>

#include "base/target.h"
#include "expr/expr.h"

namespace tw {

// What the compiler hands to a GPU's runtime. A kernel's work is cut into virtual blocks, each of
// which one thread block computes. The source holds a device function for each kind of virtual
// block. A table, made once sizes are known, lists the calls, their arguments and their waits.

enum class GpuDialect : uint8_t { Cuda, OpenCl, Musa };

struct GpuTarget {
  GpuDialect dialect = GpuDialect::Cuda;
  std::string name;  ///< As in `cuda:sm_90`.
  std::string card;  ///< The device's own name, if the numbers are those of one that is present.

  int warp_size = 32;
  bool has_shuffle = true;          ///< Otherwise lanes combine their sums in shared memory.
  int block_threads = 256;          ///< Of the megakernel. A power of two, 16 or more.
  int64_t shared_bytes = 48 << 10;  ///< What one block may declare.
  /// What one block may have if its launch asks for dynamic shared memory.
  int64_t most_shared_bytes = 48 << 10;
  int compute_units = 108;  ///< Each holds at least one block. A guess, if no device says.
  bool has_float64 = true;
  /// A block that has started keeps running, and atomics order memory across the device.
  bool blocks_may_wait = true;
  bool has_tensor_cores = false;
  ProductPrecision precision = ProductPrecision::F32;

  [[nodiscard]] std::string api() const { return name.substr(0, name.find(':')); }
  [[nodiscard]] std::string architecture() const { return name.substr(name.find(':') + 1); }
};

/// An entry point, in a source of its own that includes nothing. It is launched on a
/// one-dimensional grid:
///
///     void name(const char* constants, char* memory, const int64_t* table, int64_t launch);
struct GpuEntry {
  std::string name;
  std::string source;
  int threads = 0;                   ///< Of a block.
  int64_t dynamic_shared_bytes = 0;  ///< What a launch adds to those that the source declares.
};

/// Computes one virtual block. Its arguments in the table are: the offset of
/// each of its kernel's parameters, the kernel's sizes, the offset of its workspace, and that of
/// the fault record.
struct DeviceFunction {
  int entry = 0;  ///< Among the code's entries.
  Expr blocks;    ///< How many virtual blocks make up the whole.
  /// Bounds on the subscripts that it computes in 32 bits. Each must be at most kLargestNarrow.
  std::vector<Expr> narrow;
};

/// One way to compute a kernel. Each is right for all sizes.
struct GpuAlgorithm {
  Expr suits;                  ///< Bool, over symbols. The first algorithm that suits is taken.
  std::vector<int> functions;  ///< Each starts when all of the one before has finished.
  Expr workspace_bytes = 0;
};

/// A program's kernels for one target, good for all sizes.
struct GpuCode {
  GpuTarget target;
  /// The first is the megakernel, whose source is empty if no function needs it. Each of the others
  /// has one heavy function, whose registers and shared memory would lower the occupancy of all,
  /// and runs one task in a launch, with a block for each virtual block.
  std::vector<GpuEntry> entries;
  std::vector<std::vector<GpuAlgorithm>> kernels;  ///< Numbered as the program's KernelInfos.
  std::vector<DeviceFunction> functions;
  std::vector<Expr> checks;
};

}  // namespace tw
