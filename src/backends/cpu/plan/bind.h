#pragma once

#include <span>
#include <vector>

#include "backends/cpu/plan/choose_cuts.h"
#include "plan/ranges/range_plan.h"

namespace tw {

/// Fills in a range plan's formulas for one request, and gives each task a worker. It analyses
/// nothing, and keeps its working space, so it takes a fraction of a microsecond for each call.
class Binder {
 public:
  /// Overwrites `plan`, whose memory it reuses. Requires `range` to be made from `cuts.ends`.
  void bind(const RangePlan& range, const Outline& outline, std::span<const KernelInfo> kernels,
            std::span<const int64_t> values, const Cuts& cuts, const PlanOptions& options,
            Plan& plan);

 private:
  class Writer;
  struct BoundUnit {
    int first_task = 0;
    int end_task = 0;
    int worker = 0;  ///< Its only one, or -1.
    double finish_ns = 0;
  };

  std::vector<BoundUnit> units_;
  std::vector<double> free_at_ns_;  ///< For each worker.
  Dims arena_offsets_;              ///< For each room.
  Dims scratch_offsets_;
  Dims counts_;
};

}  // namespace tw
