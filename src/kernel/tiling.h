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

/// Chooses the micro-kernel of a GEMM whose M is `row_axis` and whose N is `columns`. The stage
/// says which instructions it will use.
using MicroKernelChooser = FunctionRef<MicroKernel(const Stage&, int row_axis, Expr columns)>;

/// Splits and fuses a kernel's axes until its subscripts are affine where they can be, and chooses
/// its grid. A GEMM also gets its micro-kernel and packed weights. Buffers keep their numbers.
[[nodiscard]] TiledKernel tile_kernel(Kernel kernel, MicroKernelChooser choose_micro_kernel,
                                      DotSet dots = {});

/// Whether guards pick a different formula for each of the few points of `axis`, as in a Winograd
/// transform. Unrolled side by side, those formulas share their subexpressions.
[[nodiscard]] bool is_formula_axis(const Stage& stage, int axis);

/// Roughly the vector instructions that one point of the output axes costs, times the lanes.
[[nodiscard]] Expr work_per_point(const Stage& stage);

/// The floating-point operations and the narrow products that a kernel does on its whole grid, as a
/// size. A multiply-add is two, a function such as `exp` is one, and a guard counts as its longer
/// arm.
[[nodiscard]] Expr kernel_flops(const Kernel& kernel);

}  // namespace tw
