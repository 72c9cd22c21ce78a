// A prefetch outside its buffer changes no result, so only the loop IR shows it.

#include <gtest/gtest.h>

#include <algorithm>
#include <array>

#include "backends/cpu/codegen/cpu_target.h"
#include "backends/cpu/codegen/default_schedule.h"
#include "backends/cpu/codegen/lower.h"
#include "backends/cpu/codegen/tile_for_cpu.h"
#include "backends/cpu/compile_cpu.h"
#include "compiler/build_program.h"
#include "expr/sizes.h"
#include "expr/traverse.h"
#include "ops/matmul.h"

namespace tw::test {
namespace {

/// Follows the first and the last iteration of every loop.
struct PrefetchWalk {
  Sizes sizes;
  std::vector<Expr> vars = std::vector<Expr>(kMaxVars);
  std::vector<int64_t> offsets;

  [[nodiscard]] int64_t value_of(Expr expr) const { return sizes(substitute(expr, vars)); }

  void walk(const Block& block) {
    for (const Stmt& statement : block) {
      if (const auto* loop = std::get_if<For>(&statement.what)) {
        const int64_t begin = value_of(loop->begin);
        const int64_t span = value_of(loop->end) - 1 - begin;
        if (span < 0) continue;
        for (const int64_t at : {begin, begin + span / loop->step * loop->step}) {
          vars[loop->var] = at;
          walk(loop->body);
        }
      } else if (const auto* branch = std::get_if<If>(&statement.what)) {
        walk(value_of(branch->condition) != 0 ? branch->if_true : branch->if_false);
      } else if (const auto* let = std::get_if<Let>(&statement.what)) {
        vars[let->var] = substitute(let->value, vars);
      } else if (const auto* prefetch = std::get_if<Prefetch>(&statement.what)) {
        offsets.push_back(value_of(prefetch->offset));
      }
    }
  }
};

TEST(Prefetches, StayInsideThePackedWeights) {
  // A GEMM, one with K-blocking, and a GEMV whose weights are too large for a cache.
  for (const auto& [rows, terms, columns] :
       {std::array<int64_t, 3>{32, 384, 384}, {32, 4096, 128}, {1, 2048, 1536}}) {
    Builder builder;
    Tensor weights = Tensor::zeros(DType::F32, {terms, columns});
    weights.set(1, Scalar::of_float(1));
    builder.output("y", ops::matmul(builder.input("x", {DType::F32, {rows, terms}}),
                                    builder.constant(weights)));
    const Graph graph = builder.finish();
    const Target target = cpu_target("cpu:x86-64-v3");
    KernelTable kernels(cpu_tiler(target, {}));
    Dump dump("");
    (void)build_program(graph, {}, cpu_preferences(target, {}), kernels, dump);
    ASSERT_EQ(kernels.count(), 1);

    const Kernel& kernel = kernels.tiled(0).kernel;
    Choices choices(kernels.picks(0));
    const LoopNest nest = lower_to_loops(kernel, default_schedule(kernel, target, choices), target);
    PrefetchWalk whole_grid;
    for (size_t axis = 0; axis < kernel.granules.size(); ++axis) {
      whole_grid.sizes.set(nest.scalars[2 * axis], 0);
      whole_grid.sizes.set(nest.scalars[2 * axis + 1],
                           kernel.stages[0].extents[axis].as_int().value());
    }
    whole_grid.walk(nest.body);
    ASSERT_FALSE(whole_grid.offsets.empty()) << terms;
    EXPECT_GE(std::ranges::min(whole_grid.offsets), 0) << terms;
    EXPECT_LT(std::ranges::max(whole_grid.offsets), terms * columns) << terms;
  }
}

}  // namespace
}  // namespace tw::test
