#pragma once

#include <memory>

#include "base/executable.h"
#include "runtime/program.h"

namespace tw {

/// Makes a program callable from many threads. Each request in flight has its own frame and arena;
/// all share the code, the weights and the plans.
[[nodiscard]] std::unique_ptr<Executable> load_program(Program program);

}  // namespace tw
