// The planners of memory tiers, on small random problems.

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <map>

#include "plan/tiers/greedy.h"
#include "plan/tiers/integer_program.h"
#include "plan/tiers/placement.h"
#include "support/random.h"

namespace tw::test {
namespace {

using Kind = TierTensor::Kind;

/// Each step reads the last result, and perhaps an older tensor or a new one from slow memory.
TierProblem random_problem(Random& random, int steps, int most_tensors) {
  TierProblem problem{.load_ns_per_byte = random.real(0.5, 2),
                      .store_ns_per_byte = random.real(1, 4),
                      .contention = random.pick({0.0, 0.5})};
  const auto add = [&](Kind kind) {
    problem.tensors.push_back({random.between(1, 9) * 10, kind});
    return problem.tensor_count() - 1;
  };
  for (int index = 0; index < steps; ++index) {
    TierStep step{random.pick({5.0, 60.0, 300.0}), random.pick({0, 10})};
    const int known = problem.tensor_count();
    if (known > 0) step.reads.push_back(known - 1);
    if (known > 1 && !random.one_in(3)) step.reads.push_back(random.below(known - 1));
    if (known + steps - index < most_tensors && !random.one_in(3))
      step.reads.push_back(add(random.pick({Kind::Weights, Kind::Weights, Kind::Input})));
    step.writes = {add(index + 1 == steps || random.one_in(6) ? Kind::Output : Kind::Result)};
    problem.capacity = std::max(problem.capacity, problem.footprint(step));
    problem.steps.push_back(step);
  }
  problem.capacity += random.pick({0, 20, 60});
  return problem;
}

/// Tries every move of every tensor in every step. Plans that leave the same tensors in each
/// memory are merged, which loses none that could be best.
class ExhaustiveSearch {
 public:
  explicit ExhaustiveSearch(const TierProblem& problem)
      : problem_(problem), writers_(problem.writers()) {}

  double best_ns() {
    const unsigned weights = of_kind(Kind::Weights);
    for (unsigned pinned = 0; pinned <= weights; ++pinned) {
      if ((pinned & ~weights) == 0) next_[{pinned, weights | of_kind(Kind::Input), pinned}] = 0;
    }
    for (step_ = 0; step_ < problem_.step_count(); ++step_) {
      for (const auto& [state, ns] : std::exchange(next_, {})) {
        before_ = state;
        choose(0, {.after = {0, state.saved, state.pinned},
                   .bytes = problem_.steps[step_].workspace_bytes,
                   .ns = ns});
      }
    }
    double best = INFINITY;
    for (const auto& [state, ns] : next_) {
      if ((of_kind(Kind::Output) & ~state.saved) == 0) best = std::min(best, ns);
    }
    return best;
  }

 private:
  /// Sets of tensors, as bits.
  struct State {
    unsigned held = 0;
    unsigned saved = 0;
    unsigned pinned = 0;
    auto operator<=>(const State&) const = default;
  };
  struct Partial {
    State after;
    unsigned early = 0;  ///< Kept or loaded.
    unsigned needed_early = 0;
    int64_t bytes = 0;
    double ns = 0;
    double overlapped_ns = 0;
  };

  [[nodiscard]] unsigned of_kind(Kind kind) const {
    unsigned set = 0;
    for (int tensor = 0; tensor < problem_.tensor_count(); ++tensor)
      set |= problem_.tensors[tensor].kind == kind ? 1U << tensor : 0;
    return set;
  }

  void finish(const Partial& done) {
    if ((done.needed_early & ~done.early) != 0) return;
    const double computing =
        problem_.steps[step_].compute_ns + problem_.contention * done.overlapped_ns;
    double& best = next_.try_emplace(done.after, INFINITY).first->second;
    best = std::min(best, done.ns + std::max(computing, done.overlapped_ns));
  }

  void choose_saving(int tensor, Partial so_far) {
    choose(tensor + 1, so_far);
    if ((before_.saved >> tensor & 1) != 0) return;
    so_far.after.saved |= 1U << tensor;
    (writers_[tensor] == step_ ? so_far.ns : so_far.overlapped_ns) +=
        static_cast<double>(problem_.tensors[tensor].bytes) * problem_.store_ns_per_byte;
    choose(tensor + 1, so_far);
  }

