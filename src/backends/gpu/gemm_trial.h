#pragma once

#include "backends/gpu/vendor_gemm.h"

namespace tw {

enum class GemmVerdict : char { OursIsFaster = 'o', VendorIsFaster = 'v', VendorIsWrong = 'w' };

/// Runs one use of a plain GEMM both ways, in memory of its own: on the model's weights, and on
/// seeded random numbers for its other inputs. Only if the results agree are the two timed.
/// Throws UserError.
[[nodiscard]] GemmVerdict try_vendor_gemm(GpuRuntime& runtime, VendorGemm::Parts parts,
                                          const Segment& segment, int use, const Sizes& sizes);

}  // namespace tw
