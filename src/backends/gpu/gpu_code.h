#pragma once

#include <array>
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
  int block_threads = 256;          ///< Of every launch. A power of two, 16 or more.
  int64_t shared_bytes = 48 << 10;  ///< What one block may declare.
  int compute_units = 108;          ///< Each holds at least one block. A guess, if no device says.
  bool has_float64 = true;
  /// A block that has started keeps running, and atomics order memory across the device.
  bool blocks_may_wait = true;
  bool has_tensor_cores = false;
  ProductPrecision precision = ProductPrecision::F32;

  [[nodiscard]] bool uses_tensor_cores() const { return precision != ProductPrecision::F32; }
  [[nodiscard]] std::string api() const { return name.substr(0, name.find(':')); }
  [[nodiscard]] std::string architecture() const { return name.substr(name.find(':') + 1); }
};

/// A program has two entry points, each in a source of its own. Large GEMMs need so many registers
/// that, in one entry point with the rest, they would lower the occupancy of all.
inline constexpr std::array<const char*, 2> kGpuEntries = {"tasks", "large_products"};

/// Computes one virtual block. Its arguments in the table are: the offset of
/// each of its kernel's parameters, the kernel's sizes, the offset of its workspace, and that of
/// the fault record.
struct DeviceFunction {
  int entry = 0;
  Expr blocks;  ///< How many virtual blocks make up the whole.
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
///
/// An entry point is launched on a one-dimensional grid of blocks of `target.block_threads`:
///
///     void entry(const char* constants, char* memory, const int64_t* table, int64_t launch);
struct GpuCode {
  GpuTarget target;
  /// One for each of kGpuEntries, or empty if no function needs it. They include nothing.
  std::array<std::string, 2> sources;
  std::vector<std::vector<GpuAlgorithm>> kernels;  ///< Numbered as the program's KernelInfos.
  std::vector<DeviceFunction> functions;
  std::vector<Expr> checks;
};

}  // namespace tw
