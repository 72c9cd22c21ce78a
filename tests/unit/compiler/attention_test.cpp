// Streamed attention against the reference interpreter.

#include <cstdlib>

#include "backends/cpu/codegen/cpu_target.h"
#include "backends/cpu/compile_cpu.h"
#include "runtime/program.h"
#include "support/check_model.h"
#include "support/compare.h"
#include "support/random_attention.h"

namespace tw::test {
namespace {

TEST(Attention, RandomMasksHeadsAndPastsGiveTheInterpretersResults) {
  setenv("TILEWRIGHT_CHECK_PLANS", "1", 1);
  for (const uint64_t seed : seeds(16)) {
    Random random(seed);
    const RandomAttention model(random);
    Target target = cpu_target("");
    if (seed % 3 == 0)
      std::tie(target.vector_bytes, target.vector_registers) = std::pair(random.pick({16, 32}), 16);
    const auto executable =
        compile_for_cpu(model.graph,
                        {.threads = random.pick({1, 3}),
                         .refinement = random.pick({Refinement::AtOnce, Refinement::WhenRepeated})},
                        target);
    Tensors outputs;
    for (const auto& [steps, past] :
         {std::pair(1, 0), {1, 300}, {2, 47}, {0, 5}, {3, 0}, {37, 60}, {131, 0}}) {
      SCOPED_TRACE(cat("seed ", seed, ", ", steps, " steps after ", past, ", mask ",
                       static_cast<int>(model.mask)));
      const Tensors request = model.request(random, steps, past);
      executable->run(fenced(request, true), outputs);
      EXPECT_TRUE(same_results(interpret(model.graph, request), outputs, model.tolerance()));
    }
  }
}

TEST(Attention, MemoryGrowsLinearlyWithTheSequence) {
  for (const uint64_t seed : seeds(6)) {
    Random random(seed);
    const RandomAttention model(random);
    const auto executable = compile_for_cpu(model.graph, {.threads = 1});
    Tensors outputs;
    const Tensors request = model.request(random, 700, 0);
    const int64_t linear = 3 * request[0].size() / model.depth * (model.columns + 4) * 4;
    EXPECT_LT(executable->run(request, outputs).arena_bytes, linear + (128 << 10))
        << "seed " << seed;
  }
}

}  // namespace
}  // namespace tw::test
