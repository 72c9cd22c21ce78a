#include "backends/gpu/plain_gemm.h"

#include <algorithm>

#include "backends/gpu/codegen/lower_kernels.h"
#include "compiler/kernel_table.h"
#include "expr/traverse.h"
#include "kernel/contraction.h"

namespace tw {
namespace {

bool is_library_float(DType dtype) { return is_float(dtype) && dtype != DType::F64; }

/// Reads a kernel's subscripts in terms of a row, a column and a term, whatever its own axes are.
class PlainGemmMatcher {
 public:
  PlainGemmMatcher(const GpuKernelSource& source, int number)
      : source_(source),
        kernel_(source.kernel),
        gemm_(kernel_.stages[0]),
        plain_{.kernel = number,
               .m = gemm_.size(Contraction::kM),
               .n = gemm_.size(Contraction::kN),
               .k = gemm_.size(Contraction::kK),
               .factors = gemm_.a.load.dtype()},
        row_(var(0, plain_.m)),
        column_(var(1, plain_.n)),
        term_(var(2, plain_.k)),
        point_(gemm_.point({0, row_, column_, term_})) {}

  std::optional<PlainGemm> match(const GpuTarget& target) {
    for (const Buffer& buffer : kernel_.buffers) {
      if (buffer.scope > Scope::Output || !is_library_float(buffer.dtype)) return std::nullopt;
      plain_.parameter_types.push_back(buffer.dtype);
    }
    if (!match_factors()) return std::nullopt;
    std::vector<Store> stores = kernel_.stages[0].stores;
    for (Store& store : stores) {
      if (store.offset.has_check() || store.value.has_check()) return std::nullopt;
      store = {store.buffer, substitute(store.offset, point_), substitute(store.value, point_)};
    }
    if (stores.size() != 1 || !match_direct_store(stores[0]))
      plain_.epilogue = lower_epilogue(std::move(stores), target);
    return plain_;
  }

 private:
  [[nodiscard]] PlainGemm::Operand operand(int buffer, bool is_transposed = false) const {
    return {buffer, kernel_.buffers[buffer].scope == Scope::Weights, is_transposed};
  }

  bool match_factors() {
    const auto is_stored = [&](const Factor& factor) {
      return factor.is_bare() && !factor.is_field() && factor.load.dtype() == plain_.factors &&
             source_.aligned[factor.load.id()];
    };
    if (gemm_.size(Contraction::kBatch) != 1 || gemm_.accumulator != DType::F32 ||
        gemm_.scale.defined() || !is_stored(gemm_.a) || !is_stored(gemm_.b))
      return false;
    const auto [m, n, k] = std::tuple(plain_.m, plain_.n, plain_.k);
    const Expr a = substitute(gemm_.a.load.arg(0), point_);
    const Expr b = substitute(gemm_.b.load.arg(0), point_);
    plain_.a = operand(gemm_.a.load.id(), a != row_ * k + term_);
    plain_.b = operand(gemm_.b.load.id(), b != term_ * n + column_);
    if (plain_.a.is_transposed && a != term_ * m + row_) return false;
    if (!plain_.b.is_transposed || b == column_ * k + term_) return true;
    const int64_t width = plain_.panel_width = kernel_.tile.columns;
    return kernel_.tile.panels == plain_.b.parameter &&
           b == column_ / width * (k * width) + term_ * width + column_ % width;
  }

  bool match_direct_store(const Store& store) {
    const Expr sum = load(kAccumulator, DType::F32, {});
    if (store.offset != row_ * plain_.n + column_ || !source_.aligned[store.buffer]) return false;
    plain_.c = operand(store.buffer);
    if (store.value == sum) return true;
    for (const Expr read : loads_in(store.value)) {
      if (read.id() != kAccumulator && read.dtype() == DType::F32 && read.arg(0) == column_ &&
          source_.aligned[read.id()] && (store.value == sum + read || store.value == read + sum)) {
        plain_.bias = operand(read.id());
        return true;
      }
    }
    return false;
  }

  [[nodiscard]] PlainGemm::Epilogue lower_epilogue(std::vector<Store> stores,
                                                   const GpuTarget& target) const {
    Kernel map{.buffers = kernel_.buffers};
    const Expr position = row_ * plain_.n + column_;
    const Expr sum = load(static_cast<int>(map.buffers.size()), DType::F32, {&position, 1});
    map.buffers.emplace_back();
    Stage stage{.extents = {plain_.m, plain_.n}, .output_axes = 2};
    for (Store& store : stores) {
      store.value = replace_loads(
          store.value, [&](Expr read) { return read.id() == kAccumulator ? sum : read; });
      for (const Expr read : loads_in(store.value)) stage.reads.push_back(read);
    }
    stage.stores = std::move(stores);
    map.stages = {std::move(stage)};
    KernelTable table([](const Kernel& kernel) {
      return tile_kernel(kernel, [](const Stage&, int, Expr) { return MicroKernel(); });
    });
    table.add(std::move(map));
    GpuKernelSource source{table.tiled(0).kernel, source_.aligned};
    source.aligned.push_back(true);
    return {table.describe(0), lower_to_gpu({std::move(source)}, target)};
  }

  const GpuKernelSource& source_;
  const Kernel& kernel_;
  Contraction gemm_;
  PlainGemm plain_;
  Expr row_;
  Expr column_;
  Expr term_;
  Indices point_;
};

}  // namespace

std::vector<PlainGemm> find_plain_gemms(std::span<const GpuKernelSource> kernels,
                                        const GpuCode& code) {
  std::vector<PlainGemm> found;
  if (code.target.dialect != GpuDialect::Cuda) return found;
  const auto is_heavy = [&](const GpuAlgorithm& algorithm) {
    return code.functions[algorithm.functions[0]].entry != 0;
  };
  for (int number = 0; number < std::ssize(kernels); ++number) {
    const Kernel& kernel = kernels[number].kernel;
    if (kernel.stages.size() != 1 || kernel.directives != nullptr ||
        !Contraction::describes(kernel.stages[0]) ||
        std::ranges::none_of(code.kernels[number], is_heavy))
      continue;
    if (auto plain = PlainGemmMatcher(kernels[number], number).match(code.target))
      found.push_back(std::move(*plain));
  }
  return found;
}

}  // namespace tw
