#pragma once

#include <memory>

#include "base/executable.h"
#include "runtime/program.h"

namespace tw {

/// Makes a program callable from many threads. Each request in flight has its own frame and arena;
/// all share the code, the weights and the plans.
///
/// If the code has a `device_memory`, inputs may be device tensors. A result may then be one too,
/// but only where `outputs` held one, or a `device_placeholder`.
[[nodiscard]] std::unique_ptr<Executable> load_program(Program program);

}  // namespace tw
