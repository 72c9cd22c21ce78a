#pragma once

namespace tw {

/// The most that the workers in use can do together. Zero where it is not known.
struct Roofline {
  double peak_gflops = 0;
  double cache_gb_per_s = 0;   ///< Limits all that a kernel reads and writes.
  double memory_gb_per_s = 0;  ///< Limits its weights, and the request's inputs and outputs.
};

}  // namespace tw
