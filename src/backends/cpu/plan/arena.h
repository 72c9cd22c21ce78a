#pragma once

#include <optional>
#include <vector>

#include "backends/cpu/plan/assign.h"

namespace tw {

struct ArenaPlan {
  std::vector<int64_t> offsets;  ///< One a tensor; negative for those that are not in the arena.
  int64_t bytes = 0;
};

/// Places the tensors that pass between tasks in one arena, reusing dead tensors' bytes.
///
/// Ensures: tensors alive together never overlap, except that an output may take the place of an
///          input that its kernel reads for the last time, element for element. Offsets are
///          multiples of a cache line. Small tensors do not take bytes that, by the estimated
///          times, another worker is still reading, since that would make them wait.
///
/// A chain of equal-sized tensors on one worker needs at most two slots, however long it is.
[[nodiscard]] ArenaPlan plan_arena(const SizedSegment& sized, const std::vector<PlacedTask>& tasks);

struct ScratchPlan {
  /// For each tile and each of its parameters that lives in scratch: the offset of the tensor's
  /// first byte. Only some rows are there, so it can lie outside the scratch.
  std::vector<std::vector<std::optional<int64_t>>> origins;
  int64_t bytes = 0;
};

/// Places, in its worker's scratch, what only one task sees: its kernels' own buffers, and the rows
/// that it computes of each tensor that is not in the arena.
[[nodiscard]] ScratchPlan plan_scratch(const SizedSegment& sized, const PlacedTask& task,
                                       const ArenaPlan& arena);

}  // namespace tw
