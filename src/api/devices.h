#pragma once

#include <memory>

#include "api/options.h"
#include "base/executable.h"
#include "graph/graph.h"

namespace tw {

/// Throws UserError if an option names no device, or is out of range.
void check_device_options(const ModelOptions& options);

/// Makes `graph` ready to run on the device that `options` name.
[[nodiscard]] std::unique_ptr<Executable> make_executable(const Graph& graph,
                                                          const ModelOptions& options);

}  // namespace tw
