#pragma once

#include <vector>

#include "base/trace.h"
#include "runtime/program.h"

namespace tw {

/// For each use in a segment: the FLOPs and bytes of one call on its whole grid.
[[nodiscard]] std::vector<Trace::Call> whole_calls(const Segment& segment,
                                                   std::span<const KernelInfo> kernels,
                                                   const Sizes& sizes);

/// Records one task of a library step. `call` has its worker, times and bytes.
void trace_library_call(Trace& trace, const LibraryStep::Member& member, Trace::Call call);

}  // namespace tw
