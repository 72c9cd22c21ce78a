#pragma once

#include "plan/segment.h"

namespace tw {

// A kernel's rows, and a tensor's bytes, can be cut into a number of equal, consecutive *shares*:
// the samples of a batch, the heads of attention, the tokens of a sentence. What is proved here
// holds for every value of the sizes.

/// The number of a kernel's rows, and of its columns, in granules.
[[nodiscard]] Expr rows_of(const KernelInfo& kernel);
[[nodiscard]] Expr columns_of(const KernelInfo& kernel);

/// Whether `shares` divides both the kernel's rows and the tensor, and each share of the rows
/// touches only the same share of the tensor through this parameter. It then also holds for every
/// divisor of `shares`. The parameter points at byte `first` of a tensor of `bytes`.
[[nodiscard]] bool stays_in_share(const KernelInfo& kernel, size_t parameter, int64_t first,
                                  Expr bytes, Expr shares);

/// The most shares for which `stays_in_share` can be proved of a reader of what `writer` wrote.
/// It is at least 1.
[[nodiscard]] Expr finest_shares(const KernelInfo& reader, size_t parameter, int64_t first,
                                 Expr bytes, const KernelInfo& writer);

/// The value of a size when every symbol has a middling one. It only ranks alternatives.
[[nodiscard]] double nominal_value(Expr size);

}  // namespace tw
