#pragma once

#include "custom/ranges.h"

namespace tw::custom {

/// Turns the names in one of a statement's schedules into the numbers of loops. `body` is what the
/// statement computes. Whether a target can follow the steps is found when the node is compiled.
///
/// Ensures: the result `is_well_formed`. Throws Mistake.
[[nodiscard]] UserSchedule resolve_schedule(const ScheduleSyntax& schedule,
                                            const Statement& statement, const Space& space,
                                            Expr body, const Evaluator& evaluator,
                                            const SourceText& source);

}  // namespace tw::custom
