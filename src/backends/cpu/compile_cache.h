#pragma once

#include <memory>

#include "base/executable.h"
#include "compiler/options.h"

namespace tw {

/// Gives what `compile_for_cpu` gives, from the user's cache folder if an earlier process left it
/// there.
///
/// The key is a hash of all that the compiler is given: the graph with its weights, the options,
/// the target and the release. Names and dates of files play no part, so no entry can go stale.
[[nodiscard]] std::unique_ptr<Executable> compile_through_cache(const Graph& graph,
                                                                const CompileOptions& options);

}  // namespace tw
