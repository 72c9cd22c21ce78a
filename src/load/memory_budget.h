#pragma once

#include <memory>

#include "base/executable.h"
#include "base/function_ref.h"
#include "config/options.h"

namespace tw {

/// Makes `graph` ready to run within `options.memory_budget`. `compile` is given the graph, or one
/// that leaves its large tables in slow memory, and ignores the budget.
///
/// The result runs one request at a time. If rows are proved to stay apart, it runs a batch in the
/// slices that the cost model likes best.
[[nodiscard]] std::unique_ptr<Executable> make_budgeted(
    const Graph& graph, const ModelOptions& options,
    FunctionRef<std::unique_ptr<Executable>(const Graph&)> compile);

/// `options` without the passes that hoist work from loops, whose results a budget must hold whole.
[[nodiscard]] ModelOptions for_budget(const Graph& graph, ModelOptions options);

}  // namespace tw
