#pragma once

#include <span>

#include "library/forest_keys.h"
#include "library/vector_set.h"

namespace tw::library {

// A scan takes a vector of samples through *every* split of a tree, parents first, so it needs no
// gather and no branch. A sample is held as the leaf that it reaches if no further test holds. One
// that is held as a step's `from` is at that split, and moves to `to` if the test holds.

/// The most samples in a scan, and the pitch of their keys.
inline constexpr int64_t kScannedRows = 64;

struct ScanStep {
  KeyTest test;
  int32_t from = 0;
  int32_t to = 0;
};

/// Sets the first `rows` of `leaves`, starting from the leaf `start`. May read and write
/// kScannedRows.
void scan_tree(VectorSet vectors, std::span<const ScanStep> steps, int32_t start,
               const int32_t* keys, int64_t rows, int32_t* leaves);

/// Roughly what one step costs.
[[nodiscard]] int64_t scan_cycles(VectorSet vectors, int64_t rows);

}  // namespace tw::library
