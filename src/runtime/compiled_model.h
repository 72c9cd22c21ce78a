#pragma once

#include <memory>

#include "base/executable.h"
#include "runtime/plan_cache.h"

namespace tw {

/// Makes a program callable from many threads. Each request in flight has its own frame and arena;
/// all share the code, the weights and the plans.
[[nodiscard]] std::unique_ptr<Executable> load_program(Program program,
                                                       PlanObserver observer = nullptr);

/// The program of an executable that `load_program` made, and null for any other.
[[nodiscard]] const Program* program_of(const Executable& executable);

}  // namespace tw
