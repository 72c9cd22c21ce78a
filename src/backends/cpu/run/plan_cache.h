#pragma once

#include <functional>
#include <future>
#include <list>
#include <memory>
#include <mutex>
#include <vector>

#include "backends/cpu/plan/plan.h"
#include "plan/ranges/range_plan.h"
#include "runtime/program.h"

namespace tw {

/// What a CPU's plans are made from, besides the program.
struct PlanSources {
  PlanOptions options;
  std::vector<Outline> outlines;  ///< One a segment. Without them, every plan is exact.
};

/// Called with each new exact plan, before it first runs.
using PlanObserver =
    std::function<void(const Plan&, const SegmentStep&, std::span<const KernelInfo>, const Sizes&)>;

/// The plans that all the requests of a program share. It keeps a few of each kind for each
/// segment, however many sizes arrive. Safe to call from many threads.
///
/// Two environment variables are for those who work on the planner. TILEWRIGHT_CHECK_PLANS puts
/// every plan through its checker. TILEWRIGHT_PLANS, `range` or `exact`, allows only that kind.
class PlanCache {
 public:
  PlanCache(std::span<const KernelInfo> kernels, const PlanSources& sources, int segment_count,
            PlanObserver observer);
  PlanCache(const PlanCache&) = delete;
  PlanCache& operator=(const PlanCache&) = delete;
  ~PlanCache();

  const std::span<const KernelInfo> kernels;
  const PlanSources& sources;

  [[nodiscard]] bool checks_plans() const { return checks_plans_; }
  [[nodiscard]] Refinement refinement() const { return refinement_; }

  /// The range plan whose units end at these entries of the segment's outline.
  [[nodiscard]] std::shared_ptr<const RangePlan> range_plan(const SegmentStep& step,
                                                            const std::vector<int>& ends);

  /// The exact plan for these sizes, or null. `key` is the values of the step's symbols.
  [[nodiscard]] std::shared_ptr<const Plan> find_exact(const SegmentStep& step, const Dims& key);
  /// The same, but makes the plan now if there is none.
  [[nodiscard]] std::shared_ptr<const Plan> make_exact(const SegmentStep& step, const Dims& key,
                                                       const Sizes& sizes);

  /// Counts a run of a range plan, and starts on an exact one in the background once these sizes
  /// have come often enough to repay it.
  void count_run(const SegmentStep& step, const Dims& key, const Sizes& sizes, double ns);

 private:
  template <typename Key, typename Value>
  using Recent = std::list<std::pair<Key, Value>>;  ///< Latest first.

  struct Demand {
    int64_t runs = 0;
    double ns = 0;
  };
  struct SegmentPlans {
    Recent<std::vector<int>, std::shared_ptr<const RangePlan>> ranges;
    Recent<Dims, std::shared_ptr<const Plan>> exact;
    Recent<Dims, Demand> demands;
    /// Divides the time that counts towards an exact plan. It doubles whenever one evicts another,
    /// so that no pattern of sizes keeps the planner busy.
    double patience = 1;
  };

  PlanObserver observer_;
  bool checks_plans_;
  Refinement refinement_;

  std::mutex mutex_;  ///< Never held while planning.
  std::vector<SegmentPlans> segments_;
  std::future<void> refining_;
};

}  // namespace tw
