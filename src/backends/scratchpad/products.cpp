#include "backends/scratchpad/products.h"

#include "expr/index.h"
#include "expr/traverse.h"

namespace tw::scratchpad {
namespace {

Expr before_cast(Expr factor) { return factor.op() == Op::Cast ? factor.arg(0) : factor; }

/// Nothing if it is not a constant. Along an axis of one point any stride will do.
std::optional<int64_t> constant_stride(Expr offset, Expr axis, int64_t extent, int64_t if_any) {
  if (extent == 1) return if_any;
  const std::optional<Expr> stride = stride_of(offset, axis.id());
  return stride ? stride->as_int() : std::nullopt;
}

class CubeSplitter {
 public:
  CubeSplitter(const Phase& gemm, const Dialect& dialect, std::vector<Buffer>& buffers)
      : gemm_(gemm),
        buffers_(buffers),
        cube_(gemm),
        sum_(dialect.products.at(gemm.left.dtype()).sum) {
    cube_.form = Phase::Form::Cube;
    cube_.terms = gemm.folds * gemm.terms;
    cube_.folds = count_pieces(cube_.terms, gemm.longest_run);
    cube_.reductions.clear();
  }

  std::vector<Phase> split() {
    cube_.left = left_matrix();
    cube_.right = right_matrix();
    const Expr result = gemm_.reductions[0].result;
    const Store& store = gemm_.stores[0];
    const auto stride = constant_stride(store.offset, gemm_.row(), gemm_.rows, gemm_.lanes);
    if (gemm_.stores.size() == 1 && store.value == result && cube_.folds == 1 &&
        result.dtype() == sum_ && is_row_stride(stride, gemm_.lanes) &&
        stride_of(store.offset, gemm_.lane().id()) == Expr(1)) {
      cube_.stores[0].offset = corner_of(store.offset) + gemm_.row() * *stride + gemm_.lane();
      phases_.push_back(cube_);
    } else {
      add_product_and_epilogue();
    }
    return std::move(phases_);
  }

 private:
  static bool is_row_stride(std::optional<int64_t> stride, int64_t columns) {
    return stride && *stride >= columns && *stride <= INT32_MAX;
  }
  static Expr read_in(Expr factor) { return factor.op() == Op::Bitcast ? factor.arg(0) : factor; }
  static Expr corner_of(Expr offset) { return substitute(offset, Indices{Expr(), 0, 0, 0, 0}); }

  /// The elements from each term to the next, through all folds.
  [[nodiscard]] std::optional<int64_t> term_stride(Expr offset, int64_t if_any) const {
    const auto stride = constant_stride(offset, gemm_.term(), gemm_.terms, if_any);
    if (!stride || constant_stride(offset, gemm_.fold(), gemm_.folds, *stride * gemm_.terms) !=
                       *stride * gemm_.terms)
      return std::nullopt;
    return stride;
  }

  Expr left_matrix() {
    const Expr read = read_in(gemm_.left);
    if (read.op() == Op::Load && term_stride(read.arg(0), 1) == 1) {
      const auto stride = constant_stride(read.arg(0), gemm_.row(), gemm_.rows, cube_.terms);
      if (is_row_stride(stride, cube_.terms))
        return element(gemm_.left, read.id(),
                       corner_of(read.arg(0)) + gemm_.row() * *stride + cube_.term());
    }
    Phase copy{Phase::Form::Map, outers_of(gemm_.left) * gemm_.folds, gemm_.rows, gemm_.terms};
    const Expr outer = copy.outer() / gemm_.folds;
    const Expr fold = copy.outer() % gemm_.folds;
    const int buffer = add_copy(
        copy, gemm_.left, {outer, copy.row(), 0, fold, copy.lane()},
        (outer * gemm_.rows + copy.row()) * cube_.terms + fold * gemm_.terms + copy.lane());
    return element(gemm_.left, buffer,
                   (outer_in(gemm_.left) * gemm_.rows + gemm_.row()) * cube_.terms + cube_.term());
  }

  Expr right_matrix() {
    const Expr read = read_in(gemm_.right);
    if (read.op() == Op::Load && stride_of(read.arg(0), gemm_.lane().id()) == Expr(1)) {
      const auto stride = term_stride(read.arg(0), gemm_.lanes);
      if (is_row_stride(stride, gemm_.lanes))
        return element(gemm_.right, read.id(),
                       corner_of(read.arg(0)) + cube_.term() * *stride + gemm_.lane());
    }
    Phase copy{Phase::Form::Map, outers_of(gemm_.right) * gemm_.folds, gemm_.terms, gemm_.lanes};
    const int buffer = add_copy(
        copy, gemm_.right,
        {copy.outer() / gemm_.folds, 0, copy.lane(), copy.outer() % gemm_.folds, copy.row()},
        (copy.outer() * gemm_.terms + copy.row()) * gemm_.lanes + copy.lane());
    return element(
        gemm_.right, buffer,
        (outer_in(gemm_.right) * cube_.terms + cube_.term()) * gemm_.lanes + gemm_.lane());
  }

