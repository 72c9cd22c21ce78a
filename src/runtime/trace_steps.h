#pragma once

#include <vector>

#include "base/trace.h"
#include "runtime/program.h"

namespace tw {

/// For each use in a segment: the FLOPs and bytes of one call on its whole grid.
[[nodiscard]] std::vector<Trace::Call> whole_calls(const Segment& segment,
                                                   std::span<const KernelInfo> kernels,
                                                   const Sizes& sizes);

/// Records a library step that has just ended, with its results in `slots`.
void trace_library_call(Trace& trace, const Step& step, std::span<const Tensor> slots,
                        int64_t start_ns);

}  // namespace tw
