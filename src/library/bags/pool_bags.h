#pragma once

#include <array>

#include "library/definition.h"

namespace tw::library {

/// One table of a call of `pool_bags`, and the bags that are looked up in it.
///
/// Bag `b` has the entries `order[starts[b]]` up to `order[ends[b]]`. Entry `e` has the term
///
///     ((table[ids[e]] - zero_points[e]) * scales[e] + biases[e]) * weights[e]
///
/// in float32, rounded after each step. Only the table and the starts must be given. Without ends,
/// a bag ends where the next one starts, or else with the entries. Order and ids default to 0,
/// 1, 2...
struct BagLookup {
  enum Operand : uint8_t {
    kTable,  ///< Only its bytes matter, so it may have any type and alignment.
    kStarts,
    kEnds,
    kOrder,
    kIds,
    kZeroPoints,
    kScales,
    kBiases,
    kWeights,
    kOperands
  };
  static constexpr int kAbsent = -1;

  DType element = DType::F32;  ///< Of the table: F32, F16, BF16, I8 or U8.
  int64_t width = 1;
  bool takes_maximum = false;  ///< Otherwise the sum. NaN wins, and an empty bag gives -inf.
  bool wraps_ids = false;      ///< Whether a negative id counts from the end of the table.
  /// Positions among the call's inputs.
  std::array<int, kOperands> operands = {kAbsent, kAbsent, kAbsent, kAbsent, kAbsent,
                                         kAbsent, kAbsent, kAbsent, kAbsent};
  // For errors; each may be empty.
  std::string_view gather;  ///< The model's node that looks the ids up.
  std::string_view ids_input;
  std::string_view offsets_input;

  void append_to(LibraryCall& call) const;
  [[nodiscard]] static size_t count_in(const LibraryCall& call);
  /// Its texts point into the call.
  [[nodiscard]] static BagLookup of(const LibraryCall& call, size_t number);
};

/// Embedding bags: reduces rows of tables, which ids choose. A call's lookups have one width and
/// one number of bags.
///
/// (consecutive numbers, a vector with an element for each bag, then the operands of each
/// BagLookup) -> float32 [numbers, width]. Number `t * bags + b` stands for bag `b` of lookup `t`,
/// so a task stays long in one table, whose page tables then stay in the cache.
///
/// Sums go in blocks of 32 terms, which are added up in float64. The bits are the same on every
/// CPU.
[[nodiscard]] Definition pool_bags();

}  // namespace tw::library
