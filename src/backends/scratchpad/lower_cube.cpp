#include "backends/scratchpad/lower_cube.h"

#include "backends/scratchpad/core_writer.h"
#include "base/error.h"
#include "expr/index.h"
#include "expr/traverse.h"

namespace tw::scratchpad {
namespace {

/// The sides of a base tile come in multiples of these, which suits every type.
constexpr int64_t kCubeRowUnit = 16;
constexpr int64_t kCubeColumnUnit = 32;

/// What one call multiplies.
TileSizes choose_cube_tile(const Phase& phase, int64_t cubes) {
  constexpr int64_t kLongestSide = 512;  // A guess.
  const auto side = [&](int64_t size, int64_t wish) {
    return std::min(size, wish > 0 ? wish : kLongestSide);
  };
  TileSizes tile{
      side(phase.rows, phase.wishes.tile_rows), side(phase.lanes, phase.wishes.tile_lanes),
      std::min(phase.terms, round_up(count_pieces(phase.terms, phase.folds), kCubeColumnUnit))};
  const auto tiles = [&] {
    return phase.outers * phase.folds * count_pieces(phase.rows, tile.rows) *
           count_pieces(phase.lanes, tile.lanes);
  };
  while (tiles() < cubes) {
    const int64_t rows = phase.wishes.tile_rows > 0 ? 0 : tile.rows;
    const int64_t lanes = phase.wishes.tile_lanes > 0 ? 0 : tile.lanes;
    if (std::max(rows, lanes) <= kCubeColumnUnit) break;
    int64_t& longer = rows > lanes ? tile.rows : tile.lanes;
    longer = round_up(longer / 2, kCubeColumnUnit);
  }
  return tile;
}

/// Two of each factor's base tile fill L0A and L0B, and L1 holds as many pairs as fit.
std::optional<CubeTiling> choose_cube_tiling(const Phase& phase, const TileSizes& tile,
                                             const Chip& chip) {
  constexpr int64_t kBaseSide = 128;
  const int64_t bytes = byte_size(phase.left.dtype());
  const int64_t depth = dialect_of(chip).architecture.operand_bytes / (2 * kBaseSide * bytes);
  for (int64_t side = kBaseSide; side >= kCubeColumnUnit; side /= 2) {
    const TileSizes base{std::min(side, round_up(tile.rows, kCubeRowUnit)),
                         std::min(side, round_up(tile.lanes, kCubeColumnUnit)),
                         std::min(depth, round_up(tile.terms, kCubeColumnUnit))};
    const int64_t step_bytes = 2 * (base.rows + base.lanes) * base.terms * bytes;
    const int64_t steps =
        std::min(chip.weight_bytes / step_bytes, count_pieces(tile.terms, base.terms));
    if (steps > 0)
      return CubeTiling{
          phase.left.dtype(), {phase.rows, phase.lanes, phase.terms}, tile, base, steps,
          steps * step_bytes};
  }
  return std::nullopt;
}

/// In C: a Strided, whose rows go along `axis`.
std::string strided_matrix(CoreWriter& text, int buffer, Expr offset, Expr axis) {
  const std::string start = text.pointer(buffer);
  return cat('{', start, " + ", text.value(offset), ", ", stride_of(offset, axis.id()).value(),
             '}');
}

}  // namespace

std::optional<LoweredPhase> lower_cube(const Phase& phase, const Chip& chip,
                                       const ScalarContext& context) {
  const TileSizes tile = choose_cube_tile(phase, chip.clusters);
  const std::optional<CubeTiling> tiling = choose_cube_tiling(phase, tile, chip);
  if (!tiling) return std::nullopt;
  const int64_t tiles = phase.outers * phase.folds * count_pieces(phase.rows, tile.rows) *
                        count_pieces(phase.lanes, tile.lanes);
  require_countable({tiles, phase.rows, phase.lanes, phase.terms});

  // Each run of terms counts as an outer of its own, so that several cubes can share a long sum.
  CoreWriter text(context);
  text.line("const int outer = t.outer / ", phase.folds, ", run = t.outer % ", phase.folds,
            ", term = run * ", tile.terms, ';');
  for (const auto& [variable, name] : {std::pair(phase.outer(), "outer"),
                                       {phase.row(), "t.row"},
                                       {phase.lane(), "t.lane"},
                                       {phase.fold(), "run"},
                                       {phase.term(), "term"}})
    text.remember(variable, name);
  const Expr left = loads_in(phase.left)[0];
  const Expr right = loads_in(phase.right)[0];
  std::string matrices =
      strided_matrix(text, phase.stores[0].buffer, phase.stores[0].offset, phase.row());
  matrices += cat(", ", strided_matrix(text, left.id(), left.arg(0), phase.row()));
  matrices += cat(", ", strided_matrix(text, right.id(), right.arg(0), phase.term()));
  const Dialect& dialect = dialect_of(chip);
  text.line(fill_in(
      dialect.products.at(tiling->factor).pattern,
      {{'0', matrices}, {'k', cat("smaller(", tile.terms, ", ", phase.terms, " - term)")}}));

  const int64_t unit = phase.wishes.shares > 0 ? tiles / phase.wishes.shares : 1;
  return LoweredPhase{
      .comment = cat("A product, in tiles of ", tile.rows, " by ", tile.lanes, " and ", tile.terms,
                     " terms."),
      .walk = cat('{', phase.outers * phase.folds, ", ", phase.rows, ", ", tile.rows, ", ",
                  phase.lanes, ", ", tile.lanes, ", 1, 1, 1, 1, ", unit, ", false}"),
      .compute = text.text(),
      .footprint = {.weights = tiling->l1_bytes / 4},
      .cube = tiling,
      .shares = tiles / unit};
}

}  // namespace tw::scratchpad
