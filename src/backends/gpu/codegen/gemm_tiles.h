#pragma once

#include <span>

#include "backends/gpu/gpu_code.h"
#include "kernel/contraction.h"

namespace tw::gpu {

// The decisions behind a float32 GEMM or implicit GEMM. lower_gemm.cpp prints what is decided here.

/// How the threads of a block divide one tile of C among them.
struct BlockTile {
  int down = 0;    ///< Threads along M.
  int across = 0;  ///< Threads along N.
  /// Split-K within the block: this many sets of `down * across` threads each take a part of K.
  /// No other field affects the order in which float32 terms are added.
  int splits = 1;
  int thread_rows = 4;  ///< The sums that a thread keeps in registers, in whole vectors.
  int thread_columns = 4;
  /// The floats that a thread may prefetch, which limits the depth of the slabs. A guess.
  int most_fetched = 24;

  [[nodiscard]] int rows() const { return down * thread_rows; }
  [[nodiscard]] int columns() const { return across * thread_columns; }
};

/// How many tiles cover C.
[[nodiscard]] Expr count_tiles(const Contraction& gemm, int rows, int columns);

/// The tile with the most sums a thread, for a GEMM that fills the device with such tiles.
[[nodiscard]] BlockTile large_tile(const Contraction& gemm, const GpuTarget& target);

/// The tile that is estimated to finish soonest, with all symbols set to each of `sizes`. A GEMM
/// with few results gets small tiles and split-K, so that it still occupies the device.
[[nodiscard]] BlockTile quickest_tile(const Contraction& gemm, const GpuTarget& target,
                                      std::span<const int64_t> sizes);

/// The part of A or B that one iteration over K holds in shared memory, as `[depth][span]` words.
///
/// A slab that is fetched along K is written a column at a time. To spread that over the banks,
/// every fourth row starts a vector later.
struct Slab {
  std::string name;
  Expr value;  ///< Of an element, which may be decoded from a narrow one.
  Contraction::Role role = Contraction::kM;  ///< What it spans.
  int span = 0;
  bool along_k = false;  ///< Neighbouring threads fetch neighbours along K, and not along the span.
  int lanes = 1;         ///< The floats of one fetch.

  /// Where a row starts. `rows` must be a multiple of 4.
  [[nodiscard]] int words(int rows) const { return rows * span + (along_k ? rows : 0); }
};

struct GemmLayout {
  BlockTile tile;
  int step = 0;  ///< The rows of a slab that a split takes before it skips the others'.
  std::array<Slab, 2> slabs;
  int depth = 0;             ///< Of the slabs, in words.
  int store_lanes = 1;       ///< Adjacent columns that go through the epilogue together.
  int64_t shared_bytes = 0;  ///< For the slabs, and after them for the sums of split-K.
};

/// Chooses the deepest slabs that suit the tile. They may still not fit, which the caller checks.
[[nodiscard]] GemmLayout lay_out_gemm(const Stage& stage, const BlockTile& tile,
                                      const GpuTarget& target);

}  // namespace tw::gpu
