#pragma once

#include <array>
#include <string>
#include <vector>

#include "base/product_precision.h"
#include "expr/expr.h"

namespace tw {

// What the compiler hands to a GPU's runtime. A kernel's work is cut into virtual blocks, each of
// which one thread block computes. The source holds a routine for each kind of virtual block, and a
// table, made once sizes are known, says which routines run on which bytes and after what.

enum class GpuDialect : uint8_t { Cuda, OpenCl, Musa };

struct GpuTarget {
  GpuDialect dialect = GpuDialect::Cuda;
  std::string name;  ///< As in `cuda:sm_90`.
  std::string card;  ///< The device's own name, if the numbers are those of one that is present.

  int warp_size = 32;
  bool has_shuffle = true;          ///< Otherwise lanes combine their sums in shared memory.
  int block_threads = 256;          ///< Of every launch. A power of two, 16 or more.
  int64_t shared_bytes = 48 << 10;  ///< What one block may declare.
  int compute_units = 108;          ///< Each holds at least one block.
  bool has_float64 = true;
  /// A block that has started keeps running, and atomics order memory across the device.
  bool blocks_may_wait = true;
  bool has_tensor_cores = false;
  ProductPrecision precision = ProductPrecision::F32;

  [[nodiscard]] bool uses_tensor_cores() const { return precision != ProductPrecision::F32; }
  [[nodiscard]] std::string api() const { return name.substr(0, name.find(':')); }
  [[nodiscard]] std::string architecture() const { return name.substr(name.find(':') + 1); }
};

/// A program has two entry points, each in a source of its own. The routines of large products need
/// so many registers that, in one kernel with the others, they would keep those from being
/// resident.
inline constexpr std::array<const char*, 2> kGpuEntries = {"tasks", "large_products"};

/// A device function that computes one virtual block. Its arguments in the table are: the offset of
/// each of its kernel's parameters, the kernel's sizes, the offset of its workspace, and that of
/// the fault record.
struct GpuRoutine {
  int entry = 0;
  Expr blocks;  ///< How many virtual blocks make up the whole.
  /// Bounds on the subscripts that it computes in 32 bits, which for some sizes will not fit.
  std::vector<Expr> narrow;
};

/// The most that a 32-bit subscript may be. It leaves room to round up to a whole tile.
inline constexpr int64_t kLargestNarrow = (int64_t{1} << 31) - (1 << 20);

/// One way to compute a kernel. Each is right for all sizes.
struct GpuVariant {
  Expr suits;               ///< Bool, over symbols. The first variant that suits is taken.
  std::vector<int> phases;  ///< Routines, each of which needs all of the one before.
  Expr workspace_bytes = 0;
};

/// A program's kernels for one target, good for all sizes.
///
/// An entry point is launched on a one-dimensional grid of blocks of `target.block_threads`:
///
///     void entry(const char* constants, char* memory, const int64_t* table, int64_t launch);
struct GpuCode {
  GpuTarget target;
  /// One for each of kGpuEntries, or empty if no routine needs it. They include nothing.
  std::array<std::string, 2> sources;
  std::vector<std::vector<GpuVariant>> kernels;  ///< Numbered as the program's KernelInfos.
  std::vector<GpuRoutine> routines;
  std::vector<Expr> checks;
};

}  // namespace tw
