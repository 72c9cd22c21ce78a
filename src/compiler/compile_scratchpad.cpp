#include "compiler/compile_scratchpad.h"

#include <algorithm>

#include "compiler/build_program.h"
#include "targets/scratchpad/simulated_card.h"

namespace tw {

Program compile_for_scratchpad(const Graph& graph, CompileOptions options, Chip chip,
                               bool simulates) {
  constexpr int64_t kLeastLocalBytes = 64 << 10;
  if (options.tile_bytes > 0)
    chip.local_bytes = std::min(chip.local_bytes, std::max(options.tile_bytes, kLeastLocalBytes));
  // It would move work from the matrix unit to the slower vector unit. The user's switch wins.
  options.rules.passes.push_back({"winograd", false});

  Dump dump(options.dump_directory);
  const Target tiling{.cuts_own_tiles = true};
  KernelTable kernels(tiling);
  Program program = build_program(graph, options, ScheduleTarget::Scratchpad, kernels, dump);
  scratchpad::ChipModel model{std::move(chip), {}, sliceable_batch(graph, program)};
  for (int number = 0; number < kernels.count(); ++number) {
    model.kernels.push_back(kernels.tiled(number).kernel);
    program.kernels.push_back(kernels.describe(number));
  }
  const auto observer = [dump](const std::string& name, const std::string& source) {
    if (dump.enabled()) dump.file(name, source);
  };
  program.runner = std::make_shared<scratchpad::SimulatedCard>(std::move(model), program.kernels,
                                                               simulates, observer);
  return program;
}

}  // namespace tw
