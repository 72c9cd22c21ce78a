// Plans and launches of hand-written kernels, which ThreadSanitizer can see into.

#include "backends/cpu/run/launch.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <thread>

#include "backends/cpu/plan/bind.h"
#include "backends/cpu/run/plan_cache.h"
#include "support/random.h"

namespace tw::test {
namespace {

constexpr int64_t kWidth = 256;
constexpr int64_t kRowsPerSample = 8;

/// out[r] = 3 * a[r + shift] + b[r] + 1, where the shifted row stays within the sample.
template <int64_t kShift>
int mix_rows(void* const* buffers, const int64_t* scalars, Fault* /*fault*/) {
  const auto* a = static_cast<const uint32_t*>(buffers[0]);
  const auto* b = static_cast<const uint32_t*>(buffers[1]);
  auto* out = static_cast<uint32_t*>(buffers[2]);
  for (int64_t row = scalars[0]; row < scalars[1]; ++row) {
    const int64_t other =
        row - row % kRowsPerSample + std::min(row % kRowsPerSample + kShift, kRowsPerSample - 1);
    for (int64_t i = 0; i < kWidth; ++i)
      out[row * kWidth + i] = 3 * a[other * kWidth + i] + b[row * kWidth + i] + 1;
  }
  return 0;
}

/// out[r] = a[the row opposite] + b[r], which keeps no samples apart.
int mirror_rows(void* const* buffers, const int64_t* scalars, Fault* /*fault*/) {
  const auto* a = static_cast<const uint32_t*>(buffers[0]);
  const auto* b = static_cast<const uint32_t*>(buffers[1]);
  auto* out = static_cast<uint32_t*>(buffers[2]);
  const int64_t last = scalars[2] * kRowsPerSample - 1;
  for (int64_t row = scalars[0]; row < scalars[1]; ++row) {
    for (int64_t i = 0; i < kWidth; ++i)
      out[row * kWidth + i] = a[(last - row) * kWidth + i] + b[row * kWidth + i];
  }
  return 0;
}

/// A segment whose tensor 0 is the input, and whose other tensors are each one kernel's result.
class Model {
 public:
  explicit Model(int64_t samples) : samples_(samples) {
    sizes_.set(symbol("N"), samples);
    segment_.batch = symbol("N");
    add_tensor(true);
    const Expr row = var(0, rows_);
    add_kernel(mix_rows<0>, row, true);
    add_kernel(
        mix_rows<1>,
        row / kRowsPerSample * kRowsPerSample + min(row % kRowsPerSample + 1, kRowsPerSample - 1),
        false);
    add_kernel(mirror_rows, rows_ - 1 - row, false);
  }

  int add_kernel(KernelFunction function, Expr row_of_a, bool in_place) {
    const Expr column = var(1, kWidth);
    const Expr own = var(0, rows_) * kWidth + column;
    kernels_.push_back({.function = function,
                        .parameters = {{4, false, {row_of_a * kWidth + column}, {}, in_place},
                                       {4, false, {own}},
                                       {4, true, {own}}},
                        .grid = {rows_},
                        .granules = {1},
                        .row_axes = 1,
                        .sizes = {symbol("N")},
                        .work = rows_ * kWidth * 100});
    return static_cast<int>(kernels_.size()) - 1;
  }

  int add_use(int kernel, int a, int b, bool is_output) {
    const int result = add_tensor(is_output);
    segment_.uses.push_back({kernel, {{a}, {b}, {result}}});
    return result;
  }

  [[nodiscard]] Plan plan(int workers, int64_t private_bytes = 512 << 10,
                          bool whole_model = true) const {
    return make_plan(segment_, kernels_, sizes_,
                     {{.private_bytes = private_bytes}, workers, whole_model});
  }
  void check(const Plan& plan) const { check_plan(plan, segment_, kernels_, sizes_); }

  [[nodiscard]] Outline outline() const {
    return outline_segment(segment_, kernels_, UseOrder::DepthFirst);
  }
  [[nodiscard]] RangePlan range_plan(const std::vector<int>& ends) const {
    return make_range_plan(segment_, kernels_, outline(), ends, Overlap::SmallUnits);
  }
  void check(const RangePlan& plan) const { check_range_plan(plan, segment_, kernels_, outline()); }

