#pragma once

#include <memory>

#include "base/executable.h"
#include "base/function_ref.h"
#include "graph/graph.h"

namespace tw::test {

/// Compares every scalar operation on `dtype`, and every cast from it, with its definition on
/// awkward values.
void check_operations(DType dtype, FunctionRef<std::unique_ptr<Executable>(const Graph&)> compile);

}  // namespace tw::test
