#pragma once

#include <span>

#include "backends/cpu/run/launch.h"

namespace tw {

/// Throws the error of a launch that failed. Which task fails first is a matter of timing, and a
/// library call counts rows from the start of its task. So this runs the segment's kernels again,
/// each whole and in order, and throws the first error that it meets: the same for every plan.
///
/// `bases` are those of the launch. It reads the segment's inputs, and writes its outputs.
[[noreturn]] void throw_first_error(const KernelFailure& failure, const Plan& plan,
                                    const Segment& segment, std::span<const KernelInfo> kernels,
                                    const Sizes& sizes, std::span<const uintptr_t> bases);

}  // namespace tw
