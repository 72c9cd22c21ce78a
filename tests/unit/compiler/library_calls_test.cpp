// Library calls as tasks, and the order of steps, against the reference interpreter.

#include <algorithm>
#include <cstdlib>

#include "backends/cpu/compile_cpu.h"
#include "base/strings.h"
#include "graph/builder.h"
#include "graph/text_form.h"
#include "library/hashing.h"
#include "ops/elementwise.h"
#include "ops/gather.h"
#include "ops/reduction.h"
#include "ops/search.h"
#include "runtime/program.h"
#include "support/compare.h"
#include "support/random.h"

namespace tw::test {
namespace {

class LibraryTasks : public testing::Test {
 protected:
  static void SetUpTestSuite() { setenv("TILEWRIGHT_CHECK_PLANS", "1", 1); }

  /// One graph on one worker and on several, from each kind of plan.
  static std::vector<std::unique_ptr<Executable>> builds_of(const Graph& graph) {
    std::vector<std::unique_ptr<Executable>> builds;
    builds.push_back(compile_for_cpu(graph, {.level = 0, .threads = 1}));
    for (const Refinement plans : {Refinement::Never, Refinement::AtOnce}) {
      builds.push_back(
          compile_for_cpu(graph, {.threads = 5, .tile_bytes = 4096, .refinement = plans}));
    }
    return builds;
  }

  static void expect_right(Executable& build, const Graph& graph, const Tensors& inputs) {
    Tensors outputs;
    build.run(inputs, outputs);
    const StringScope texts;  // The interpreter needs one, and a compiled program does not.
    const Tensors expected = interpret(graph, inputs);
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (outputs[i].dtype() != DType::String) {
        EXPECT_TRUE(same_results({expected[i]}, {outputs[i]})) << "output " << i;
        continue;
      }
      ASSERT_EQ(outputs[i].dims(), expected[i].dims());
      for (int64_t k = 0; k < outputs[i].size(); ++k)
        ASSERT_EQ(string_at(outputs[i], k), string_at(expected[i], k));
    }
  }

