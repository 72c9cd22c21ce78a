// The passes that tidy a graph, each as text before and after.

#include "base/error.h"
#include "graph/text_form.h"
#include "graph/verify.h"
#include "passes/common_subexpressions.h"
#include "passes/dead_code.h"
#include "passes/fold_constants.h"
#include "passes/fold_scales.h"
#include "passes/fold_shape_arithmetic.h"
#include "passes/order_for_memory.h"
#include "passes/unify_symbols.h"
#include "support/compare.h"

namespace tw::test {
namespace {

void expect_rewrite(Graph (*pass)(const Graph&), std::string_view before, std::string_view after) {
  const Graph result = pass(parse_graph(before));
  verify(result);
  EXPECT_EQ(print_graph(result), print_graph(parse_graph(after)));
}

void expect_unchanged(Graph (*pass)(const Graph&), std::string_view text) {
  expect_rewrite(pass, text, text);
}

TEST(DeadCode, KeepsInputsRequiresAndDefiners) {
  expect_rewrite(dead_code, R"(
      $0: float32[N] = input 'unused' defines N
      $1: int64[] = input 'count'
      $2: float32[N] = map exp($0[i0])
      read_size ($1) defines A
      read_size ($1) defines B
      read_size ($1) defines C
      require B < 9 'too many'
      $3: float32[A] = map float32(1)
      output 'y' = $3)",
                 R"(
      $0: float32[N] = input 'unused' defines N
      $1: int64[] = input 'count'
      read_size ($1) defines A
      read_size ($1) defines B
      require B < 9 'too many'
      $3: float32[A] = map float32(1)
      output 'y' = $3)");
}

TEST(CommonSubexpressions, MergesNodesAndTheirOrigins) {
  expect_rewrite(common_subexpressions, R"(
      $0: float32[1] = input 'x'
      $1: float32[1] = constant {0.0}
      $2: float32[1] = constant {0.0}
      $3: float32[1] = constant {-0.0}
      $4: float32[1] = map $0[0] + $1[0] from 'Add' 'a'
      $5: float32[1] = map $0[0] + $2[0] from 'Add' 'b'
      $6: float32[1] = map $4[0] * $5[0] + $3[0]
      output 'y' = $6)",
                 R"(
      $0: float32[1] = input 'x'
      $1: float32[1] = constant {0.0}
      $3: float32[1] = constant {-0.0}
      $4: float32[1] = map $0[0] + $1[0] from 'Add' 'a', 'Add' 'b'
      $6: float32[1] = map $4[0] * $4[0] + $3[0]
      output 'y' = $6)");
}

TEST(CommonSubexpressions, KeepsTheFirstOfChecksThatDifferOnlyInName) {
  expect_rewrite(common_subexpressions, R"(
      $0: int64[1] = input 'id'
      $1: float32[4] = input 'x'
      $2: float32[1] = map $1[checked_index('first', index($0[0]), 0, 4, 0)]
      $3: float32[1] = map $1[checked_index('second', index($0[0]), 0, 4, 0)]
      $4: float32[1] = map $1[checked_index('narrower', index($0[0]), 0, 3, 0)]
      $5: float32[1] = map $2[0] * $3[0] + $4[0]
      output 'y' = $5)",
                 R"(
      $0: int64[1] = input 'id'
      $1: float32[4] = input 'x'
      $2: float32[1] = map $1[checked_index('first', index($0[0]), 0, 4, 0)]
      $4: float32[1] = map $1[checked_index('narrower', index($0[0]), 0, 3, 0)]
      $5: float32[1] = map $2[0] * $2[0] + $4[0]
      output 'y' = $5)");
}

TEST(CommonSubexpressions, DropsTheConditionOfASelectWhoseArmsBecomeOne) {
  expect_rewrite(common_subexpressions, R"(
      $0: bool[2] = input 'c'
      $1: float32[2] = input 'x'
      $2: float32[2] = map exp($1[i0])
      $3: float32[2] = map exp($1[i0])
      $4: float32[2] = map select($0[i0], $2[i0], $3[i0])
      output 'y' = $4)",
                 R"(
      $0: bool[2] = input 'c'
      $1: float32[2] = input 'x'
      $2: float32[2] = map exp($1[i0])
      $4: float32[2] = map $2[i0]
      output 'y' = $4)");
}

TEST(FoldConstants, MakesLiteralsAndDropsRepeatedAxes) {
  expect_rewrite(fold_constants, R"(
      $0: float32[N,2] = input 'x' defines N
      $1: float32[2] = constant {1, 2}
      $2: float32[N,2] = map float32(3)
      $3: float32[N,2] = map $1[i1] * $2[i0,i1]
      $4: float32[N,2] = map $0[i0,i1] * $2[i0,i1] + $3[i0,i1]
      output 'y' = $4
      output 'rows' = $3)",
                 R"(
      $0: float32[N,2] = input 'x' defines N
      $1: float32[2] = constant {3, 6}
      $2: float32[N,2] = map $0[i0,i1] * 3 + $1[i1]
      $3: float32[N,2] = map $1[i1]
      output 'y' = $2
      output 'rows' = $3)");
}

TEST(FoldConstants, LeavesLargeResultsAsExpressions) {
  expect_unchanged(fold_constants, R"(
      $0: float32[2] = constant {1, 2}
      $1: float32[1000000000] = map $0[i0%2]
      $2: bool[4096,4096] = map i0 < i1
      output 'tiled' = $1
      output 'mask' = $2)");
}

TEST(FoldConstants, SharesReshapedTensors) {
  const Graph graph = parse_graph(
      "$0: int32[4] = constant {1, 2, 3, 4}  $1: int32[2,2] = map $0[i0*2+i1]  output 'y' = $1");
  EXPECT_EQ(fold_constants(graph).nodes().at(0).as<Constant>()->tensor.data(),
            graph.nodes()[0].as<Constant>()->tensor.data());
}