  void choose(int tensor, const Partial& so_far) {
    if (so_far.bytes > problem_.capacity) return;
    if (tensor == problem_.tensor_count()) return finish(so_far);
    const unsigned bit = 1U << tensor;
    const int writer = writers_[tensor];
    const bool is_read = std::ranges::count(problem_.steps[step_].reads, tensor) > 0;
    if (!is_read && writer != step_ && (before_.pinned & bit) == 0) choose(tensor + 1, so_far);

    Partial held = so_far;
    held.after.held |= bit;
    held.bytes += problem_.tensors[tensor].bytes;
    if (writer == step_) return choose_saving(tensor, held);
    Partial early = held;
    early.early |= bit;
    if ((before_.held & bit) != 0) return choose_saving(tensor, early);
    if ((before_.saved & bit) != 0) {
      const double ns =
          static_cast<double>(problem_.tensors[tensor].bytes) * problem_.load_ns_per_byte;
      early.ns += ns;
      choose(tensor + 1, early);
      Partial prefetched = held;
      prefetched.overlapped_ns += ns;
      if (!is_read) choose(tensor + 1, prefetched);
    }
    if (writer < 0 || writer > step_ || !is_read) return;
    for (const int operand : problem_.steps[writer].reads) held.needed_early |= 1U << operand;
    held.bytes += problem_.steps[writer].workspace_bytes;
    held.ns += problem_.steps[writer].compute_ns;
    choose(tensor + 1, held);
  }

  const TierProblem& problem_;
  std::vector<int> writers_;
  int step_ = 0;
  State before_;
  std::map<State, double> next_;
};

TEST(Tiers, TheIntegerProgramMatchesExhaustiveSearch) {
  int better_than_greedy = 0;
  for (const uint64_t seed : seeds(60)) {
    Random random(seed);
    const TierProblem problem = random_problem(random, 5, 8);
    const TierPlan greedy = plan_greedily(problem);
    const std::optional<TierPlan> plan = plan_optimally(problem, greedy, 30);
    ASSERT_TRUE(plan) << "this test needs the program cbc";
    const double ns = time_of(problem, *plan).value();
    EXPECT_NEAR(ns, ExhaustiveSearch(problem).best_ns(), 1e-4 * ns) << "seed " << seed << '\n'
                                                                    << print_moves(problem, *plan);
    better_than_greedy += ns < 0.999 * time_of(problem, greedy).value() ? 1 : 0;
  }
  EXPECT_GT(better_than_greedy, 0);
}

TEST(Tiers, WhatIsLargeAndCheapIsComputedAgain) {
  // Tensor 1 is needed first and last, and has no room beside the workspace of step 2.
  const TierProblem problem{
      .tensors = {{10, Kind::Input}, {80}, {10}, {10}, {10, Kind::Output}},
      .steps = {{5, 0, {0}, {1}}, {5, 0, {1}, {2}}, {5, 70, {2}, {3}}, {5, 0, {1, 3}, {4}}},
      .capacity = 110,
      .load_ns_per_byte = 1,
      .store_ns_per_byte = 2};
  const TierPlan plan = plan_optimally(problem, plan_greedily(problem), 30).value();
  EXPECT_EQ(plan[3][1].arrival, Arrival::Recomputed);
  EXPECT_DOUBLE_EQ(time_of(problem, plan).value(), ExhaustiveSearch(problem).best_ns());
}

TEST(Tiers, WithoutASolverThereIsNoOptimalPlan) {
  Random random(0);
  const TierProblem problem = random_problem(random, 5, 8);
  setenv("TILEWRIGHT_CBC", "/no/such/solver", 1);
  EXPECT_FALSE(place_optimally(problem, 1));
  unsetenv("TILEWRIGHT_CBC");
}

TEST(Tiers, PlacedPlansFitWithTheirHoles) {
  for (const uint64_t seed : seeds(200)) {
    SCOPED_TRACE(seed);
    Random random(seed);
    const TierProblem problem = random_problem(random, 20, 40);
    const PlacedTiers placed = place_greedily(problem);
    ASSERT_TRUE(time_of(problem, placed.plan));
    for (int step = 0; step < problem.step_count(); ++step) {
      std::vector<int> owners(problem.capacity);
      const auto claim = [&](int64_t offset, int64_t bytes) {
        for (int64_t byte = offset; byte < offset + bytes; ++byte) ++owners.at(byte);
      };
      claim(placed.steps[step].workspace, problem.steps[step].workspace_bytes);
      for (int tensor = 0; tensor < problem.tensor_count(); ++tensor) {
        const Arrival arrival = placed.plan[step][tensor].arrival;
        const int64_t offset = placed.steps[step].offsets[tensor];
        if (arrival != Arrival::Absent) claim(offset, problem.tensors[tensor].bytes);
        if (arrival != Arrival::Kept || step == 0) continue;
        ASSERT_EQ(offset, placed.steps[step - 1].offsets[tensor]);
      }
      ASSERT_EQ(std::ranges::max(owners), 1);
    }
  }
}

}  // namespace
}  // namespace tw::test
