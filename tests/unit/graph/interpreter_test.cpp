#include "graph/interpreter.h"

#include <cstring>

#include "base/error.h"
#include "graph/text_form.h"
#include "support/compare.h"
#include "support/control_flow.h"

namespace tw::test {
namespace {

using Values = std::vector<double>;

Values first_output(std::string_view text, const Tensors& inputs) {
  return values_of(interpret(parse_graph(text), inputs)[0]);
}

TEST(Interpreter, MultipliesMatrices) {
  const char* text = R"(
      $0: float32[N,K] = input 'a' defines N, K
      $1: float32[K,2] = input 'b'
      $2: float32[N,2] = sum[K] $0[i0,i2] * $1[i2,i1]
      output 'y' = $2)";
  EXPECT_EQ(
      first_output(text, {floats({2, 3}, {1, 2, 3, 4, 5, 6}), floats({3, 2}, {1, 0, 0, 1, 2, -1})}),
      (Values{7, -1, 16, -1}));
  EXPECT_EQ(first_output(text, {floats({1, 0}, {}), floats({0, 2}, {})}), (Values{0, 0}));
  EXPECT_EQ(first_output(text, {floats({0, 1}, {}), floats({1, 2}, {1, 2})}), Values{});
  EXPECT_THROW(first_output(text, {floats({1, 2}, {1, 2}), floats({1, 2}, {1, 2})}), SizeError);
}

TEST(Interpreter, CoversMoreElementsThanItHasLanes) {
  const Tensors results = interpret(parse_graph(R"(
      $0: int64[700,3] = map int64(i0*3+i1)
      $1: int64[3] = sum[700] $0[i1,i0]
      $2: int64[700] = max[3] guard(i1 < 2, $0[699-i0,i1+1], int64(-1))
      output 'columns' = $1
      output 'rows' = $2)"),
                                    {});
  EXPECT_EQ(values_of(results[0]), (Values{733950, 734650, 735350}));
  for (int64_t row = 0; row < 700; ++row) ASSERT_EQ(results[1].int_at(row), (699 - row) * 3 + 2);
}

TEST(Interpreter, RoundsEachOperationButASumOnce) {
  const Tensors results = interpret(parse_graph(R"(
      $0: float32[3] = input 'x'
      $1: float32[] = sum[3] $0[i0]
      $2: float32[] = map $0[0] + $0[1] + $0[2]
      output 'sum' = $1
      output 'chain' = $2)"),
                                    {floats({3}, {0x1p24, 1, 1})});
  EXPECT_EQ(results[0].float_at(0), 0x1p24 + 2);
  EXPECT_EQ(results[1].float_at(0), 0x1p24);
}

TEST(Interpreter, GuardsMaskLoadsAndChecks) {
  const std::string inputs =
      "$0: float32[2] = constant {10, 20}  $1: int64[3] = input 'ids'  $2: float32[3] = map ";
  const std::string gather = "$0[checked_index('Gather', $1[i0], 0, 2, i0)]";
  const Tensors ids = {ints({3}, {1, -5, 0})};
  EXPECT_EQ(first_output(inputs + "guard(0 <= $1[i0], " + gather + ", -1) output 'y' = $2", ids),
            (Values{20, -1, 10}));
  EXPECT_THROW(
      first_output(inputs + "select(0 <= $1[i0], " + gather + ", -1) output 'y' = $2", ids),
      UserError);
  EXPECT_THROW(first_output(inputs + "$0[i0] output 'y' = $2", ids), InternalError);
}

TEST(Interpreter, MovesUnalignedComplexNumbers) {
  const Values parts = {1, 2, 3, 4};
  std::vector<std::byte> memory(33);
  std::memcpy(&memory[1], parts.data(), 32);
  const Tensor result = interpret(parse_graph(R"(
      $0: complex128[2] = input 'x'
      $1: complex128[3] = map guard(i0 < 2, $0[1-i0], complex128(0))
      output 'y' = $1)"),
                                  {Tensor::borrow(DType::C128, {2}, &memory[1])})[0];
  EXPECT_EQ(Values(result.as<double>().begin(), result.as<double>().end()),
            (Values{3, 4, 1, 2, 0, 0}));
}

TEST(Interpreter, ReadsAndRequiresSizes) {
  const char* text = R"(
      $0: int64[] = input 'count'
      read_size ($0) defines S
      require S < 4 'too many'
      $1: float32[S] = map float32(i0)
      output 'y' = $1)";
  EXPECT_EQ(first_output(text, {ints({}, {3})}), (Values{0, 1, 2}));
  EXPECT_THROW(first_output(text, {ints({}, {4})}), SizeError);
  EXPECT_THROW(first_output(text, {ints({}, {-1})}), UserError);
}

TEST(Interpreter, ResultsDoNotAliasInputs) {
  const Tensor x = floats({1}, {1});
  EXPECT_NE(interpret(parse_graph("$0: float32[1] = input 'x' output 'y' = $0"), {x})[0].data(),
            x.data());
}

TEST(Interpreter, RunsLoopsAndBranches) {
  for (const Example& example : control_flow_examples()) {
    EXPECT_TRUE(
        same_results(example.outputs, interpret(parse_graph(example.text), example.inputs), 0))
        << example.text;
  }
}

}  // namespace
}  // namespace tw::test
