#pragma once

#include <string>

#include "graph/graph.h"

namespace tw {

// A running sum of n terms can be off by n ulp, and a sum in blocks by about 2 sqrt(n). Devices
// may lack float64, so the blocks are added up in float32.

/// Whether one thread's share of a reduction, of `terms` terms, is to be summed in blocks.
[[nodiscard]] bool is_long_sum(Reducer reducer, Expr term, Expr terms);

/// How many of a loop's `steps` make a block: a power of two.
[[nodiscard]] int64_t sum_block(Expr steps);

/// In C: after the last step of each block, moves the variable `sum` into the variable `blocks`.
[[nodiscard]] std::string end_of_block(const std::string& step, int64_t block,
                                       const std::string& blocks, const std::string& sum);

}  // namespace tw
