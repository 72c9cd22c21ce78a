#pragma once

#include <optional>
#include <span>

#include "expr/expr.h"

namespace tw {

/// After how many points the values of `bodies` repeat along `axis`, a variable: 1 if none uses it,
/// `U` if they use only `axis % U`, as reads of a tiled or broadcast tensor do. The result is never
/// more than the axis's extent, unless it is a constant. Nothing if no repeat can be proved.
[[nodiscard]] std::optional<Expr> period_along(Expr axis, std::span<const Expr> bodies);

/// Whether an axis is long enough for a period to save much. Open sizes are taken to be large.
[[nodiscard]] bool saves_work(Expr extent, Expr period);

}  // namespace tw
