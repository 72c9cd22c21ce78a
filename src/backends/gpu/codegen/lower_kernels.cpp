#include "backends/gpu/codegen/lower_kernels.h"

#include <algorithm>

#include "backends/gpu/codegen/algorithms.h"
#include "backends/gpu/codegen/print_source.h"
#include "expr/index.h"
#include "expr/traverse.h"
#include "kernel/half_floats.h"

namespace tw::gpu {
namespace {

/// Whether `condition` holds with every symbol set to `size`.
bool holds_at(Expr condition, int64_t size) {
  return replace_symbols(condition, [&](Expr) { return Expr(size); }) == boolean(true);
}

class CodeBuilder {
 public:
  explicit CodeBuilder(const GpuTarget& target) : code_{.target = target}, whole_target_(target) {
    code_.target.shared_bytes -= entry_shared_bytes(target);
  }

  void add(GpuKernelSource source) {
    code_.kernels.emplace_back();
    choices_ = Choices(source.picks);
    const KernelContext context = context_of(std::move(source));
    arguments_ = context.argument_count();
    const Stage& stage = context.kernel.stages[0];
    if (context.kernel.directives != nullptr)
      return add_algorithm("a user's schedule", {lower_directed(context)});
    if (context.kernel.stages.size() > 1) return add_algorithm("rows", {lower_rows(context)});
    if (stage.kind == StageKind::Softmax) return add_softmax(context);
    // A contraction whose factors have simplified to something else is a plain reduction.
    if (Contraction::describes(stage)) return add_gemm(context);
    if (stage.kind != StageKind::Map && !add_split_reduction(context)) return;
    add_algorithm(stage.kind == StageKind::Map ? "map" : "reduction", {lower_points(context)});
  }

  /// What was decided for the latest kernel, or nothing if a function does not fit the target.
  [[nodiscard]] std::optional<Candidate> candidate() const {
    if (std::ranges::max(shared_bytes_) > code_.target.shared_bytes) return std::nullopt;
    return Candidate{choices_.made()};
  }

  GpuCode finish() {
    code_.target = whole_target_;
    for (int entry = 0; entry < std::ssize(sources_); ++entry) {
      GpuEntry& added = code_.entries.emplace_back();
      added.name = entry == 0 ? "tasks" : cat("heavy_", entry);
      added.threads = code_.target.block_threads;
      if (sources_[entry].empty()) continue;
      added.source =
          print_source(code_.target, entry, added.name, sources_[entry], shared_bytes_[entry]);
    }
    return std::move(code_);
  }

 private:
  KernelContext context_of(GpuKernelSource source) {
    KernelContext context{code_.target, std::move(source.kernel)};
    context.sizes = context.kernel.symbols();
    context.checks = &code_.checks;
    widen_half_floats(context.kernel);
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
    const int entry = is_heavy ? static_cast<int>(sources_.size()) : 0;
    if (is_heavy) {
      sources_.emplace_back();
      shared_bytes_.push_back(0);
    }
    for (LoweredFunction& lowered : functions) {
      const int number = static_cast<int>(code_.functions.size());
      algorithm.functions.push_back(number);
      lowered.function.entry = entry;
      code_.functions.push_back(std::move(lowered.function));
      sources_[entry].push_back({number, cat("Kernel ", code_.kernels.size() - 1, ": ", kind),
                                 std::move(lowered.body), arguments_});
      shared_bytes_[entry] = std::max(shared_bytes_[entry], lowered.shared_bytes);
    }
    code_.kernels.back().push_back(std::move(algorithm));
  }

  /// Adds those that some size can reach of a short tile, as for decoding, and a tall one.
  void add_softmax(const KernelContext& context) {
    constexpr int kFewRows = 16;   // A guess.
    constexpr int kManyRows = 64;  // A guess.
    const Expr has_few = le(softmax_rows(context.kernel.stages[0]), kFewRows);
    if (has_few != boolean(false))
      add_algorithm("attention of few rows", {lower_softmax(context, kFewRows)}, has_few);
    if (has_few != boolean(true)) add_algorithm("attention", {lower_softmax(context, kManyRows)});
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

  /// Adds those that some size can reach of: a GEMV, a GEMM in large tiles, and one in small tiles.
  void add_gemm(const KernelContext& context) {
    // All guesses. Below the first two, a tile would be mostly padding or not repay its staging.
    constexpr int64_t kFewestTiledRows = 8;
    constexpr int64_t kFewestTiledTerms = 1 << 20;
    constexpr int64_t kFewestLargeRows = 96;
    constexpr int64_t kFewestLargeColumns = 48;
    constexpr int kFewestLargeBlocks = 32;
    const Stage& stage = context.kernel.stages[0];
    const Contraction gemm(stage);
    const Expr rows = gemm.size(Contraction::kM);
    Expr is_small = lt(rows, kFewestTiledRows);
    if (const Expr terms = product(stage.extents); terms.is_const())
      is_small = is_small | lt(terms, kFewestTiledTerms);
    if (holds_at(is_small, 1)) {
      add_algorithm("GEMV", {lower_points(context, 1)}, is_small);
      if (is_small.is_const()) return;
    }
    Expr is_large =
        ge(rows, kFewestLargeRows) & ge(gemm.size(Contraction::kN), kFewestLargeColumns);
    if (is_large != boolean(false)) {
      LoweredFunction large = lower_gemm(context, tuned("large_", large_tile(gemm, code_.target)));
      is_large = is_large & ge(large.function.blocks,
                               std::max(code_.target.compute_units, kFewestLargeBlocks));
      if (is_large != boolean(false))
        add_algorithm("large GEMM", {std::move(large)}, is_large, true);
      if (is_large == boolean(true)) return;
    }
    std::vector<int64_t> sizes = {1, 4, 16, 64, 256};
    std::erase_if(sizes, [&](int64_t size) { return holds_at(is_small | is_large, size); });
    if (sizes.empty()) sizes = {1};
    add_algorithm("GEMM",
                  {lower_gemm(context, tuned("", quickest_tile(gemm, code_.target, sizes)))});
  }

  /// Applies the tuner's picks, which must not change the order in which terms are added. On
  /// tensor cores any pick would, so none is offered.
  BlockTile tuned(const std::string& prefix, BlockTile tile) {
    if (code_.target.uses_tensor_cores()) return tile;
    const auto pick = [&](const char* name, int& value, std::vector<int64_t> values) {
      value = static_cast<int>(choices_.pick(prefix + name, value, std::move(values)));
    };
    pick("thread_rows", tile.thread_rows, {4, 8});
    pick("thread_columns", tile.thread_columns, {4, 8});
    pick("fetched_floats", tile.most_fetched, {8, 16, 24});
    return tile;
  }

  GpuCode code_;  ///< Its target has only the shared memory that is left for device functions.
  const GpuTarget& whole_target_;
  int arguments_ = 0;  ///< Of the latest kernel.
  Choices choices_;
  // For each entry point.
  std::vector<std::vector<FunctionSource>> sources_{1};
  std::vector<int64_t> shared_bytes_ = {0};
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
