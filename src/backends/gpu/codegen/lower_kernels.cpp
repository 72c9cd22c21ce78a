#include "backends/gpu/codegen/lower_kernels.h"

#include <algorithm>

#include "backends/gpu/codegen/algorithms.h"
#include "backends/gpu/codegen/print_source.h"
#include "expr/index.h"
#include "expr/traverse.h"
#include "kernel/half_floats.h"
#include "passes/narrow/tensor_cores.h"

namespace tw::gpu {
namespace {

/// Whether `condition` holds with every symbol set to `size`.
bool holds_at(Expr condition, int64_t size) {
  return replace_symbols(condition, [&](Expr) { return Expr(size); }) == boolean(true);
}

/// Tiles in registers take no integers, and no blocks of them.
bool sums_floats(const Contraction& gemm) {
  return gemm.accumulator == DType::F32 && !gemm.scale.defined();
}

/// Whether a large tile would be mostly filled. The sizes are guesses.
Expr suits_large_tiles(const Contraction& gemm) {
  constexpr int64_t kFewestLargeRows = 96;
  constexpr int64_t kFewestLargeColumns = 48;
  return ge(gemm.size(Contraction::kM), kFewestLargeRows) &
         ge(gemm.size(Contraction::kN), kFewestLargeColumns);
}

class CodeBuilder {
 public:
  explicit CodeBuilder(const GpuTarget& target) : code_{.target = target}, whole_target_(target) {
    code_.target.shared_bytes -= entry_shared_bytes(target);
    entries_.push_back({.name = "tasks", .threads = target.block_threads});
  }

  void add(GpuKernelSource source) {
    code_.kernels.emplace_back();
    choices_ = Choices(source.picks);
    const std::optional<MmaGemm> mma = match_mma(source.kernel, code_.target);
    const KernelContext context = context_of(std::move(source));
    arguments_ = context.argument_count();
    const Stage& stage = context.kernel.stages[0];
    if (mma && context.places[mma->a.load.id()].aligned && context.places[mma->b.load.id()].aligned)
      return add_mma(context, *mma);
    if (context.kernel.directives != nullptr)
      return add_algorithm("a user's schedule", {lower_directed(context)});
    if (context.kernel.stages.size() > 1) return add_algorithm("rows", {lower_rows(context)});
    if (stage.kind == StageKind::Softmax) return add_softmax(context);
    // A contraction whose factors have simplified to something else is a plain reduction.
    if (Contraction::describes(stage) && sums_floats(Contraction(stage))) return add_gemm(context);
    if (stage.kind != StageKind::Map && !add_split_reduction(context)) return;
    add_algorithm(stage.kind == StageKind::Map ? "map" : "reduction", {lower_points(context)});
  }

  /// What was decided for the latest kernel, or nothing if a function does not fit the target.
  [[nodiscard]] std::optional<Candidate> candidate() const {
    if (!fits_) return std::nullopt;
    return Candidate{choices_.made()};
  }

  GpuCode finish() {
    code_.target = whole_target_;
    for (const EntrySource& entry : entries_)
      code_.entries.push_back(print_source(code_.target, entry));
    return std::move(code_);
  }

 private:
  KernelContext context_of(GpuKernelSource source) {
    KernelContext context{code_.target, std::move(source.kernel)};
    context.sizes = context.kernel.symbols();
    context.checks = &code_.checks;
    widen_half_floats(context.kernel, code_.target.dialect == GpuDialect::Cuda);
    for (const Buffer& buffer : context.kernel.buffers) {
      Placement& place = context.places.emplace_back();
      if (!buffer.is_parameter()) continue;
      const int parameter = context.first_size++;
      if (buffer.scope == Scope::Scratch) continue;
      place.address =
          cat(buffer.scope == Scope::Weights ? "constants" : "memory", " + args[", parameter, ']');
      place.aligned = source.aligned[parameter];
    }
    return context;
  }

