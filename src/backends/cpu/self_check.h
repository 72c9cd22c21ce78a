#pragma once

#include "base/target.h"

namespace tw {

/// Whether a small GEMM, compiled to `dot`, gives the interpreter's result on this machine. It runs
/// in a child process, so an instruction that traps only fails the check.
[[nodiscard]] bool passes_self_check(const DotInstruction& dot, const Target& target);

/// `target`, less the extension of each of `used` that has never run on a real processor and now
/// fails its self-check. Each is checked once in a process.
[[nodiscard]] Target without_failing(Target target, DotSet used);

}  // namespace tw
