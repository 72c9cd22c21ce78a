#pragma once

#include <functional>
#include <optional>

#include "kernel/choices.h"
#include "kernel/pack.h"
#include "kernel/schedule.h"
#include "kernel/tile_ir.h"

namespace tw {

struct TiledKernel {
  Kernel kernel;
  std::optional<Packing> packing;
  std::optional<KernelSchedule> directed;  ///< The user's schedule, which has proved legal.
  Picks picks;                             ///< Those of the tuner that it follows.
};

/// How a back end fits each kernel to its device.
using Tiler = std::function<TiledKernel(const Kernel&)>;

/// Gives the tile of a GEMM with this axis of rows and so many columns.
using TileChooser = FunctionRef<ProductTile(int row_axis, Expr columns)>;

/// Tidies a kernel's axes, chooses its grid, and gives a contraction its
/// register tile and packed weights. Buffers keep their numbers.
[[nodiscard]] TiledKernel tile_kernel(Kernel kernel, TileChooser choose_tile);

/// Whether guards pick a different formula for each of the few points of `axis`, as in a Winograd
/// transform. Unrolled side by side, those formulas share their subexpressions.
[[nodiscard]] bool is_formula_axis(const Stage& stage, int axis);

/// Roughly the vector instructions that one point of the output axes costs, times the lanes.
[[nodiscard]] Expr work_per_point(const Stage& stage);

}  // namespace tw
