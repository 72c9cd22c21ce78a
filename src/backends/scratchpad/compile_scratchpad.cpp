#include "backends/scratchpad/compile_scratchpad.h"

#include <algorithm>

#include "backends/scratchpad/simulated_card.h"
#include "compiler/build_program.h"
#include "kernel/axes.h"

namespace tw {
namespace {

/// Packs a GEMM's weights as one panel, unless their columns are consecutive already.
TiledKernel with_row_major_weights(Kernel kernel) {
  const Stage& stage = kernel.stages[0];
  if (stage.kind != StageKind::Contract || kernel.directives != nullptr) return {std::move(kernel)};
  const int last = stage.output_axes - 1;
  if (!stage.extents[last].is_const() || is_contiguous(stage.term.args().last(1), last))
    return {std::move(kernel)};
  kernel.tile.columns = static_cast<int>(*stage.extents[last].as_int());
  std::optional<Packing> packing = read_packed(kernel, 1);
  return {std::move(kernel), std::move(packing)};
}

}  // namespace

Preferences scratchpad_preferences(const CompileOptions& options) {
  // Winograd would move work from the matrix unit to the slower vector unit. The matrix units take
  // signed bytes on both sides, as Arm's dot product does.
  return {.schedules = ScheduleTarget::Scratchpad,
          .unrolls_loops = true,
          .uses_winograd = false,
          .takes_shortcuts = false,
          .dots = DotSet::of_feature("dotprod"),
          .tensor_cores = options.precision};
}

Program compile_for_scratchpad(const Graph& graph, const CompileOptions& options, Chip chip,
                               bool simulates) {
  constexpr int64_t kLeastLocalBytes = 64 << 10;
  if (options.tile_bytes > 0)
    chip.local_bytes = std::min(chip.local_bytes, std::max(options.tile_bytes, kLeastLocalBytes));

  Dump dump(options.dump_directory);
  KernelTable kernels(with_row_major_weights);
  Program program = build_program(graph, options, scratchpad_preferences(options), kernels, dump);
  scratchpad::ChipModel model{std::move(chip), {}, sliceable_batch(graph, program)};
  for (int number = 0; number < kernels.count(); ++number) {
    model.kernels.push_back(kernels.tiled(number).kernel);
    program.kernels.push_back(kernels.describe(number));
  }
  program.code =
      scratchpad::make_simulated_card(std::move(model), program.kernels, simulates, dump);
  return program;
}

}  // namespace tw
