// Top-k against a stable sort.

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <numeric>

#include "backends/cpu/codegen/cpu_target.h"
#include "backends/cpu/compile_cpu.h"
#include "library/reservoir.h"
#include "ops/elementwise.h"
#include "ops/matmul.h"
#include "ops/search.h"
#include "runtime/program.h"
#include "support/check_model.h"
#include "support/compare.h"
#include "support/random.h"

namespace tw::test {
namespace {

using library::VectorSet;

Dims best_by_sorting(std::span<const float> scores, int64_t k, bool greatest) {
  const auto less = [](float a, float b) { return std::isnan(b) ? !std::isnan(a) : a < b; };
  Dims order(scores.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, [&](int64_t a, int64_t b) {
    return greatest ? less(scores[b], scores[a]) : less(scores[a], scores[b]);
  });
  order.resize(k);
  return order;
}

/// Small integers, whose sums are exact and often tie.
Tensor whole_numbers(Random& random, Dims dims) {
  Tensor tensor(DType::F32, std::move(dims));
  for (float& x : tensor.as<float>()) x = static_cast<float>(random.between(-4, 4));
  return tensor;
}

void add_special_values(Random& random, std::span<float> values, int64_t count) {
  for (; count > 0 && !values.empty(); --count) {
    values[random.below(std::ssize(values))] =
        random.pick<float>({NAN, -NAN, INFINITY, -INFINITY, -0.0F, 0.0F, 1e-44F});
  }
}

TEST(TopK, AReservoirKeepsWhatAStableSortPutsFirst) {
  for (const uint64_t seed : seeds(120)) {
    Random random(seed);
    const int64_t length = random.pick({1, 63, 64, 700, 3000});
    const int64_t k = std::min(length, random.pick<int64_t>({1, 2, 10, 100, 3000}));
    const bool greatest = random.one_in(2);
    Tensor tensor =
        random.one_in(2) ? whole_numbers(random, {length}) : random.tensor(DType::F32, {length});
    const std::span<float> scores = tensor.as<float>();
    if (random.one_in(3)) std::ranges::sort(scores);
    add_special_values(random, scores, random.pick<int64_t>({0, 5, 2 * length}));
    const Dims expected = best_by_sorting(scores, k, greatest);
    for (const VectorSet vectors : {VectorSet::Portable, VectorSet::Avx2, VectorSet::Avx512}) {
      if (vectors > library::widest_vector_set()) continue;
      std::vector<uint64_t> memory(library::Reservoir::words(k));
      library::Reservoir reservoir(memory.data(), k);
      reservoir.clear();
      const int64_t cut = random.below(length);
      reservoir.offer(scores.first(cut), 0, greatest, vectors);
      reservoir.offer(scores.subspan(cut), cut, greatest, vectors);
      std::ranges::sort(reservoir.best(), std::greater());
      Dims positions;
      for (const library::Contender contender : reservoir.best()) {
        positions.push_back(library::position_of(contender));
        const float score = library::score_of(contender, greatest);
        const float given = scores[positions.back()];
        EXPECT_TRUE(std::isnan(given)
                        ? std::isnan(score)
                        : score == given && std::signbit(score) == std::signbit(given));
      }
      EXPECT_EQ(positions, expected) << "seed " << seed;
    }
  }
}

/// The best items for some queries. The items are constant or fed, and k is fixed or open.
struct RandomRetrieval {
  static constexpr int64_t kDepth = 6;

  explicit RandomRetrieval(Random& random)
      : items(random.pick({2049, 4096, 9001, 17000})),
        k(random.pick({1, 7, 100, -1})),
        heads(random.pick({0, 0, 0, 2})),
        fixed_rows(random.pick({-1, -1, -1, 1, 5})),
        feeds_items(random.one_in(4)) {
    Builder builder;
    const Expr length = feeds_items ? symbol("I") : Expr(items);
    const Value queries = builder.input(
        "queries", {DType::F32, query_shape<Expr>(fixed_rows < 0 ? symbol("N") : fixed_rows)});
    const Value bias = builder.input("bias", {DType::F32, {length}});
    const Value wanted = builder.input("wanted", {DType::U8, {symbol("K")}});
    const Value table = feeds_items ? builder.input("items", {DType::F32, {length, kDepth}})
                                    : builder.constant(whole_numbers(random, {items, kDepth}));
    Value scores = ops::matmul(queries, table, false, true);
    if (random.one_in(6)) builder.output("products", scores);
    if (!random.one_in(4)) {
      scores = ops::map(scores, bias, [](Expr score, Expr shift) {
        return select(eq(shift, 4), -INFINITY, score * 0.5 + shift);
      });
    }
    if (random.one_in(6)) builder.output("scores", scores);
    const ops::Ranked best = ops::top_k(scores, k < 0 ? wanted.dim(0) : k, -1, random.one_in(2));
    builder.output("values", best.values);
    builder.output("positions", best.positions);
    graph = builder.finish();
  }