  static std::string error_of(Executable& build, const Tensors& inputs) {
    try {
      Tensors outputs;
      build.run(inputs, outputs);
    } catch (const UserError& error) {
      return error.cause();
    }
    return "no error";
  }
};

Tensor numerals(Random& random, const Dims& dims, int most_words = 1) {
  std::vector<std::string> texts(element_count(dims));
  for (std::string& text : texts) {
    for (int64_t words = most_words == 1 ? 1 : random.below(most_words); words > 0; --words)
      text += cat(random.below(40), ' ');
  }
  return string_tensor(dims, texts);
}

Value call_on(const LibraryCall& call, Value x, DType result) {
  return x.builder().add(call, {x}, {{result, x.shape()}})[0];
}

int64_t steps_that_work(const Executable& build) {
  return std::ranges::count_if(build.program()->main.steps, [](const Step& step) {
    return std::holds_alternative<SegmentStep>(step.action) ||
           std::holds_alternative<LibraryStep>(step.action);
  });
}

TEST_F(LibraryTasks, CallsOfKnownSizesShareOneSegmentWithKernels) {
  Random random(0);
  Builder builder;
  const Value x = builder.input("x", {DType::String, {symbol("N"), 3}});
  const Value word = call_on({"strip_strings"}, x, DType::String);
  const Tensor keys = string_tensor({3}, std::vector<std::string>{"7", "11", "30"});
  const Value found =
      builder.add(LibraryCall{"find_keys"},
                  {builder.constant(keys), builder.constant(library::index_keys(keys)), word},
                  {{DType::I64, x.shape()}})[0];
  const Value bucket = ops::map(call_on({"fingerprint"}, word, DType::U64),
                                [](Expr hash) { return cast(DType::I64, hash % 50); });
  const Value table = builder.constant(random.tensor(DType::F32, {50, 16}));
  const Value rows = ops::gather(table, bucket, 0, ops::NegativeIndices::Refuse);
  const Value printed =
      call_on({"format_numbers", {0, -1, -1, 'f'}}, ops::add(found, bucket), DType::String);
  builder.output("sums", call_on({"cumulative_sum", {1, 0, 0}}, rows, DType::F32));
  builder.output("down", call_on({"cumulative_sum", {0, 0, 1}}, found, DType::I64));
  builder.output("text", builder.add(LibraryCall{"join_strings", {}, {}, {"+"}}, {printed},
                                     {{DType::String, {x.dim(0)}}})[0]);
  const Graph graph = builder.finish();

  for (const auto& build : builds_of(graph)) {
    EXPECT_EQ(steps_that_work(*build), 1);
    for (const int64_t batch : {1, 0, 900, 7, 333})
      expect_right(*build, graph, {numerals(random, {batch, 3})});
  }
}

/// Each feature is split into words, of which the odd numbers are kept, and then the distinct ones.
Graph ragged_features(int count) {
  Builder builder;
  const Value space = builder.constant(string_tensor({}, std::vector<std::string>{""}));
  for (int feature = 0; feature < count; ++feature) {
    const Value x = builder.input(cat('x', feature), {DType::String, {symbol(cat('N', feature))}});
    const Expr words = builder.fresh_symbol();
    const std::vector<Value> parts =
        builder.add(LibraryCall{"split_strings", {-1, 0, 0}}, {x, space},
                    {{DType::I64, {words, 2}}, {DType::String, {words}}, {DType::I64, {2}}});
    const Value numbers =
        call_on({"parse_numbers", {static_cast<int64_t>(DType::I64)}}, parts[1], DType::I64);
    const Value odd =
        ops::compress(numbers, ops::map(numbers, [](Expr n) { return eq(n % 2, 1); }), 0);
    const Expr distinct = builder.fresh_symbol();
    const Value firsts = builder.add(
        LibraryCall{"unique", {0}}, {odd},
        {{DType::I64, {distinct}}, {DType::I64, odd.shape()}, {DType::I64, {distinct}}})[0];
    for (const Value result :
         {parts[0], parts[1], parts[2], ops::gather(odd, firsts, 0, ops::NegativeIndices::Refuse)})
      builder.output(cat('y', builder.graph().outputs().size()), result);
  }
  return builder.finish();
}

TEST_F(LibraryTasks, StepsDoNotGrowWithTheFeatures) {
  Random random(1);
  const Graph graph = ragged_features(3);
  for (const auto& build : builds_of(graph)) {
    EXPECT_EQ(steps_that_work(*build), 6);
    for (const int64_t batch : {600, 0, 1, 50}) {
      expect_right(*build, graph,
                   {numerals(random, {batch}, 9), numerals(random, {2}, 9),
                    numerals(random, {batch / 2}, 3)});
    }
  }
}

TEST_F(LibraryTasks, TheErrorIsThatOfTheFirstBadElementOfTheFirstBadNode) {
  Builder builder;
  const Value x = builder.input("x", {DType::String, {symbol("N")}});
  const Value ids = call_on({"parse_numbers", {static_cast<int64_t>(DType::I64)}}, x, DType::I64);
  const Value table = builder.constant(Tensor::zeros(DType::F32, {5, 64}));
  builder.output("y", ops::gather(table, ids, 0, ops::NegativeIndices::Refuse));
  const Graph graph = builder.finish();

  constexpr int64_t kRows = 4000;
  for (const auto& build : builds_of(graph)) {
    std::vector<std::string> texts(kRows, "1");
    std::fill(texts.begin() + 1999, texts.end(), "9");
    EXPECT_NE(error_of(*build, {string_tensor({kRows}, texts)}).find("index 9 at position 1999 "),
              std::string::npos);
    std::fill(texts.begin() + 2999, texts.end(), "one");
    EXPECT_NE(error_of(*build, {string_tensor({kRows}, texts)})
                  .find("on input 'x': 'one' at position 2999 "),
              std::string::npos);
    expect_right(*build, graph, {string_tensor({kRows}, std::vector<std::string>(kRows, "4"))});
  }
}

TEST_F(LibraryTasks, NothingThatReliesOnARequirementRunsBeforeIt) {
  // $5 reads K rows of $2, and could run a round before L is known.
  const Graph graph = parse_graph(R"(
    $0: bool[N] = input 'mask' defines N
    $1: int64[K,1] = call 'nonzero' ($0) [] [] [] defines K
    $2: int64[4] = input 'four'
    $3: bool[K] = map $1[i0,0] < 4
    $4: int64[L,1] = call 'nonzero' ($3) [] [] [] defines L
    require K == L 'too far'
    $5: bool[K] = map 0 < $2[checked_index('Gather', $1[i0,0], 0, 4, i0)]
    $6: int64[M,1] = call 'nonzero' ($5) [] [] [] defines M
    output 'y' = $6
  )");
  for (const auto& build : builds_of(graph)) {
    const Tensor four = ints({4}, {1, 0, 1, 1});
    const auto mask = [](const Dims& flags) { return Tensor::of_ints(DType::Bool, {6}, flags); };
    expect_right(*build, graph, {mask({1, 1, 0, 1, 0, 0}), four});
    Tensors outputs;
    EXPECT_THROW(build->run(Tensors{mask({1, 1, 0, 1, 0, 1}), four}, outputs), SizeError);
  }
}

}  // namespace
}  // namespace tw::test
