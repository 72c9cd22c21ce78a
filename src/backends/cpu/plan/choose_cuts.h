#pragma once

#include <span>
#include <vector>

#include "backends/cpu/plan/cost_model.h"
#include "backends/cpu/plan/plan.h"
#include "plan/ranges/outline.h"

namespace tw {

/// How one unit is cut into tasks. A chain is cut by rows alone.
struct Cut {
  int64_t down = 1;    ///< Parts of its rows.
  int64_t across = 1;  ///< Parts of its columns.
  double ns = 0;       ///< Of all of its tasks together.
};

/// A segment cut into units, and those into tasks. It decides speed, never results.
struct Cuts {
  std::vector<int> ends;  ///< Of each unit, among the outline's entries.
  std::vector<Cut> units;
  int workers = 1;
};

/// Chooses chains and tiles for one request, from the values of the outline's formulas alone. It
/// keeps its working space, so that it seldom allocates.
///
/// Each kind of kernel is costed once by itself, and once for each size of task in a chain. One
/// pass over the entries then keeps, for each size of task, the cheapest chain that is still open.
class CutChooser {
 public:
  [[nodiscard]] const Cuts& choose(const Outline& outline, std::span<const KernelInfo> kernels,
                                   std::span<const int64_t> values, const PlanOptions& options);

 private:
  class Costs;
  /// A chain at level `n` has `workers << n` tasks, or as many as it has shares.
  static constexpr int kMostLevels = 20;

  struct KindCost {
    Cut cut;               ///< When it is a unit by itself.
    double alone_ns = 0;   ///< From its start to its end, when so cut.
    double serial_ns = 0;  ///< On one worker.
    double enter_ns = 0;   ///< The extra cost of being the first kernel of a chain.
    double leave_ns = 0;   ///< That of being the last.
    double weights = 0;
  };
  /// The time of all of a kind's tasks at one level.
  struct LevelCost {
    double cold_ns = 0;  ///< Each task fetches the weights.
    double warm_ns = 0;  ///< Only a worker's first task does.
  };
  /// The last unit of the cheapest way to run some of the entries.
  struct Ending {
    double ns = 0;
    int begin = 0;
    Cut cut;
  };

  void choose_for(const Costs& costs, int workers, bool chains);
  void cost_kinds(const Costs& costs, int workers, int levels);

  std::vector<KindCost> kinds_;
  std::vector<LevelCost> levels_;  ///< By kind, and then by level.
  std::vector<Ending> endings_;    ///< For each number of entries.
  Cuts cuts_;
};

}  // namespace tw
