#include "support/control_flow.h"

namespace tw::test {
namespace {

/// Multiplies by a matrix `count` times, and keeps each step's sum.
constexpr std::string_view kPowers = R"(
    $0: float32[N,2] = input 'x' defines N
    $1: int64[] = input 'count'
    $2: bool[] = map 0 < $1[]
    $3: float32[N,2], $4: int64[], $5: float32[S,N] = loop ($2, $0, $1) carries 2 {
      $0: float32[N,2] = input 'state'
      $1: int64[] = input 'left'
      $2: float32[2,2] = constant {1, 1, 1, 0}
      $3: float32[N,2] = sum[2] $0[i0,i2] * $2[i2,i1]
      $4: int64[] = map $1[] - 1
      $5: bool[] = map 0 < $4[]
      $6: float32[N] = sum[2] $3[i0,i1]
      output 'again' = $5
      output 'state' = $3
      output 'left' = $4
      output 'sums' = $6
    } defines S
    $6: float32[N,S] = map $5[i1,i0] * 10
    output 'state' = $3
    output 'sums' = $6)";

/// Appends the sum of a list to it until it has five elements, while two values swap places.
constexpr std::string_view kGrowing = R"(
    $0: int64[N] = input 'list' defines N
    $1: bool[] = map N < 5
    $2: int64[] = constant {1}
    $3: int64[] = constant {2}
    $4: int64[M], $5: int64[], $6: int64[] = loop ($1, $0, $2, $3) carries 3 {
      $0: int64[L] = input 'list' defines L
      $1: int64[] = input 'a'
      $2: int64[] = input 'b'
      $3: int64[] = sum[L] $0[i0]
      $4: int64[L+1] = map guard(i0 < L, $0[i0], $3[])
      $5: bool[] = map L < 4
      output 'again' = $5
      output 'list' = $4
      output 'a' = $2
      output 'b' = $1
    } defines M
    output 'list' = $4
    output 'a' = $5
    output 'b' = $6)";

/// Doubles a list whose sum is positive, and otherwise gives only that sum.
constexpr std::string_view kChoice = R"(
    $0: float32[N] = input 'x' defines N
    $1: float32[] = sum[N] $0[i0]
    $2: bool[] = map 0 < $1[]
    $3: float32[M] = branch ($2, $0, $1) {
      $0: float32[N] = input 'x'
      $1: float32[] = input 'sum'
      $2: float32[N] = map $0[i0] * 2
      output 'y' = $2
    } else {
      $0: float32[N] = input 'x'
      $1: float32[] = input 'sum'
      $2: float32[1] = map $1[]
      output 'y' = $2
    } defines M
    $4: float32[M] = map $3[i0] + 1
    output 'y' = $4)";

}  // namespace

std::vector<Example> control_flow_examples() {
  const Tensor rows = floats({2, 2}, {1, 0, 2, 1});
  return {
      {kPowers,
       {rows, ints({}, {3})},
       {floats({2, 2}, {3, 2, 8, 5}), floats({2, 3}, {20, 30, 50, 50, 80, 130})}},
      {kPowers, {rows, ints({}, {0})}, {rows, floats({2, 0}, {})}},
      {kGrowing, {ints({2}, {1, 2})}, {ints({5}, {1, 2, 3, 6, 12}), ints({}, {2}), ints({}, {1})}},
      {kChoice, {floats({3}, {1, 2, 3})}, {floats({3}, {3, 5, 7})}},
      {kChoice, {floats({2}, {1, -4})}, {floats({1}, {-2})}},
  };
}

}  // namespace tw::test