  [[nodiscard]] int64_t outers_of(Expr factor) const {
    return factor.uses_var(gemm_.outer().id()) ? gemm_.outers : 1;
  }
  [[nodiscard]] Expr outer_in(Expr factor) const {
    return outers_of(factor) > 1 ? gemm_.outer() : 0;
  }

  /// Main memory holds a float16 as its bits.
  static DType stored_as(Expr factor) {
    return factor.dtype() == DType::F16 ? DType::U16 : factor.dtype();
  }
  static Expr element(Expr factor, int buffer, Expr offset) {
    return bitcast(factor.dtype(), load(buffer, stored_as(factor), Indices{offset}));
  }

  int add_workspace(DType dtype, int64_t size) {
    buffers_.push_back({dtype, Scope::Output, size});
    return static_cast<int>(buffers_.size()) - 1;
  }

  int add_copy(Phase copy, Expr factor, const Indices& point, Expr offset) {
    const int buffer = add_workspace(stored_as(factor), copy.outers * copy.rows * copy.lanes);
    copy.stores = {{buffer, offset, substitute(bitcast(stored_as(factor), factor), point)}};
    phases_.push_back(std::move(copy));
    return buffer;
  }

  /// Each run of terms has a result of its own, which the epilogue adds up.
  void add_product_and_epilogue() {
    const int buffer = add_workspace(sum_, cube_.folds * gemm_.outers * gemm_.rows * gemm_.lanes);
    const Expr run = cube_.folds > 1 ? cube_.fold() : 0;
    const Expr offset =
        ((run * gemm_.outers + gemm_.outer()) * gemm_.rows + gemm_.row()) * gemm_.lanes +
        gemm_.lane();
    const Expr result = gemm_.reductions[0].result;
    cube_.stores = {{buffer, offset, result}};
    phases_.push_back(cube_);

    const Expr sum = cast(result.dtype(), load(buffer, sum_, Indices{offset}));
    Phase epilogue{Phase::Form::Fold,
                   gemm_.outers,
                   gemm_.rows,
                   gemm_.lanes,
                   cube_.folds,
                   1,
                   {{Reducer::Sum, sum, result}},
                   gemm_.stores};
    if (cube_.folds == 1) {
      epilogue.form = Phase::Form::Map;
      epilogue.reductions.clear();
      for (Store& store : epilogue.stores)
        store.value =
            replace_loads(store.value, [&](Expr read) { return read == result ? sum : read; });
    }
    phases_.push_back(std::move(epilogue));
  }

  const Phase& gemm_;
  std::vector<Buffer>& buffers_;
  Phase cube_;
  DType sum_;
  std::vector<Phase> phases_;
};

}  // namespace

void choose_factors(Phase& gemm, const Dialect& dialect) {
  constexpr int64_t kFloatDigits = 1 << 24;
  constexpr int64_t kLongestFloatSum = 2048;  // A guess at what keeps five digits.
  const Expr term = gemm.reductions[0].term;
  gemm.left = before_cast(term.arg(0));
  gemm.right = before_cast(term.arg(1));
  const DType narrow = term.dtype() == DType::I32 ? DType::I8 : DType::F16;
  if (gemm.left.dtype() != narrow || gemm.right.dtype() != narrow ||
      !dialect.products.contains(narrow)) {
    const bool is_integer = narrow == DType::I8;
    gemm.left = is_integer ? cast(DType::F32, gemm.left) : term.arg(0);
    gemm.right = is_integer ? cast(DType::F32, gemm.right) : term.arg(1);
  }
  const DType type = gemm.left.dtype();
  if (term.dtype() == DType::F32) {
    gemm.longest_run = kLongestFloatSum;
  } else if (dialect.products.at(type).sum == DType::F32) {
    gemm.longest_run = kFloatDigits / (type == DType::I8 ? 128 * 128 : 256 * 256);
  } else {
    gemm.longest_run = kFloatDigits / 256;  // The unit's integers saturate; these cannot get there.
  }
}

std::vector<Phase> around_cube(const Phase& gemm, const Dialect& dialect,
                               std::vector<Buffer>& buffers) {
  return CubeSplitter(gemm, dialect, buffers).split();
}

}  // namespace tw::scratchpad
