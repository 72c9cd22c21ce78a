#pragma once

#include <deque>
#include <map>
#include <unordered_map>
#include <vector>

#include "compiler/dump.h"
#include "kernel/tiling.h"
#include "runtime/program.h"

namespace tw {

/// The distinct kernels of a program, and the packed forms of its weights.
class KernelTable {
 public:
  explicit KernelTable(const Target& target) : target_(target) {}

  /// The number of a kernel fresh from `build_kernel`. It is tiled the first time that it is met.
  int add(Kernel kernel);
  [[nodiscard]] const TiledKernel& tiled(int number) const { return tiled_[number]; }
  /// Whether a buffer of the tiled kernel is still read or written.
  [[nodiscard]] bool uses_buffer(int number, int buffer) const {
    return used_buffers_[number][buffer];
  }

  /// `weights` packed for a kernel. Kernels that pack the same weights alike share one tensor.
  Tensor packed(int number, const Tensor& weights, int64_t first);

  /// Compiles every kernel into `program`.
  void compile_into(Program& program, int threads, Dump& dump) const;

 private:
  struct KernelHash {
    size_t operator()(const Kernel& kernel) const { return kernel.hash(); }
  };
  struct PackedWeights {
    const Packing* packing;
    Tensor source;  ///< Keeps its address from being reused.
    Tensor packed;
  };

  const Target& target_;
  std::unordered_map<Kernel, int, KernelHash> numbers_;
  std::deque<TiledKernel> tiled_;
  std::vector<std::vector<bool>> used_buffers_;
  std::multimap<std::pair<const std::byte*, int64_t>, PackedWeights> packed_;
};

}  // namespace tw
