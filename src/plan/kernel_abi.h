#pragma once

#include <cstdint>

namespace tw {

/// What a failed check saw.
struct Fault {
  int64_t value = 0;
  int64_t lowest = 0;
  int64_t extent = 0;
  int64_t position = 0;
};

/// Computes one box of a kernel's grid.
///
/// `buffers` has an address for each parameter. `scalars` has the begin and end of each grid axis,
/// and then the kernel's sizes. Returns 0, or else stops at the first failed check, fills in
/// `fault` and returns that check's number, counted from 1.
using KernelFunction = int (*)(void* const* buffers, const int64_t* scalars, Fault* fault);

}  // namespace tw