  /// A range plan, checked and bound. `change` may overrule the cuts that the cost model chose.
  [[nodiscard]] Plan bound_plan(
      const PlanOptions& options, FunctionRef<void(Cuts&)> change = [](Cuts&) {}) const {
    const Outline facts = outline();
    Dims values;
    evaluate_formulas(facts, sizes_, values);
    CutChooser chooser;
    Cuts cuts = chooser.choose(facts, kernels_, values, options);
    change(cuts);
    const RangePlan range = range_plan(cuts.ends);
    check(range);
    Plan plan;
    Binder().bind(range, facts, kernels_, values, cuts, options, plan);
    return plan;
  }

  [[nodiscard]] std::span<const KernelInfo> kernels() const { return kernels_; }
  [[nodiscard]] SegmentStep step() const { return {segment_, {symbol("N")}}; }

  using Results = std::vector<std::vector<uint32_t>>;

  [[nodiscard]] Results run(Launch& launch) const {
    Results slots = fresh(slots_);
    std::vector<uintptr_t> bases(Place::kFirstSlot);
    for (auto& slot : slots) bases.push_back(reinterpret_cast<uintptr_t>(slot.data()));
    Tensor memory(DType::U8, {launch.memory_bytes()});
    EXPECT_FALSE(launch.run(bases, memory.data()).has_value());
    return slots;
  }

  /// One kernel after another, with no plan.
  [[nodiscard]] Results run_plainly() const {
    Results tensors = fresh(segment_.tensors.size());
    for (const KernelUse& use : segment_.uses) {
      std::vector<void*> buffers;
      for (const auto& operand : use.operands) buffers.push_back(tensors[operand.tensor].data());
      const std::vector<int64_t> scalars = {0, samples_ * kRowsPerSample, samples_};
      kernels_[use.kernel].function(buffers.data(), scalars.data(), nullptr);
    }
    Results slots;
    for (size_t i = 0; i < tensors.size(); ++i) {
      if (segment_.tensors[i].slot >= 0) slots.push_back(tensors[i]);
    }
    return slots;
  }

 private:
  int add_tensor(bool in_slot) {
    segment_.tensors.push_back({in_slot ? SegmentTensor::Home::Slot : SegmentTensor::Home::Arena,
                                rows_ * kWidth * 4, in_slot ? slots_++ : -1});
    return static_cast<int>(segment_.tensors.size()) - 1;
  }

  [[nodiscard]] Results fresh(size_t count) const {
    Results tensors(count, std::vector<uint32_t>(samples_ * kRowsPerSample * kWidth));
    for (size_t i = 0; i < tensors[0].size(); ++i) tensors[0][i] = i * 2654435761U;
    return tensors;
  }

