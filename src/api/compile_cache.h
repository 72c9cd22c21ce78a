#pragma once

#include <memory>

#include "compiler/compile.h"
#include "io/mapped_file.h"

namespace tw {

/// Gives what `compile` gives, from the user's cache folder if an earlier process left it there.
///
/// The key is a hash of all that the compiler is given: the graph with its weights, the options,
/// the target and the release. Names and dates of files play no part, so no entry can go stale.
[[nodiscard]] std::unique_ptr<Executable> compile_through_cache(const Graph& graph,
                                                                const CompileOptions& options);

/// Gives what `map_file` gives, for a model. That copies a file into memory, and this maps the
/// cache's own copy, so weights that a cached program holds
/// in packed form take no memory a second time.
[[nodiscard]] MappedFile read_through_cache(const std::string& path);

}  // namespace tw