  void add_algorithm(const char* kind, std::vector<LoweredFunction> functions,
                     Expr suits = boolean(true), bool is_heavy = false) {
    GpuAlgorithm algorithm{suits, {}, functions[0].workspace_bytes};
    for (LoweredFunction& lowered : functions) {
      const int number = static_cast<int>(code_.functions.size());
      algorithm.functions.push_back(number);
      if (is_heavy) {
        lowered.function.entry = static_cast<int>(entries_.size());
        entries_.push_back({cat("heavy_", entries_.size()), true,
                            lowered.threads > 0 ? lowered.threads : code_.target.block_threads});
      }
      EntrySource& entry = entries_[lowered.function.entry];
      code_.functions.push_back(std::move(lowered.function));
      entry.functions.push_back({number, cat("Kernel ", code_.kernels.size() - 1, ": ", kind),
                                 std::move(lowered.body), arguments_});
      entry.shared_bytes = std::max(entry.shared_bytes, lowered.shared_bytes);
      entry.uses_tensor_cores |= lowered.uses_tensor_cores;
      fits_ &= lowered.shared_bytes <= (is_heavy || lowered.uses_tensor_cores
                                            ? code_.target.most_shared_bytes
                                            : code_.target.shared_bytes);
    }
    code_.kernels.back().push_back(std::move(algorithm));
  }

  /// Adds those that some size can reach of: a short tile, as for decoding; a tall one that fills
  /// the device, or half of it on tensor cores (a guess); and a tall one in the megakernel.
  void add_softmax(const KernelContext& context) {
    const Stage& stage = context.kernel.stages[0];
    const Expr has_few = le(softmax_rows(stage), kFewSoftmaxRows);
    if (has_few != boolean(false)) {
      add_algorithm("attention of few rows", {lower_softmax(context, SoftmaxKind::FewRows)},
                    has_few);
    }
    if (has_few == boolean(true)) return;
    const std::optional<LoweredFunction> mma = lower_mma_softmax(context);
    const Expr is_large = ge(count_softmax_blocks(stage, kManySoftmaxRows) * (mma ? 2 : 1),
                             code_.target.compute_units);
    if (is_large != boolean(false)) {
      add_algorithm(mma ? "large attention on tensor cores" : "large attention",
                    {mma ? *mma : lower_softmax(context, SoftmaxKind::Heavy)}, is_large, true);
    }
    if (is_large != boolean(true))
      add_algorithm("attention", {lower_softmax(context, SoftmaxKind::ManyRows)});
  }

  /// Adds split-K for few, long sums. Returns whether some sizes still need another algorithm.
  bool add_split_reduction(const KernelContext& context) {
    constexpr int64_t kMostPoints = 1024;    // A guess.
    constexpr int64_t kFewestTerms = 16384;  // A guess.
    const Stage& stage = context.kernel.stages[0];
    const Expr points = product(std::span(stage.extents).first(stage.output_axes));
    const Expr terms = product(std::span(stage.extents).subspan(stage.output_axes));
    const Expr suits = le(points, kMostPoints) & ge(terms, kFewestTerms);
    if (suits == boolean(false) || size_at(points, 1) > kMostPoints) return true;
    add_algorithm("split reduction", lower_split_reduction(context), suits);
    return suits != boolean(true);
  }

  /// Adds a GEMV if some size wants one, and returns the condition for that.
  Expr add_gemv(const KernelContext& context, const Contraction& gemm) {
    const Expr is_small =
        is_too_small_to_tile(gemm.size(Contraction::kM), product(context.kernel.stages[0].extents));
    if (holds_at(is_small, 1)) add_algorithm("GEMV", {lower_points(context, 1)}, is_small);
    return is_small;
  }

  // These two add those that some size can reach of: a GEMV, a GEMM in large tiles, and one in
  // small tiles. Those sum in different orders, so the choice among them ignores the tuner's picks.

  void add_mma(const KernelContext& context, const MmaGemm& gemm) {
    if (add_gemv(context, gemm) == boolean(true)) return;
    const GpuTarget& target = code_.target;
    const MmaTile large = large_mma_tile(gemm, target);
    const Expr is_large = suits_large_tiles(gemm) & repays_launch(gemm, large, target);
    if (is_large != boolean(false)) {
      add_algorithm("large GEMM on tensor cores",
                    lower_mma(context, gemm, tuned(context, gemm, large), 1), is_large, true);
    }
    if (is_large == boolean(true)) return;
    const MmaTile small = small_mma_tile(gemm, target);
    const Expr splits = count_splits(gemm, small, target);
    add_algorithm("GEMM on tensor cores",
                  lower_mma(context, gemm, tuned(context, gemm, small), splits),
                  splits.is_const() ? boolean(true) : gt(splits, 1));
    std::vector<GpuAlgorithm>& algorithms = code_.kernels.back();
    if (!splits.is_const()) algorithms.push_back({boolean(true), {algorithms.back().functions[0]}});
  }

