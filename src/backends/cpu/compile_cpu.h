#pragma once

#include <memory>

#include "base/executable.h"
#include "base/target.h"
#include "compiler/options.h"
#include "compiler/tunable.h"

namespace tw {

/// Compiles a graph to machine code, once for all values of its symbolic sizes.
[[nodiscard]] std::unique_ptr<Executable> compile_for_cpu(const Graph& graph,
                                                          const CompileOptions& options);

/// The same for a target given in full, in place of `options.target`. Vectors wider than the
/// processor's still run, which is how one machine tests the schedules of another. With
/// `self_checks`, it does without the extensions that fail theirs.
[[nodiscard]] std::unique_ptr<Executable> compile_for_cpu(const Graph& graph,
                                                          const CompileOptions& options,
                                                          Target target, bool self_checks = false);

[[nodiscard]] Preferences cpu_preferences(const Target& target, const CompileOptions& options);

/// Gives what `compile_for_cpu` gives, from the user's cache folder if an earlier process left it
/// there.
///
/// The key is a hash of all that the compiler is given: the graph with its weights, the options,
/// the target and the release. Names and dates of files play no part, so no entry can go stale.
[[nodiscard]] std::unique_ptr<Executable> compile_through_cache(const Graph& graph,
                                                                const CompileOptions& options);

/// Runs the graph passes once. Each build then compiles only the kernels that it has not met under
/// the same picks, and shares packed weights with the builds before it.
[[nodiscard]] std::unique_ptr<Tunable> make_cpu_tunable(const Graph& graph,
                                                        const CompileOptions& options);

}  // namespace tw
