// The search, on a make-believe back end whose kernels advance a make-believe clock; the CPU's
// candidates, on random graphs; and the database.

#include "tune/tuner.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <cmath>

#include "backends/cpu/compile_cpu.h"
#include "base/parallel.h"
#include "base/text.h"
#include "base/trace.h"
#include "config/tuning_database.h"
#include "support/random.h"
#include "support/random_graph.h"
#include "tune/search.h"

namespace tw::tune {
namespace {

/// Each of three kernels has a width, by rule 4, and a depth, by rule 2.
struct World final : Tunable {
  double now = 0;
  double noise = 0.05;
  test::Random random{1};
  /// In milliseconds, for a request of so many rows.
  std::function<double(int kernel, int64_t width, int64_t depth, int64_t rows)> time;
  std::function<bool(int kernel, int64_t width)> is_wrong = [](int, int64_t) { return false; };
  /// Time that is spent outside every kernel.
  std::function<double(int64_t width)> waiting = [](int64_t) { return 0; };
  PicksByKernel database;

  static Candidate candidate_for(const Picks& picks) {
    Choices choices(picks);
    (void)choices.pick("width", 4, {1, 2, 3, 5, 6, 7, 8});
    (void)choices.pick("depth", 2, {1, 3, 4});
    return {choices.made()};
  }

  struct Build final : Executable {
    Build(World& world, PicksByKernel picks, bool exposed) : world(world), exposed(exposed) {
      for (const std::string& key : world.kernel_keys()) made.push_back(candidate_for(picks[key]));
    }

    RequestStats run(std::span<const Tensor> inputs, std::vector<Tensor>& outputs) override {
      int64_t faults = 0;
      for (int kernel = 0; kernel < kernel_count(); ++kernel) {
        const int64_t width = made[kernel].choices[0].value;
        const double ms =
            world.time(kernel, width, made[kernel].choices[1].value, inputs[0].size()) *
            (1 + world.random.real(-world.noise, world.noise));
        world.now += 1e-3 * (ms + world.waiting(width));
        faults += exposed && world.is_wrong(kernel, width) ? 1 : 0;
        if (Trace* const trace = Trace::current()) {
          if (std::ssize(trace->groups) == kernel) trace->groups.push_back({kernel});
          trace->calls.push_back({.group = kernel, .end_ns = std::llround(1e6 * ms)});
        }
      }
      outputs = {Tensor(DType::U8, {faults, 0})};
      return {};
    }
    [[nodiscard]] int kernel_count() const override { return static_cast<int>(made.size()); }

    World& world;
    bool exposed;
    std::vector<Candidate> made;
  };

  [[nodiscard]] std::string machine() const override { return "make-believe"; }
  [[nodiscard]] std::vector<std::string> kernel_keys() const override { return {"0", "1", "2"}; }
  [[nodiscard]] std::optional<Candidate> consider(int /*kernel*/,
                                                  const Picks& picks) const override {
    return candidate_for(picks);
  }
  std::unique_ptr<Executable> build(const PicksByKernel& picks) override {
    return std::make_unique<Build>(*this, picks, false);
  }
  std::unique_ptr<Executable> build_exposed(const PicksByKernel& picks) override {
    return std::make_unique<Build>(*this, picks, true);
  }

