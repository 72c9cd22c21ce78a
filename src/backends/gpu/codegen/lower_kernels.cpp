#include "backends/gpu/codegen/lower_kernels.h"

#include <algorithm>

#include "backends/gpu/codegen/lower_directed.h"
#include "backends/gpu/codegen/lower_points.h"
#include "backends/gpu/codegen/lower_product.h"
#include "backends/gpu/codegen/print_source.h"
#include "expr/index.h"
#include "expr/traverse.h"
#include "kernel/half_floats.h"

namespace tw::gpu {
namespace {

/// With every symbol set to `size`.
bool holds_at(Expr condition, int64_t size) {
  return replace_symbols(condition, [&](Expr) { return Expr(size); }) == boolean(true);
}

class CodeBuilder {
 public:
  explicit CodeBuilder(const GpuTarget& target) : code_{.target = target}, whole_target_(target) {
    code_.target.shared_bytes -= entrys_shared_bytes(target);
  }

  void add(GpuKernelSource source) {
    code_.kernels.emplace_back();
    choices_ = Choices(source.picks);
    const KernelContext context = context_of(std::move(source));
    arguments_ = context.argument_count();
    const Stage& stage = context.kernel.stages[0];
    if (context.kernel.directives != nullptr)
      return add_variant("a user's schedule", {lower_directed(context)});
    if (context.kernel.stages.size() > 1) return add_variant("rows", {lower_rows(context)});
    // A product whose factors have simplified to something else is a plain reduction.
    if (Contraction::describes(stage)) return add_product(context);
    if (stage.kind != StageKind::Map && !add_split_reduction(context)) return;
    add_variant(stage.kind == StageKind::Map ? "map" : "reduction", {lower_points(context)});
  }

  /// What was decided for the latest kernel, or nothing if a routine does not fit the target.
  [[nodiscard]] std::optional<Candidate> candidate() const {
    if (std::ranges::max(shared_bytes_) > code_.target.shared_bytes) return std::nullopt;
    return Candidate{choices_.made()};
  }

  GpuCode finish() {
    code_.target = whole_target_;
    for (int entry = 0; entry < std::ssize(sources_); ++entry) {
      if (sources_[entry].empty()) continue;
      code_.sources[entry] =
          print_source(code_.target, entry, sources_[entry], shared_bytes_[entry]);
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

  void add_variant(const char* kind, std::vector<LoweredRoutine> phases, Expr suits = boolean(true),
                   int entry = 0) {
    GpuVariant variant{suits, {}, phases[0].workspace_bytes};
    for (LoweredRoutine& phase : phases) {
      const int number = static_cast<int>(code_.routines.size());
      variant.phases.push_back(number);
      phase.routine.entry = entry;
      code_.routines.push_back(std::move(phase.routine));
      sources_[entry].push_back({number, cat("Kernel ", code_.kernels.size() - 1, ": ", kind),
                                 std::move(phase.body), arguments_});
      shared_bytes_[entry] = std::max(shared_bytes_[entry], phase.shared_bytes);
    }
    code_.kernels.back().push_back(std::move(variant));
  }

  /// Returns whether sizes are left that it does not suit.
  bool add_split_reduction(const KernelContext& context) {
    constexpr int64_t kMostPoints = 1024;
    constexpr int64_t kFewestTerms = 16384;
    const Stage& stage = context.kernel.stages[0];
    const Expr points = product(std::span(stage.extents).first(stage.output_axes));
    const Expr terms = product(std::span(stage.extents).subspan(stage.output_axes));
    const Expr suits = le(points, kMostPoints) & ge(terms, kFewestTerms);
    if (suits == boolean(false) || size_at(points, 1) > kMostPoints) return true;
    const auto phases = lower_split_reduction(context);
    add_variant("split reduction", {phases.begin(), phases.end()}, suits);
    return suits != boolean(true);
  }

  void add_product(const KernelContext& context) {
    // A tile would be mostly padding, or its slabs would take longer to fill than to do without.
    constexpr int64_t kFewestTiledRows = 8;
    constexpr int64_t kFewestTiledTerms = 1 << 20;
    constexpr int64_t kFewestLargeRows = 96;
    constexpr int64_t kFewestLargeColumns = 48;
    const Stage& stage = context.kernel.stages[0];
    const Contraction shape(stage);
    const Expr rows = shape.size(Contraction::kM);
    Expr is_small = lt(rows, kFewestTiledRows);
    if (const Expr terms = product(stage.extents); terms.is_const())
      is_small = is_small | lt(terms, kFewestTiledTerms);
    if (holds_at(is_small, 1)) {
      add_variant("small product", {lower_points(context, 1)}, is_small);
      if (is_small.is_const()) return;
    }
    Expr is_large =
        ge(rows, kFewestLargeRows) & ge(shape.size(Contraction::kN), kFewestLargeColumns);
    if (is_large != boolean(false)) {
      LoweredRoutine large =
          lower_product(context, tuned("large_", large_tile(shape, code_.target)));
      is_large = is_large & ge(large.routine.blocks, std::max(code_.target.compute_units, 32));
      if (is_large != boolean(false)) add_variant("large product", {std::move(large)}, is_large, 1);
      if (is_large == boolean(true)) return;
    }
    std::vector<int64_t> sizes = {1, 4, 16, 64, 256};
    std::erase_if(sizes, [&](int64_t size) { return holds_at(is_small | is_large, size); });
    if (sizes.empty()) sizes = {1};
    add_variant("product",
                {lower_product(context, tuned("", quickest_tile(shape, code_.target, sizes)))});
  }

  /// No pick changes the order in which a point's terms are added. On tensor cores any would.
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

  GpuCode code_;  ///< Its target has only the shared memory that is left for routines.
  const GpuTarget& whole_target_;
  int arguments_ = 0;  ///< Of the latest kernel.
  Choices choices_;
  std::array<std::vector<RoutineSource>, kGpuEntries.size()> sources_;
  std::array<int64_t, kGpuEntries.size()> shared_bytes_{};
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
