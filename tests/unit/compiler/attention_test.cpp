// Streamed attention against the reference interpreter.

#include <algorithm>
#include <cmath>
#include <cstdlib>

#include "backends/cpu/codegen/cpu_target.h"
#include "backends/cpu/compile_cpu.h"
#include "ops/attention.h"
#include "ops/elementwise.h"
#include "ops/matmul.h"
#include "ops/slicing.h"
#include "runtime/program.h"
#include "support/check_model.h"
#include "support/compare.h"
#include "support/random.h"

namespace tw::test {
namespace {

enum class Mask : uint8_t { None, Causal, Sliding, Lengths, Given, Count };

/// Grouped attention over a past and some new steps, with every size but the heads' open.
struct RandomAttention {
  explicit RandomAttention(Random& random)
      : groups(random.pick({1, 2})),
        heads(groups * random.pick({1, 1, 3})),
        depth(random.pick({4, 20, 32, 64})),
        columns(random.pick({depth, depth, int64_t{7}})),
        mask(static_cast<Mask>(random.below(static_cast<int>(Mask::Count)))) {
    Builder builder;
    const Expr batch = symbol("N");
    const Expr steps = symbol("S");
    const Expr past = symbol("P");
    const auto input = [&](const char* name, Shape shape) {
      return builder.input(name, {DType::F32, std::move(shape)});
    };
    const auto with_past = [&](const char* name, const char* old_name, int64_t width) {
      const Value now = input(name, {batch, groups, steps, width});
      return ops::concat({input(old_name, {batch, groups, past, width}), now}, 2);
    };
    const Value query = input("q", {batch, heads, steps, depth});
    const Value key = with_past("k", "past_k", depth);
    const Value value = with_past("v", "past_v", columns);
    const Value lengths = builder.input("lengths", {DType::I64, {batch}});
    const Value given = input("bias", {batch, 1, steps, past + steps});

    const double penalty = random.pick({-1e4, -3.4028235e38, double{-INFINITY}, double{-INFINITY}});
    const Value rule = builder.compute(given.shape(), [&](const Indices& i) {
      const Expr behind = i[2] + past - i[3];
      const Expr is_seen = mask == Mask::Lengths  ? lt(cast(DType::I64, i[3]), lengths(i[0]))
                           : mask == Mask::Causal ? le(0, behind)
                                                  : le(0, behind) & lt(behind, 9);
      return select(is_seen, constant(DType::F32, 0), penalty);
    });
    const int zeros = random.below(3);
    const ops::Attention attention = ops::attend(query, key, value,
                                                 {.softcap = random.one_in(4) ? 3.0 : 0.0,
                                                  .bias = mask == Mask::None    ? Value()
                                                          : mask == Mask::Given ? given
                                                                                : rule,
                                                  .zero_masked_rows = zeros == 1});
    const Value numbers =
        ops::map(attention.weights, [](Expr w) { return select(ne(w, w), 0.0, w); });
    builder.output(
        "y", ops::merge_heads(zeros == 2 ? ops::matmul(numbers, ops::repeat_heads(value, heads))
                                         : attention.output));
    graph = builder.finish();
  }

  Tensors request(Random& random, int64_t steps, int64_t past) const {
    const int64_t batch = random.pick({1, 2});
    const auto floats = [&](Dims dims) { return random.tensor(DType::F32, std::move(dims), 2); };
    // A sample may have no key at all.
    Dims lengths(batch);
    for (int64_t& length : lengths) length = random.one_in(4) ? 0 : random.between(0, past + steps);
    Tensors tensors = {
        floats({batch, heads, steps, depth}),   floats({batch, groups, steps, depth}),
        floats({batch, groups, past, depth}),   floats({batch, groups, steps, columns}),
        floats({batch, groups, past, columns}), ints({batch}, lengths),
        floats({batch, 1, steps, past + steps})};
    for (float& bias : tensors.back().as<float>()) bias = bias > 0 ? -INFINITY : bias;
    if (random.one_in(2)) {
      Tensor& spoilt = tensors[random.below(5)];
      if (spoilt.size() > 0)
        spoilt
            .as<float>()[spoilt.size() - 1 - random.below(std::min<int64_t>(spoilt.size(), 200))] =
            NAN;
    }
    return tensors;
  }

  int64_t groups;
  int64_t heads;
  int64_t depth;
  int64_t columns;
  Mask mask;
  Graph graph;
};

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
      // A penalty of 1e4 leaves a row that has no key only three digits.
      EXPECT_TRUE(same_results(interpret(model.graph, request), outputs,
                               model.mask == Mask::Lengths ? 1e-3 : 1e-5));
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