  Outcome tune(double budget, bool from_plain = false) {
    const auto save = [this](const PicksByKernel& picks) {
      for (const auto& [key, values] : picks) database[key] = values;
    };
    return tune_kernels(*this, {.requests = {{Tensor(DType::U8, {1})}, {Tensor(DType::U8, {2})}},
                                .saved = database,
                                .from_plain = from_plain,
                                .clock = [this] { return now; },
                                .deadline = now + budget,
                                .save = save,
                                .progress = [](const std::string&) {}});
  }
};

double bowl(int64_t width, int64_t depth, int64_t best_width, int64_t best_depth) {
  return 1 +
         0.15 * static_cast<double>(std::abs(width - best_width) + std::abs(depth - best_depth));
}

TEST(Tuner, FindsEachKernelsBestAndLeavesTinyOnesAlone) {
  World world;
  world.time = [](int kernel, int64_t width, int64_t depth, int64_t) {
    return kernel == 0 ? bowl(width, depth, 7, 3)
                       : bowl(width, depth, 2, 2) * (kernel == 1 ? 1 : 1e-3);
  };
  const Outcome outcome = world.tune(20);
  EXPECT_EQ(world.database,
            (PicksByKernel{{"0", {{"width", 7}, {"depth", 3}}}, {"1", {{"width", 2}}}}));
  EXPECT_EQ(outcome.kernels, 2);
  EXPECT_NEAR(outcome.timings[0].before / outcome.timings[0].tuned, 1.45, 0.05);
  EXPECT_TRUE(world.tune(20).saved.empty());
}

TEST(Tuner, DropsOnlyTheCandidatesThatGiveOtherResults) {
  World world;
  world.time = [](int, int64_t width, int64_t depth, int64_t) { return bowl(width, depth, 8, 2); };
  world.is_wrong = [](int kernel, int64_t width) { return kernel == 1 && width > 6; };
  EXPECT_GE(world.tune(20).wrong, 2);
  EXPECT_EQ(world.database,
            (PicksByKernel{{"0", {{"width", 8}}}, {"1", {{"width", 6}}}, {"2", {{"width", 8}}}}));
}

TEST(Tuner, SavesNoNoiseAndKeepsToItsBudget) {
  World world;
  world.noise = 0.2;
  world.time = [](int, int64_t, int64_t, int64_t) { return 1; };
  EXPECT_GT(world.tune(3).candidates, 20);
  EXPECT_TRUE(world.database.empty());
  EXPECT_LT(world.now, 3.1);
}

TEST(Tuner, SavesNothingThatSlowsTheWholeModelOrOneRequest) {
  World waits;
  waits.time = [](int, int64_t width, int64_t depth, int64_t) { return bowl(width, depth, 8, 2); };
  waits.waiting = [](int64_t width) { return width == 4 ? 0 : 1; };
  (void)waits.tune(20);
  EXPECT_TRUE(waits.database.empty());

  World trades;
  trades.time = [](int, int64_t width, int64_t, int64_t rows) {
    return width == 4 ? 1 : rows == 1 ? 0.5 : 1.05;
  };
  (void)trades.tune(20);
  EXPECT_TRUE(trades.database.empty());
}

TEST(Tuner, ClimbsFromThePlainestScheduleWithoutSavingTheWayThere) {
  World world;
  world.time = [](int, int64_t width, int64_t depth, int64_t) { return bowl(width, depth, 4, 2); };
  const Outcome::Timing timing = world.tune(20, true).timings[0];
  EXPECT_GT(timing.start, 1.5 * timing.before);
  EXPECT_NEAR(timing.tuned / timing.before, 1, 0.02);
  EXPECT_TRUE(world.database.empty());
}

TEST(CostModel, CarriesWhatOneKernelShowsOverToAnother) {
  const World world;
  CostModel model;
  KernelSearch first(world, 0, {});
  EXPECT_NE(first.propose(model), (Picks{{"width", 7}}));
  first.record({{"width", 7}}, -0.3, model);
  EXPECT_EQ(KernelSearch(world, 1, {}).propose(model), (Picks{{"width", 7}}));
}

TEST(TuningDatabase, WritersAtOnceEachReplaceOnlyTheirOwnKernels) {
  const std::string path = cat(testing::TempDir(), "tuning-", getpid(), ".db");
  parallel_for(2, 2, [&](int writer, int /*thread*/) {
    for (int64_t rows = 1; rows <= 5; ++rows)
      write_tuning_database(path, "here", {{cat(writer), {{cat("choice ", rows), rows}}}});
  });
  write_tuning_database(path, "there", {{"0", {{"rows", 2}}}, {"1", {{"rows", 3}}}});
  write_tuning_database(path, "there", {{"0", {}}});
  const Picks last = {{"choice 5", 5}};
  EXPECT_EQ(read_tuning_database(path),
            (TunedPicks{{"here", {{"0", last}, {"1", last}}}, {"there", {{"1", {{"rows", 3}}}}}}));
  unlink(path.c_str());
}

Picks random_picks(const Tunable& tunable, int kernel, test::Random& random) {
  Candidate candidate = tunable.consider(kernel, {}).value();
  for (size_t i = 0; i < candidate.choices.size(); ++i) {
    const Choice& choice = candidate.choices[i];
    Picks picks = candidate.picks();
    picks[choice.name] = choice.values[random.below(std::ssize(choice.values))];
    candidate = tunable.consider(kernel, picks).value_or(candidate);
  }
  return candidate.picks();
}

TEST(CpuCandidates, GiveTheSameBitsInEveryKernel) {
  size_t departures = 0;
  for (const uint64_t seed : test::seeds(10)) {
    const test::RandomModel model = test::random_model(seed);
    const auto tunable = make_cpu_tunable(model.graph, {.threads = 2});
    test::Random random(seed);
    PicksByKernel picks;
    int kernel = 0;
    for (const std::string& key : tunable->kernel_keys())
      departures += (picks[key] = random_picks(*tunable, kernel++, random)).size();
    const std::vector<Tensor> expected = results_of(*tunable->build_exposed({}), model.requests);
    EXPECT_GE(expected.size(), model.requests.size() * model.graph.outputs().size());
    EXPECT_TRUE(are_identical(results_of(*tunable->build_exposed(picks), model.requests), expected))
        << "seed " << seed;
  }
  EXPECT_GT(departures, 10U);
}

}  // namespace
}  // namespace tw::tune