  Expr rows_ = symbol("N") * kRowsPerSample;
  int64_t samples_;
  Sizes sizes_;
  Segment segment_;
  std::vector<KernelInfo> kernels_;
  int slots_ = 0;
};

Model random_segment(Random& random) {
  Model model(random.pick({1, 2, 5, 16}));
  const int count = static_cast<int>(random.between(2, 14));
  for (int made = 1; made <= count; ++made) {
    int a = random.one_in(3) ? random.below(made) : made - 1;
    const int b = random.one_in(2) ? random.below(made) : std::max(made - 2, 0);
    if (a == b && made > 1) a = (a + 1) % made;
    model.add_use(random.pick({0, 0, 1, 1, 1, 2}), a, b, made == count || random.one_in(6));
  }
  return model;
}

TEST(Launch, RandomPlansAreSoundAndGiveThePlainResults) {
  Launch launch;
  for (const uint64_t seed : seeds(120)) {
    SCOPED_TRACE(cat("seed ", seed));
    Random random(seed);
    const Model model = random_segment(random);
    const auto plan = std::make_shared<Plan>(model.plan(random.pick({1, 2, 3, 8, 16, 64}),
                                                        random.pick({4096, 64 << 10, 512 << 10}),
                                                        !random.one_in(4)));
    ASSERT_NO_THROW(model.check(*plan));
    launch.set_plan(plan);
    const Model::Results expected = model.run_plainly();
    for (int request = 0; request < 3; ++request) ASSERT_TRUE(model.run(launch) == expected);
  }
}

TEST(Launch, RangePlansAreSoundHoweverTheyAreCut) {
  Launch launch;
  for (const uint64_t seed : seeds(120)) {
    SCOPED_TRACE(cat("seed ", seed));
    Random random(seed);
    const Model model = random_segment(random);
    const auto cut_at_random = [&](Cuts& cuts) {
      if (random.one_in(3)) return;
      const int count = cuts.ends.back();
      cuts.ends.clear();
      cuts.units.clear();
      for (int end = 1; end <= count; ++end) {
        if (end < count && !random.one_in(3)) continue;
        cuts.ends.push_back(end);
        cuts.units.push_back({random.between(1, 9), random.between(1, 2)});
      }
    };
    const auto plan = std::make_shared<Plan>(model.bound_plan(
        {{.private_bytes = random.pick({4096, 512 << 10})}, random.pick({1, 2, 3, 8, 16, 64})},
        cut_at_random));
    ASSERT_NO_THROW(model.check(*plan));
    launch.set_plan(plan);
    ASSERT_TRUE(model.run(launch) == model.run_plainly());
  }
}

TEST(Launch, SeriesOfRunsGiveThePlainResultsWhoeverHasThePool) {
  Model model(4);
  for (int tensor = 0; tensor < 6; ++tensor) model.add_use(tensor % 3, tensor, 0, tensor == 5);
  const auto plan = std::make_shared<Plan>(model.plan(3));
  ASSERT_GT(plan->workers(), 1);
  const Model::Results expected = model.run_plainly();
  std::vector<std::jthread> callers;
  for (int caller = 0; caller < 2; ++caller) {
    callers.emplace_back([&] {
      Launch launch;
      for (int runs = 0; runs < 8; ++runs) {
        launch.set_plan(plan);
        const Launch::Series series(launch);
        // Each run has tensors of its own.
        for (int run = 0; run < runs; ++run) EXPECT_TRUE(model.run(launch) == expected);
      }
    });
  }
}

TEST(Launch, ManyCallersShareThePool) {
  Model model(16);
  for (int tensor = 0; tensor < 6; ++tensor) model.add_use(tensor % 3, tensor, 0, tensor == 5);
  const Model::Results expected = model.run_plainly();
  for (const int workers : {3, 16, 64}) {
    const auto plan = std::make_shared<Plan>(model.plan(workers));
    ASSERT_GT(plan->workers(), workers / 2);
    std::vector<std::jthread> callers;
    for (int caller = 0; caller < 4; ++caller) {
      callers.emplace_back([&] {
        Launch launch;
        launch.set_plan(plan);
        for (int request = 0; request < 10; ++request) EXPECT_TRUE(model.run(launch) == expected);
      });
    }
  }
}

std::atomic<int64_t> rows_done_meanwhile;
std::atomic<bool> saw_them_all;
constexpr int kIndependentKernels = 6;

int count_rows(void* const* buffers, const int64_t* scalars, Fault* fault) {
  mirror_rows(buffers, scalars, fault);
  rows_done_meanwhile += scalars[1] - scalars[0];
  return 0;
}

/// The tile with row 0 does not finish until all the independent kernels have.
int stall_first_tile(void* const* buffers, const int64_t* scalars, Fault* fault) {
  const auto give_up = std::chrono::steady_clock::now() + std::chrono::seconds(60);
  while (scalars[0] == 0 && !saw_them_all && std::chrono::steady_clock::now() < give_up) {
    saw_them_all = rows_done_meanwhile == kIndependentKernels * kRowsPerSample;
    std::this_thread::yield();
  }
  return mirror_rows(buffers, scalars, fault);
}

TEST(Launch, LaterIndependentTasksFinishWhileOneTileIsDelayed) {
  Model model(1);
  const Expr opposite = symbol("N") * kRowsPerSample - 1 - var(0, symbol("N") * kRowsPerSample);
  const int stalled =
      model.add_use(model.add_kernel(stall_first_tile, opposite, false), 0, 0, false);
  const int counting = model.add_kernel(count_rows, opposite, false);
  int independent = 0;
  for (int i = 0; i < kIndependentKernels; ++i)
    independent = model.add_use(counting, independent, 0, true);
  model.add_use(2, stalled, independent, true);

  Launch launch;
  launch.set_plan(std::make_shared<Plan>(model.plan(2)));
  ASSERT_EQ(launch.plan()->workers(), 2);
  EXPECT_EQ(launch.plan()->launches, 1);
  // The pool must have forgotten the callers of other tests.
  for (Team team; team.form(2, 2).members < 2; team.disband()) std::this_thread::yield();
  const Model::Results results = model.run(launch);
  EXPECT_TRUE(saw_them_all);
  EXPECT_TRUE(results == model.run_plainly());
}

Model mirror_chain(int64_t samples, int length) {
  Model model(samples);
  for (int tensor = 0; tensor < length; ++tensor) model.add_use(2, tensor, 0, tensor == length - 1);
  return model;
}

TEST(Plan, AChainOfAnyLengthNeedsTwoSlots) {
  const Plan plan = mirror_chain(1, 20).plan(1);
  EXPECT_EQ(plan.arena_bytes, 2 * kRowsPerSample * kWidth * 4);
}

TEST(Plan, MemoryDoesNotGrowWithABatchWhoseSamplesStayApart) {
  const auto memory_at = [](int64_t samples, bool exact) {
    Model model(samples);
    for (int tensor = 0; tensor < 12; ++tensor)
      model.add_use(1, tensor, std::max(tensor - 1, 0), tensor == 11);
    const Plan plan = exact ? model.plan(2) : model.bound_plan({.workers = 2});
    return plan.arena_bytes + 2 * plan.scratch_bytes;
  };
  for (const bool exact : {true, false})
    EXPECT_LE(memory_at(32768, exact), 2 * memory_at(4096, exact));
}

TEST(Plan, TheCheckerFindsRacesDeadlocksAndOverlaps) {
  const Model model = mirror_chain(16, 4);
  const Plan sound = model.plan(2);
  ASSERT_NO_THROW(model.check(sound));

  Plan unordered = sound;
  for (int task = 0; task < std::ssize(unordered.tasks); ++task) {
    unordered.tasks[task].wait_count = 0;
    unordered.last_tasks.push_back(task);
  }
  EXPECT_THROW(model.check(unordered), InternalError);

  Plan circular = sound;
  circular.waits[0] = static_cast<int>(circular.tasks.size()) - 1;
  EXPECT_THROW(model.check(circular), InternalError);

  Plan crowded = sound;
  for (Place& place : crowded.places) {
    if (place.base == Place::kArena) place.offset = 0;
  }
  EXPECT_THROW(model.check(crowded), InternalError);
}

TEST(RangePlan, SharesAreAsFineAsTheSubscriptsAllow) {
  Model model(1);
  int tensor = model.add_use(0, 0, 0, false);
  for (const int kernel : {0, 1, 2}) tensor = model.add_use(kernel, tensor, 0, kernel == 2);
  const Outline outline = model.outline();
  Shape shares;
  for (int entry = 1; entry <= 3; ++entry)
    shares.push_back(outline.formulas[outline.entries[entry].edges.at(0).shares]);
  EXPECT_TRUE(shares == (Shape{symbol("N") * kRowsPerSample, symbol("N"), 1})) << cat(shares);
}

TEST(RangePlan, TheCheckerFindsRacesOverlapsAndSharesThatMix) {
  const Model model = mirror_chain(1, 4);
  const RangePlan sound = model.range_plan({1, 2, 3, 4});
  ASSERT_NO_THROW(model.check(sound));

  RangePlan unordered = sound;
  unordered.units[1].waits.clear();
  unordered.units[0].awaited = false;
  EXPECT_THROW(model.check(unordered), InternalError);

  RangePlan crowded = sound;
  for (RangePlan::Address& address : crowded.addresses) {
    if (address.place.base == Place::kArena) address.room = 0;
  }
  EXPECT_THROW(model.check(crowded), InternalError);

  RangePlan cramped = sound;
  cramped.arena[0].bytes.clear();
  EXPECT_THROW(model.check(cramped), InternalError);

  RangePlan chained = model.range_plan({4});
  ASSERT_NO_THROW(model.check(chained));
  const Outline outline = model.outline();
  std::erase_if(chained.units[0].shares,
                [&](Formula count) { return outline.formulas[count] == 1; });
  EXPECT_THROW(model.check(chained), InternalError);
}

TEST(PlanCache, OnlyASizeThatKeepsComingGetsAnExactPlan) {
  const Model model = mirror_chain(1, 3);
  const PlanSources sources{.outlines = {model.outline()}};
  const SegmentStep step = model.step();
  std::vector<int64_t> planned;
  const auto note = [&](const Plan&, const SegmentStep&, std::span<const KernelInfo>,
                        const Sizes& sizes) { planned.push_back(sizes(symbol("N"))); };
  {
    PlanCache cache(model.kernels(), sources, 1, note);
    const auto send = [&](int64_t samples) {
      Sizes sizes;
      sizes.set(symbol("N"), samples);
      cache.count_run(step, {samples}, sizes, 1e6);
    };
    for (int request = 0; request < 5000; ++request) send(request % 50 + 1);
    const auto give_up = std::chrono::steady_clock::now() + std::chrono::seconds(60);
    while (cache.find_exact(step, {77}) == nullptr && std::chrono::steady_clock::now() < give_up)
      send(77);
  }
  EXPECT_EQ(planned, std::vector<int64_t>{77});
}

}  // namespace
}  // namespace tw::test
