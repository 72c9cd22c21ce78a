#pragma once

#include <cstdint>

#include "base/target.h"
#include "base/trace.h"

namespace tw {

// What this machine's CPU can do, measured with the vectors of a target that it can run.

/// The rate of independent multiply-adds in registers, on all threads together.
[[nodiscard]] double measure_peak_gflops(const Target& target, int threads, double seconds);

/// The rate of reading `bytes` of memory again and again, with a share for each thread.
[[nodiscard]] double measure_gb_per_s(const Target& target, int threads, int64_t bytes,
                                      double seconds);

/// Both, for a request that touches `footprint` bytes.
[[nodiscard]] Roofline measure_cpu_roofline(const Target& target, int workers, int64_t footprint);

}  // namespace tw
