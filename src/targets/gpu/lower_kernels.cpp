#include "targets/gpu/lower_kernels.h"

#include <algorithm>

#include "expr/index.h"
#include "kernel/half_floats.h"
#include "targets/gpu/dialects.h"
#include "targets/gpu/lower_directed.h"
#include "targets/gpu/lower_points.h"
#include "targets/gpu/lower_product.h"

namespace tw::gpu {
namespace {

class CodeBuilder {
 public:
  explicit CodeBuilder(const GpuTarget& target) : code_{.target = target} {
    code_.target.shared_bytes -= kEntrysOwnBytes;
  }

  void add(GpuKernelSource source) {
    code_.kernels.emplace_back();
    choices_ = Choices(source.picks);
    const KernelContext context = context_of(std::move(source));
    const Stage& stage = context.kernel.stages[0];
    if (context.kernel.directives != nullptr)
      return add_variant("a user's schedule", {lower_directed(context)});
    if (context.kernel.stages.size() > 1) return add_variant("rows", {lower_rows(context)});
    // A product whose factors have simplified to something else is a plain reduction.
    if (stage.kind == StageKind::Contract && stage.term.op() == Op::Mul)
      return add_product(context);
    if (stage.kind != StageKind::Map && !add_split_reduction(context)) return;
    add_variant(stage.kind == StageKind::Map ? "map" : "reduction", {lower_points(context)});
  }

  /// What was decided for the latest kernel, or nothing if a routine does not fit the target.
  [[nodiscard]] std::optional<Candidate> candidate() const {
    if (std::ranges::max(shared_bytes_) > code_.target.shared_bytes) return std::nullopt;
    return Candidate{choices_.made()};
  }

  GpuCode finish() {
    for (int entry = 0; entry < std::ssize(sources_); ++entry) {
      if (sources_[entry].empty()) continue;
      code_.sources[entry] =
          print_source(code_.target, entry, sources_[entry], shared_bytes_[entry]);
    }
    code_.target.shared_bytes += kEntrysOwnBytes;
    return std::move(code_);
  }

 private:
  static constexpr int64_t kEntrysOwnBytes = 64;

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
      sources_[entry].push_back(
          {number, cat("Kernel ", code_.kernels.size() - 1, ": ", kind), std::move(phase.body)});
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
    // With fewer rows a tile would be mostly padding, and each row reads the right factor itself.
    constexpr int64_t kFewestTiledRows = 8;
    constexpr int64_t kFewestLargeRows = 96;
    constexpr int64_t kFewestLargeColumns = 48;
    const Product shape(context.kernel.stages[0]);
    const Expr rows = shape.size(Product::kRows);
    const Expr columns = shape.size(Product::kColumns);
    if (size_at(rows, 1) < kFewestTiledRows) {
      add_variant("product of few rows", {lower_points(context)}, lt(rows, kFewestTiledRows));
      if (rows.is_const()) return;
    }
    const Expr is_large = ge(rows, kFewestLargeRows) & ge(columns, kFewestLargeColumns);
    if (is_large != boolean(false)) {
      LoweredRoutine large = lower_product(
          context, choose_tile("large_", {8, columns.as_int().value_or(INT32_MAX) > 64 ? 8 : 4}));
      const Expr suits =
          is_large & ge(large.routine.blocks, std::max(code_.target.compute_units, 32));
      if (suits != boolean(false)) add_variant("large product", {std::move(large)}, suits, 1);
      if (suits == boolean(true)) return;
    }
    add_variant("product", {lower_product(context, choose_tile("", {2, 4}))});
  }

  /// Every tile adds a point's terms in the same order.
  ThreadTile choose_tile(const std::string& prefix, ThreadTile rule) {
    const auto pick = [&](const char* name, int by_rule, std::vector<int64_t> values) {
      return static_cast<int>(choices_.pick(prefix + name, by_rule, std::move(values)));
    };
    return {pick("thread_rows", rule.rows, {1, 2, 4, 8}),
            pick("thread_columns", rule.columns, {4, 8}),
            pick("fetched_floats", rule.most_fetched, {6, 12, 24})};
  }

  GpuCode code_;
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
