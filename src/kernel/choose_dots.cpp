#include "kernel/choose_dots.h"

#include "kernel/contraction.h"

namespace tw {
namespace {

/// Fewer rows leave a matrix unit no faster than vectors. A guess.
constexpr int64_t kFewestMatrixRows = 8;

const DotInstruction* vector_dot(const Stage& stage, const Contraction& gemm, DotSet dots) {
  const int k = gemm.last_axis(Contraction::kK);
  if (k < 0 || gemm.a.is_field() || !gemm.a.is_bare() || !gemm.b.is_bare()) return nullptr;
  const DotInstruction* dot = dots.find(gemm.a.load.dtype(), gemm.b.load.dtype(), gemm.b.bits);
  if (dot == nullptr || dot->accumulator() != gemm.a.value.dtype()) return nullptr;
  const bool has_whole_words = stride_of(gemm.a.load.arg(0), k) == Expr(1) &&
                               exact_quotient(stage.extents[k], dot->interleave);
  return has_whole_words && gemm.b.element.uses_var(k) ? dot : nullptr;
}

/// The cost model for float32 on a matrix unit, in the time of FMA for one multiply-add. The
/// costs are guesses from instruction counts.
bool splitting_wins(const DotInstruction& matrix, int64_t depth, int64_t columns) {
  constexpr double kSplitting = 12;  // One element of A or B.
  constexpr double kStoring = 8;     // One result, on its way to the epilogue.
  constexpr double kMostTime = 0.85;
  // The unit sums without blocks, and so would lose more digits than FMA on a longer sum.
  constexpr int64_t kDeepest = 4608;
  if (depth % 2 != 0 || depth == 0 || depth > kDeepest) return false;
  const auto padding = [](int64_t size, int64_t unit) {
    const int64_t padded = (size + unit - 1) / unit * unit;
    return static_cast<double>(padded) / static_cast<double>(size);
  };
  const double multiplying = kFloatProducts / matrix.speed * padding(depth / 2, matrix.words) *
                             padding(columns, int64_t{matrix.tiles} * matrix.columns);
  return multiplying + kSplitting / kFewestSplitRows + kSplitting / static_cast<double>(columns) +
             kStoring / static_cast<double>(depth) <
         kMostTime;
}

}  // namespace

void choose_dots(Kernel& kernel, DotSet dots, int row_axis, Expr columns) {
  Stage& stage = kernel.stages[0];
  const Contraction gemm(stage);
  stage.dot = vector_dot(stage, gemm, dots);
  if (row_axis < 0) return;
  const int64_t rows = stage.extents[row_axis].as_int().value_or(INT64_MAX);
  if (stage.dot != nullptr) {
    const bool fills_words = gemm.b.bits * stage.dot->interleave == 32;
    if (fills_words && !gemm.scale.defined() && rows >= kFewestMatrixRows)
      stage.matrix = dots.find_matrix(stage.dot->a, stage.dot->b);
    return;
  }
  const DotInstruction* matrix = dots.find_matrix(DType::BF16, DType::BF16);
  const std::optional<int64_t> depth = stage.terms().as_int();
  if (matrix != nullptr && kernel.buffers[gemm.b.load.id()].is_moderate && depth &&
      columns.is_const() && rows >= kFewestSplitRows &&
      splitting_wins(*matrix, *depth, *columns.as_int()))
    stage.matrix = matrix;
}

}  // namespace tw
