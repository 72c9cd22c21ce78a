#pragma once

#include <optional>
#include <vector>

#include "backends/scratchpad/chip.h"
#include "base/source_place.h"
#include "expr/sizes.h"
#include "kernel/tile_ir.h"

namespace tw::scratchpad {

/// Part of a kernel, in the one shape that a core's pipeline runs: `outers` matrices of `rows` by
/// `lanes`, each point of which reduces `folds` times `terms` values. Lanes, or else terms, are
/// consecutive in memory. A stage's axes are all gathered into these five.
struct Phase {
  enum class Form : uint8_t {
    Map,
    Fold,    ///< Combines whole tiles, one for each fold.
    Serial,  ///< Scalar code goes through the folds, for each point.
    Gemm,    ///< The term is A, over rows and terms, times B, over terms and lanes.
    Rows,    ///< Has one lane. Vectors run along the terms, and so may stores.
    Cube,    ///< A Gemm of matrices in main memory, with no epilogue. A fold is a run of terms.
  };
  struct Reduction {
    Reducer reducer = Reducer::None;
    Expr term;
    Expr result;  ///< Stands for it in stores and later reductions.
  };
  /// What a user's schedule has decided. Zero leaves a choice to the compiler.
  struct Wishes {
    int64_t tile_rows = 0;
    int64_t tile_lanes = 0;
    int64_t shares =
        0;  ///< The outers form this many equal parts, each of which stays on one core.
    std::optional<SourcePlace> place;
  };

  Form form = Form::Map;
  int64_t outers = 1, rows = 1, lanes = 1, folds = 1, terms = 1;
  std::vector<Reduction> reductions;  ///< Only Rows has more than one.
  std::vector<Store> stores;
  bool needs_whole_rows = false;  ///< It is several stages, which pass rows on within the chip.
  Wishes wishes;
  Expr left, right;         ///< A product's factors, in the type that the matrix unit takes.
  int64_t longest_run = 0;  ///< The most terms that the matrix unit may add up by itself.

  // The variables of its expressions. An extent of 1 would simplify to the constant 0.
  [[nodiscard]] Expr outer() const { return var(0, std::max<int64_t>(outers, 2)); }
  [[nodiscard]] Expr row() const { return var(1, std::max<int64_t>(rows, 2)); }
  [[nodiscard]] Expr lane() const { return var(2, std::max<int64_t>(lanes, 2)); }
  [[nodiscard]] Expr fold() const { return var(3, std::max<int64_t>(folds, 2)); }
  [[nodiscard]] Expr term() const { return var(4, std::max<int64_t>(terms, 2)); }
};

/// The phases of one launch. They are independent, except across the barrier.
struct PhaseGroup {
  std::vector<Phase> phases;
  int after_barrier = 0;  ///< The first phase that waits for all cores. Zero if none does.
};

struct PhasedKernel {
  /// The kernel's buffers, then any that were added. One with a size is a workspace in main memory.
  std::vector<Buffer> buffers;
  std::vector<PhaseGroup> launches;
};

/// Binds a kernel, fresh from `build_kernel`, to sizes and cuts it into phases. Unless it
/// `stitches`, each stage passes its result on through main memory.
[[nodiscard]] PhasedKernel cut_into_phases(Kernel kernel, const Sizes& sizes, const Chip& chip,
                                           bool stitches);

}  // namespace tw::scratchpad
