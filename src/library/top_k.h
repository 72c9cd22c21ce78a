#pragma once

#include "library/definition.h"

namespace tw::library {

// Positions are I64. NaN ranks above every number, and equal elements keep their order.

/// (x, k) -> the positions of the best k along an axis, best first, and if there is a second
/// output their elements. ints: axis, greatest.
void top_k(const LibraryCall& call, Inputs inputs, Outputs outputs);
[[nodiscard]] Tasks top_k_tasks(const LibraryCall& call, InputShapes shapes);

// Long lines of float32 scores are cut into *runs*, so that workers can share them. A *shortlist*
// is U64 [lines..., runs, min(k, run length)]. A run's part of it is full or ends with a zero, and
// a line's parts together have its best k, as the Contenders of reservoir.h.

/// (scores, k, perhaps numbers) -> a shortlist. `numbers` is I64 [lines..., runs], counting from 0,
/// and is then the input that is cut into tasks. ints: axis, greatest, run length. The axes after
/// `axis` must be 1.
void shortlist(const LibraryCall& call, Inputs inputs, Outputs outputs);
[[nodiscard]] Tasks shortlist_tasks(const LibraryCall& call, InputShapes shapes);

/// (a shortlist, k) -> as `top_k`. ints: the rank of the outputs, greatest.
void rank_shortlist(const LibraryCall& call, Inputs inputs, Outputs outputs);
[[nodiscard]] Tasks rank_shortlist_tasks(const LibraryCall& call, InputShapes shapes);

/// What a kernel that makes a shortlist passes to `shortlist_block`.
struct ScoreBlock {
  const float* scores;
  uint64_t* reservoirs;  ///< One a row, which last from block to block.
  uint64_t* shortlist;   ///< The first row's.
  int64_t rows;
  int64_t score_pitch;
  int64_t shortlist_pitch;
  int64_t begin;  ///< Of the block's columns, which lie in one run.
  int64_t end;
  int64_t call_begin;  ///< Of the whole runs whose blocks come in order.
  int64_t call_end;
  int64_t run_length;
  int64_t width;  ///< Of a run's part of the shortlist.
  int64_t greatest;
};

/// Called by generated code, under this name. One threshold serves all the runs of a call.
void shortlist_block(const ScoreBlock* block) noexcept;
inline constexpr const char* kShortlistBlockSymbol = "tilewright_shortlist_block";

}  // namespace tw::library
