#pragma once

#include <deque>
#include <map>
#include <unordered_map>
#include <vector>

#include "kernel/tiling.h"
#include "runtime/program.h"

namespace tw {

/// The distinct kernels of a program, and the packed forms of its weights.
class KernelTable {
 public:
  explicit KernelTable(Tiler tiler) : tiler_(std::move(tiler)) {}

  /// The number of a kernel fresh from `build_kernel`. It is tiled the first time that it is met.
  int add(Kernel kernel);
  [[nodiscard]] int count() const { return static_cast<int>(tiled_.size()); }
  /// A kernel as it was added, and the picks that it follows.
  [[nodiscard]] const Kernel& source(int number) const { return *sources_[number]; }
  [[nodiscard]] const Picks& picks(int number) const { return tiled_[number].picks; }
  [[nodiscard]] const TiledKernel& tiled(int number) const { return tiled_[number]; }
  /// Whether a buffer of the tiled kernel is still read or written.
  [[nodiscard]] bool uses_buffer(int number, int buffer) const {
    return used_buffers_[number][buffer];
  }

  /// `weights` packed for a kernel. Kernels that pack the same weights alike share one tensor.
  Tensor packed(int number, const Tensor& weights, int64_t first);
  /// Has `packed` look in these tables too, before it packs anything.
  void borrow_weights_from(std::vector<const KernelTable*> tables) { lenders_ = std::move(tables); }

  /// The instructions that its kernels multiply with.
  [[nodiscard]] DotSet dots() const;

  /// What the planner knows of a kernel, but for its code.
  [[nodiscard]] KernelInfo describe(int number) const;

 private:
  struct KernelHash {
    size_t operator()(const Kernel& kernel) const { return kernel.hash(); }
  };
  struct PackedWeights {
    const Packing* packing;
    Tensor source;  ///< Keeps its address from being reused.
    Tensor packed;
  };

  [[nodiscard]] const Tensor* find_packed(const Packing& packing, const Tensor& weights,
                                          int64_t first) const;

  Tiler tiler_;
  std::vector<const KernelTable*> lenders_;
  std::unordered_map<Kernel, int, KernelHash> numbers_;
  std::vector<const Kernel*> sources_;
  std::deque<TiledKernel> tiled_;
  std::vector<std::vector<bool>> used_buffers_;
  std::multimap<std::pair<const std::byte*, int64_t>, PackedWeights> packed_;
};

}  // namespace tw
