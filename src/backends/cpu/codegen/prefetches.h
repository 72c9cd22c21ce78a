#pragma once

#include "backends/cpu/codegen/loop_builder.h"

namespace tw {

// What a contraction prefetches at one step along K.
//
// Prefetches stay inside their buffer. One of a page that is not present cannot fault, but walks
// the page tables every time: on Zen 1, those past B's last panel made a GEMM 1.7 times as slow.

/// A GEMM's part of B's next panel. Every tile of rows reads the whole of the present panel, so
/// each fetches one share of the next, spread evenly over its steps. With K-blocking, a slab of
/// `terms` from `first` on takes the place of the panel.
[[nodiscard]] Prefetch next_panel_at(const LoopPoint& point, const Stage& stage,
                                     const Schedule::Prefetch& wanted, Expr first, Expr terms);

/// A GEMV's line of B, a few pages ahead of the one that it reads at `point`.
///
/// An Intel core gets more from memory the more pages it has open at once, because the hardware's
/// prefetcher follows each page on its own. So consecutive steps fetch from different pages.
[[nodiscard]] Prefetch stream_at(const LoopPoint& point, const Stage& stage,
                                 const Schedule::Stream& stream);

}  // namespace tw
