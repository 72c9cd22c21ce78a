#pragma once

#include <string>
#include <vector>

#include "graph/directives.h"
#include "kernel/schedule.h"

namespace tw {

/// Why a schedule cannot be lowered.
struct Objection {
  /// The decision that is at fault.
  enum class About : uint8_t { Step, Order, Kind, Accumulators, Operand, Prefetch };

  About about = About::Step;
  int loop = -1;      ///< Its position in the schedule, if one loop is at fault.
  std::string cause;  ///< With `loop`, a sentence that lacks that loop as its subject.
  std::string fix;
};

/// Who shares the iterations of a loop.
enum class Binding : uint8_t { None, Workers, Threads };

/// The directives, if any, that last made, moved, marked or staged a loop: errors point at them.
struct DirectedLoop {
  std::string name;
  Binding binding = Binding::None;
  const Directive* made = nullptr;
  const Directive* moved = nullptr;
  const Directive* marked = nullptr;  ///< Unrolled, vectorized or bound it.
  const Directive* staged = nullptr;
};

struct DirectedSchedule {
  Schedule schedule;
  std::vector<DirectedLoop> loops;  ///< One for each of `schedule.loops()`.
  SourcePlace place;                ///< Takes the blame where no loop does.

  /// Throws a UserError that points at the directive behind an objection.
  [[noreturn]] void refuse(const Objection& objection) const;
};

/// Follows `kernel.directives`: fuses the axes that they fuse, makes the loops that are bound to
/// workers the grid, and returns the loops. Whether those can be lowered is for the target to say.
///
/// Requires: the kernel is fresh from `build_kernel`, and its graph from `select_schedules`.
/// Throws a UserError that points at a directive if no target could follow it.
[[nodiscard]] DirectedSchedule follow_directives(Kernel& kernel);

}  // namespace tw