TEST(FoldConstants, KeepsChecksThatMayFail) {
  const std::string gather = R"(
      $1: float32[2] = constant {5, 5}
      $2: float32[1] = map $1[checked_index('Gather', $0[0], 0, 2, 0)]
      output 'y' = $2)";
  EXPECT_THROW(
      (void)interpret(fold_constants(parse_graph("$0: int64[1] = constant {2}" + gather)), {}),
      UserError);
  EXPECT_THROW((void)interpret(fold_constants(parse_graph("$0: int64[1] = input 'id'" + gather)),
                               {ints({1}, {2})}),
               UserError);
}

TEST(FoldConstants, LearnsSizesFromConstantData) {
  expect_rewrite(fold_constants, R"(
      $0: int64[] = constant {2}
      read_size ($0) defines S
      require S < 9 'too many'
      $1: int64[S] = map int64(i0 + S)
      output 'y' = $1)",
                 "$0: int64[2] = constant {2, 3}  output 'y' = $0");
}

TEST(FoldShapeArithmetic, ReplacesTensorsOfSizesAndTheirSymbols) {
  expect_rewrite([](const Graph& graph) { return dead_code(fold_shape_arithmetic(graph)); }, R"(
      $0: float32[N,6] = input 'x' defines N
      $1: int32[2] = map guard(i0 < 1, int32(N), int32(6))
      $2: int32[] = product[2] $1[i0]
      read_size ($2) defines S
      $3: float32[S] = map $0[i0/6,i0%6] / float32($2[])
      output 'y' = $3)",
                 R"(
      $0: float32[N,6] = input 'x' defines N
      $2: int32[] = map int32(N*6)
      $3: float32[N*6] = map $0[i0/6,i0%6] / float32($2[])
      output 'y' = $3)");
}

TEST(UnifySymbols, SubstitutesAfterTheRequire) {
  expect_rewrite(unify_symbols, R"(
      $0: float32[N] = input 'a' defines N
      $1: float32[M] = input 'b' defines M
      $2: float32[M] = map -$1[i0]
      $3: float32[K] = input 'c' defines K
      require M*2 == N*2 'a and b differ'
      require K == 1 'c is no scalar'
      require N == M 'implied'
      $4: float32[N] = sum[K] $0[i0] * $2[i0] * $3[i1]
      output 'y' = $4)",
                 R"(
      $0: float32[N] = input 'a' defines N
      $1: float32[M] = input 'b' defines M
      $3: float32[K] = input 'c' defines K
      require M*2 == N*2 'a and b differ'
      require K == 1 'c is no scalar'
      $2: float32[N] = map -$1[i0]
      $4: float32[N] = sum[1] $0[i0] * $2[i0] * $3[0]
      output 'y' = $4)");
}

constexpr const char* kDense = R"(
    $0: float32[N,2] = input 'x' defines N
    $1: float32[2,2] = constant {1, 2, 3, 4}
    $2: float32[N,2] = sum[2] $0[i0,i2] * $1[i2,i1])";

TEST(FoldScales, FoldsAChainThroughAView) {
  expect_rewrite(fold_scales, cat(kDense, R"(
      $3: float32[2] = constant {2, -1}
      $4: float32[2,N] = map 1 - $2[i1,i0]
      $5: float32[2,N] = map $4[i0,i1] * $3[i0] + 10
      output 'y' = $5)"),
                 R"(
      $0: float32[N,2] = input 'x' defines N
      $1: float32[2,2] = constant {-2, 2, -6, 4}
      $2: float32[N,2] = sum[2] $0[i0,i2] * $1[i2,i1]
      $3: float32[2] = constant {12, 9}
      $4: float32[2,N] = map $2[i1,i0] + $3[i0]
      output 'y' = $4)");
}

TEST(FoldScales, LeavesUnsafeScalesAndSumsThatAreStillNeeded) {
  const char* scaled = " $4: float32[N,2] = map $2[i0,i1] * $3[i1]  output 'y' = $4 ";
  expect_unchanged(fold_scales,
                   cat(kDense, " $3: float32[2] = constant {2, 3}", scaled, "output 'sum' = $2"));
  expect_unchanged(fold_scales, cat(kDense, " $3: float32[2] = constant {2, 0}", scaled));
  expect_unchanged(fold_scales, cat(kDense, " $3: float32[2] = constant {2, inf}", scaled));
  expect_unchanged(fold_scales,
                   cat(kDense, " $3: float32[N,2] = map 2 / $2[i0,i1]  output 'y' = $3"));
}

TEST(OrderForMemory, FinishesOneBranchBeforeStartingTheNext) {
  expect_rewrite(order_for_memory, R"(
      $0: float32[8] = input 'x'
      $1: float32[8,1000] = map $0[i0] + float32(i1)
      $2: float32[8,1000] = map $0[i0] * float32(i1)
      $3: float32[8] = sum[1000] $1[i0,i1]
      $4: float32[8] = max[1000] $2[i0,i1]
      $5: float32[8] = map $3[i0] + $4[i0]
      output 'y' = $5)",
                 R"(
      $0: float32[8] = input 'x'
      $1: float32[8,1000] = map $0[i0] + float32(i1)
      $3: float32[8] = sum[1000] $1[i0,i1]
      $2: float32[8,1000] = map $0[i0] * float32(i1)
      $4: float32[8] = max[1000] $2[i0,i1]
      $5: float32[8] = map $3[i0] + $4[i0]
      output 'y' = $5)");
}

}  // namespace
}  // namespace tw::test