  void add_gemm(const KernelContext& context) {
    constexpr int kFewestLargeBlocks = 32;  // A guess.
    const Contraction gemm(context.kernel.stages[0]);
    const Expr is_small = add_gemv(context, gemm);
    if (is_small == boolean(true)) return;
    const BlockTile large = large_tile(gemm, code_.target);
    const Expr is_large =
        suits_large_tiles(gemm) & ge(count_tiles(gemm, large.rows(), large.columns()),
                                     std::max(code_.target.compute_units, kFewestLargeBlocks));
    if (is_large != boolean(false))
      add_algorithm("large GEMM", {lower_gemm(context, tuned("large_", large))}, is_large, true);
    if (is_large == boolean(true)) return;
    std::vector<int64_t> sizes = {1, 4, 16, 64, 256};
    std::erase_if(sizes, [&](int64_t size) { return holds_at(is_small | is_large, size); });
    if (sizes.empty()) sizes = {1};
    add_algorithm("GEMM",
                  {lower_gemm(context, tuned("", quickest_tile(gemm, code_.target, sizes)))});
  }

  /// Applies a pick of the tuner, which must not change the order in which terms are added.
  void pick(const std::string& name, int& value, std::vector<int64_t> values) {
    value = static_cast<int>(choices_.pick(name, value, std::move(values)));
  }

  BlockTile tuned(const std::string& prefix, BlockTile tile) {
    pick(prefix + "thread_rows", tile.thread_rows, {4, 8});
    pick(prefix + "thread_columns", tile.thread_columns, {4, 8});
    pick(prefix + "fetched_floats", tile.most_fetched, {8, 16, 24});
    return tile;
  }

  MmaLayout tuned(const KernelContext& context, const MmaGemm& gemm, const MmaTile& rule) {
    const std::string prefix = rule.is_heavy ? "large_" : "";
    const int64_t least = rule.is_heavy ? 64 : 32;
    MmaTile tile = rule;
    pick(prefix + "tile_rows", tile.rows, {least, 2 * least, 4 * least});
    pick(prefix + "tile_columns", tile.columns, {least, 2 * least, 4 * least});
    if (rule.is_heavy) pick(prefix + "warps", tile.warps, {4, 8});
    pick(prefix + "slab_bytes", tile.slab_bytes, {2 * kMmaBytes, kDeepestSlabBytes});
    pick(prefix + "stages", tile.stages, {3, 4, 5, 6});
    const Stage& stage = context.kernel.stages[0];
    if (const auto layout = lay_out_mma(stage, gemm, tile, code_.target)) return *layout;
    fits_ = false;
    return lay_out_mma(stage, gemm, rule, code_.target).value();
  }

  GpuCode code_;  ///< Its target has only the shared memory that is left for device functions.
  const GpuTarget& whole_target_;
  int arguments_ = 0;  ///< Of the latest kernel.
  Choices choices_;
  std::vector<EntrySource> entries_;
  bool fits_ = true;  ///< Whether every function so far fits the target.
};

}  // namespace
}  // namespace tw::gpu

namespace tw {

GpuCode lower_to_gpu(std::vector<GpuKernelSource> kernels, const GpuTarget& target) {
  gpu::CodeBuilder builder(target);
  for (GpuKernelSource& kernel : kernels) {
    if (!kernel.picks.empty() && !consider_for_gpu(kernel, target)) kernel.picks.clear();
    builder.add(std::move(kernel));
  }
  return builder.finish();
}

std::optional<Candidate> consider_for_gpu(const GpuKernelSource& kernel, const GpuTarget& target) {
  gpu::CodeBuilder builder(target);
  builder.add(kernel);
  return builder.candidate();
}

}  // namespace tw
