#include "backends/source/long_sums.h"

#include "base/text.h"

namespace tw {
namespace {

constexpr int64_t kShortestBlock = 64;  // A guess.

}  // namespace

bool is_long_sum(Reducer reducer, Expr term, Expr terms) {
  return reducer == Reducer::Sum && term.dtype() == DType::F32 &&
         terms.as_int().value_or(INT64_MAX) > 4 * kShortestBlock;
}

int64_t sum_block(Expr steps) {
  int64_t block = kShortestBlock;
  while (block < steps.as_int().value_or(0) / block) block *= 2;
  return block;
}

std::string end_of_block(const std::string& step, int64_t block, const std::string& blocks,
                         const std::string& sum) {
  return cat("if ((", step, " & ", block - 1, ") == ", block - 1, ") ", blocks, " += ", sum, ", ",
             sum, " = 0.0f;");
}

}  // namespace tw