  template <typename Size>
  [[nodiscard]] std::vector<Size> query_shape(Size rows) const {
    if (heads > 0) return {rows, heads, kDepth};
    return {rows, kDepth};
  }

  [[nodiscard]] Tensors request(Random& random, int64_t rows) const {
    const int64_t length = feeds_items ? random.pick<int64_t>({100, 8192, items}) : items;
    const int64_t wanted = random.pick<int64_t>({0, 1, 33, length / 2, length});
    Tensors tensors = {whole_numbers(random, query_shape(fixed_rows < 0 ? rows : fixed_rows)),
                       whole_numbers(random, {length}), Tensor::zeros(DType::U8, {wanted})};
    add_special_values(random, tensors[0].as<float>(), random.one_in(3) ? 1 : 0);
    add_special_values(random, tensors[1].as<float>(), random.pick({0, 3}));
    if (feeds_items) tensors.push_back(whole_numbers(random, {length, kDepth}));
    return tensors;
  }

  int64_t items;
  int64_t k;
  int64_t heads;
  int64_t fixed_rows;
  bool feeds_items;
  Graph graph;
};

TEST(TopK, BesideAProductGivesTheInterpretersResults) {
  setenv("TILEWRIGHT_CHECK_PLANS", "1", 1);
  for (const uint64_t seed : seeds(16)) {
    Random random(seed);
    const RandomRetrieval model(random);
    Target target = cpu_target("");
    if (seed % 3 == 0)
      std::tie(target.vector_bytes, target.vector_registers) = std::pair(random.pick({16, 32}), 16);
    const auto executable =
        compile_for_cpu(model.graph,
                        {.threads = random.pick({1, 3}),
                         .refinement = random.pick({Refinement::AtOnce, Refinement::WhenRepeated})},
                        target);
    Tensors outputs;
    for (const int64_t rows : {1, 0, 8}) {
      const Tensors request = model.request(random, rows);
      executable->run(fenced(request, true), outputs);
      EXPECT_TRUE(same_results(interpret(model.graph, request), outputs, 0))
          << "seed " << seed << ", " << rows << " rows";
    }
  }
}

/// Checks some rows of more than one block, and that the memory is far less than their scores'.
void expect_many_rows_streamed(int64_t depth, int64_t items, const Target& target) {
  constexpr int64_t kRows = 301;
  constexpr int64_t kBest = 3;
  Random random(0);
  const Tensor table = whole_numbers(random, {depth, items});
  const Tensor queries = whole_numbers(random, {kRows, depth});
  Builder builder;
  const Value scores =
      ops::matmul(builder.input("q", {DType::F32, {symbol("N"), depth}}), builder.constant(table));
  builder.output("positions", ops::top_k(scores, kBest, 1, true).positions);
  const auto executable = compile_for_cpu(builder.finish(), {.threads = 1}, target);
  EXPECT_EQ(executable->program()->kernels[0].speed > 1, target.emulates_dots);
  Tensors outputs;
  EXPECT_LT(executable->run(Tensors{queries}, outputs).arena_bytes, kRows * items * 4 / 8);
  for (const int64_t row : {0, 149, 150, 300}) {
    std::vector<float> line(items);
    const float* const weights = table.as<float>().data();
    for (int64_t d = 0; d < depth; ++d) {
      const float factor = queries.as<float>()[row * depth + d];
      for (int64_t i = 0; i < items; ++i) line[i] += factor * weights[d * items + i];
    }
    EXPECT_TRUE(std::ranges::equal(outputs[0].as<int64_t>().subspan(row * kBest, kBest),
                                   best_by_sorting(line, kBest, true)));
  }
}

TEST(TopK, ManyRowsStoreNoScores) { expect_many_rows_streamed(2, 20000, cpu_target("")); }

TEST(TopK, BesideAProductOnAMatrixUnit) {
  Target target = cpu_target("");
  target.dots = DotSet::of_feature("amx-bf16");
  target.emulates_dots = true;
  expect_many_rows_streamed(64, 5001, target);
}

}  // namespace
}  // namespace tw::test
