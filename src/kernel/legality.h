#pragma once

#include <optional>
#include <string>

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

/// Tests any schedule at all for one stage of a tiled kernel. If there is no objection,
/// `lower_to_loops` accepts it, and gives code of a bounded size that computes the stage.
[[nodiscard]] std::optional<Objection> find_objection(const Kernel& kernel, const Stage& stage,
                                                      const Schedule& schedule);

/// The part of that test that concerns the steps, the order and the kinds of the loops alone.
[[nodiscard]] std::optional<Objection> find_malformed_loop(const Stage& stage,
                                                           const Schedule& schedule);

}  // namespace tw
