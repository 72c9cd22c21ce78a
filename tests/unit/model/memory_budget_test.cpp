// Random graphs in the least memory that they can run in, against the reference interpreter.

#include "load/memory_budget.h"

#include <cstdlib>

#include "backends/cpu/compile_cpu.h"
#include "base/error.h"
#include "support/compare.h"
#include "support/random.h"
#include "support/random_graph.h"

namespace tw::test {
namespace {

/// Runs every request, unless the budget is refused. Returns the budget that the refusal advises.
int64_t run_within(const RandomModel& model, int64_t budget) {
  const ModelOptions options{.compile = {.threads = 2}, .memory_budget = budget};
  const std::unique_ptr<Executable> executable =
      make_budgeted(model.graph, options,
                    [&](const Graph& graph) { return compile_for_cpu(graph, options.compile); });
  Tensors outputs;
  for (const Tensors& request : model.requests) {
    const Tensors expected = interpret(model.graph, request);
    // The third runs the integer program's plan, and the fourth finds that plan's weights in place.
    for (int repeat = 0; repeat < 4; ++repeat) {
      try {
        EXPECT_LE(executable->run(request, outputs).arena_bytes, budget);
      } catch (const UserError& error) {
        return 1024 * std::stol(error.fix().substr(error.fix().rfind(' ')));
      }
      EXPECT_TRUE(same_results(expected, outputs)) << "repeat " << repeat;
    }
  }
  return budget;
}

TEST(MemoryBudget, RandomGraphsRunInTheBudgetThatARefusalAdvises) {
  for (const uint64_t seed : seeds(12)) {
    const RandomModel model = random_model(seed);
    SCOPED_TRACE(cat("seed ", seed, ":\n", brief_text(model.graph)));
    for (int64_t budget = 0, advised = 1024; advised != budget;) {
      ASSERT_GT(advised, budget);
      budget = advised;
      advised = run_within(model, budget);
    }
  }
}

}  // namespace
}  // namespace tw::test
