#include "backends/cpu/codegen/tile_for_cpu.h"

#include <algorithm>

#include "backends/cpu/codegen/blocked_sums.h"
#include "backends/cpu/codegen/default_schedule.h"
#include "backends/cpu/codegen/legality.h"
#include "backends/cpu/codegen/matrix_lowering.h"
#include "backends/cpu/codegen/shortlist_lowering.h"
#include "backends/cpu/codegen/softmax_lowering.h"
#include "compiler/tuning_keys.h"
#include "kernel/contraction.h"

namespace tw {
namespace {

/// The vectors across a micro-kernel that waste least on `vectors` vectors of columns.
int64_t least_wasteful_width(std::optional<int64_t> vectors, const Target& target) {
  const int preferred = target.vector_registers >= 32 ? 4 : 2;
  if (!vectors) return preferred;
  if (*vectors <= preferred + 1) return *vectors;
  const bool odd_one_out = *vectors % preferred != 0 && *vectors % (preferred + 1) == 0;
  return odd_one_out ? preferred + 1 : preferred;
}

std::vector<int64_t> numbers_from(int64_t first, int64_t last) {
  std::vector<int64_t> numbers;
  for (int64_t number = first; number <= last; ++number) numbers.push_back(number);
  return numbers;
}

MicroKernel choose_micro_kernel(const Stage& stage, int row_axis, Expr columns,
                                const Target& target, Choices& choices) {
  constexpr int64_t kUsualRows = 8;  // A guess: taller ones run out of address registers.
  constexpr int64_t kMostRows = 14;  // The most that tuning tries.
  const int lanes = target.float_lanes();
  const DotInstruction* matrix = stage.matrix;
  if (matrix != nullptr && stage.dot != nullptr)
    return {row_axis, matrix->tiles * matrix->rows,
            std::max(matrix->tiles * matrix->columns, lanes)};
  std::optional<int64_t> needed;
  if (columns.is_const()) needed = std::max<int64_t>((*columns.as_int() + lanes - 1) / lanes, 1);
  const int64_t widest =
      std::min<int64_t>(needed.value_or(INT64_MAX), 2 + target.vector_registers / 8);
  // Split float32 takes whole micro-kernels of the matrix unit from a panel.
  const int64_t vectors =
      matrix != nullptr
          ? std::max(matrix->tiles * matrix->columns / lanes, target.vector_registers / 8)
          : choices.pick("tile_vectors", least_wasteful_width(needed, target),
                         numbers_from(1, widest));
  // One register for each vector of B, one for A, and one for a product that is added separately.
  // Such a dot instruction also keeps the packed words that it takes B from.
  const bool unpacks = stage.dot != nullptr && stage.dot->speed < stage.dot->interleave;
  const int64_t others = unpacks ? 2 * vectors + 2 : vectors + (target.has_fma ? 1 : 2);
  const int64_t fitting = (target.vector_registers - others) / vectors;
  int64_t rows = std::clamp<int64_t>(fitting, 2, kUsualRows);
  // One row more fits if some vectors of B are read from memory by each row.
  if (row_axis >= 0)
    rows = choices.pick("tile_rows", rows, numbers_from(2, std::min(fitting + 1, kMostRows)));
  return {row_axis, static_cast<int>(rows), static_cast<int>(vectors * lanes)};
}

/// Two slabs. A sum of fewer terms may not even have blocks.
constexpr int64_t kShallowestSlabbed = 2048;

/// Measured on MiniLM in float16: so many micro-kernels each widen B sooner than they share a
/// panel.
constexpr int64_t kMostWideningTiles = 3;

/// Narrow weights of a float32 GEMM are decoded once for a block of rows, unless those are few.
/// A panel that would crowd the private cache is taken in slabs.
void add_staging_buffers(Kernel& kernel, const Target& target) {
  const Stage& stage = kernel.stages[0];
  MicroKernel& tile = kernel.tile;
  if (stage.matrix != nullptr) return add_matrix_buffers(kernel, target);
  const Contraction gemm(stage);
  const int64_t depth = stage.terms().as_int().value_or(0);
  const bool has_blocks = gemm.accumulator == DType::F32 && !gemm.scale.defined() &&
                          depth > kShallowestSlabbed && depth <= kDeepestFloatTotals;
  if (has_blocks && tile.row_axis >= 0 && !provably_le(stage.extents[tile.row_axis], tile.rows) &&
      depth * tile.columns * 4 > target.private_bytes / 2)
    tile.partial_sums = kernel.add_scratch(DType::F32, kMostBlockTiles * tile.rows * tile.columns);
  const bool decodes =
      gemm.accumulator == DType::F32 && !gemm.scale.defined() && gemm.b.value != gemm.b.load;
  const bool only_widens = decodes && gemm.b.value == cast(DType::F32, gemm.b.load);
  tile.few_rows = tile.rows * (only_widens ? kMostWideningTiles : 1);
  if (decodes && tile.row_axis >= 0 && stage.terms().is_const() &&
      !provably_le(stage.extents[tile.row_axis], tile.few_rows))
    tile.staged_b = kernel.add_scratch(DType::F32, stage.terms() * tile.columns);
}

TiledKernel tile_as_directed(Kernel kernel) {
  const DirectedSchedule directed = follow_directives(kernel);
  if (const auto objection = find_objection(kernel, kernel.stages[0], directed.schedule))
    directed.refuse(*objection);
  return {std::move(kernel), std::nullopt, KernelSchedule{{directed.schedule}}};
}

}  // namespace

TiledKernel tile_for_cpu(Kernel kernel, const Target& target, Choices& choices) {
  if (kernel.directives != nullptr) return tile_as_directed(std::move(kernel));
  if (kernel.stages[0].kind == StageKind::Softmax) {
    tile_online_softmax(kernel, target);
    return {std::move(kernel)};
  }
  const bool has_blocks = kernel.shortlist.has_value();
  const auto choose = [&](const Stage& stage, int row_axis, Expr columns) {
    return choose_micro_kernel(stage, row_axis, has_blocks ? kShortlistBlock : columns, target,
                               choices);
  };
  TiledKernel tiled = tile_kernel(std::move(kernel), choose, target.dots);
  if (tiled.packing) add_staging_buffers(tiled.kernel, target);
  if (has_blocks) tile_shortlist(tiled.kernel, target);
  return tiled;
}

Tiler cpu_tiler(const Target& target, PicksByKernel picks) {
  return [target, by_kernel = std::move(picks)](const Kernel& kernel) {
    Picks legal = by_kernel.empty() ? Picks() : entry_or_empty(by_kernel, kernel_key(kernel));
    if (!legal.empty()) legal = consider_picks(kernel, legal, target).value_or(Candidate{}).picks();
    Choices choices(legal);
    TiledKernel tiled = tile_for_cpu(kernel, target, choices);
    tiled.picks = std::move(legal);
    return tiled;
  };
}

}  // namespace tw
