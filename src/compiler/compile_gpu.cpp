#include "compiler/compile_gpu.h"

#include <algorithm>

#include "compiler/build_program.h"
#include "expr/traverse.h"
#include "graph/rows.h"
#include "runtime/gpu_runtime.h"
#include "targets/gpu/gpu_target.h"
#include "targets/gpu/lower_kernels.h"

namespace tw {
namespace {

void for_each_step(const Routine& routine, FunctionRef<void(const Step&)> body) {
  for (const Step& step : routine.steps) {
    body(step);
    if (const auto* loop = std::get_if<LoopStep>(&step.action)) for_each_step(*loop->body, body);
    if (const auto* branch = std::get_if<BranchStep>(&step.action)) {
      for_each_step(*branch->if_true, body);
      for_each_step(*branch->if_false, body);
    }
  }
}

/// The size along which requests may be cut into slices, if there is one.
Expr sliceable_batch(const Graph& graph, const Program& program) {
  if (program.segment_count != 1 || graph.outputs().empty()) return {};
  const Shape& shape = graph.type(graph.outputs()[0].value).shape;
  if (shape.empty() || shape[0].op() != Op::Symbol) return {};
  const Expr batch = shape[0];
  // The passes may have renamed the size, or have assumed something of it.
  const bool is_plain = std::ranges::all_of(program.main.steps, [&](const Step& step) {
    if (const auto* require = std::get_if<RequireStep>(&step.action))
      return std::ranges::count(symbols_in(require->condition), batch) == 0;
    return std::holds_alternative<SegmentStep>(step.action) &&
           std::ranges::all_of(step.outputs, [&](int slot) {
             const Shape& output = program.main.slots[slot].shape;
             return !output.empty() && output[0] == batch;
           });
  });
  return is_plain && rows_stay_apart(graph, batch) ? batch : Expr();
}

}  // namespace

std::vector<std::string> host_nodes(const Graph& graph, const CompileOptions& options) {
  Dump nowhere("");
  const Target tiling = gpu_tiling_target();
  KernelTable kernels(tiling);
  const Program program = build_program(graph, options, ScheduleTarget::Gpu, kernels, nowhere);
  std::vector<std::string> names;
  for_each_step(program.main, [&](const Step& step) {
    const bool on_host = !std::holds_alternative<SegmentStep>(step.action) &&
                         !std::holds_alternative<RequireStep>(step.action);
    if (on_host && std::ranges::count(names, step.name) == 0) names.push_back(step.name);
  });
  return names;
}

Program compile_for_device(const Graph& graph, const CompileOptions& options, GpuTarget target,
                           const std::string& device) {
  constexpr int64_t kLeastSharedBytes = 9 << 10;
  constexpr int64_t kVectorBytes = 16;
  if (options.tile_bytes > 0) {
    target.shared_bytes =
        std::min(target.shared_bytes, std::max(options.tile_bytes, kLeastSharedBytes));
  }
  Dump dump(options.dump_directory);
  const Target tiling = gpu_tiling_target();
  KernelTable kernels(tiling);
  Program program = build_program(graph, options, ScheduleTarget::Gpu, kernels, dump);

  std::vector<GpuKernelSource> sources;
  for (int number = 0; number < kernels.count(); ++number) {
    program.kernels.push_back(kernels.describe(number));
    sources.push_back({kernels.tiled(number).kernel,
                       std::vector<bool>(program.kernels.back().parameters.size(), true)});
  }
  GpuConstants constants;
  for_each_step(program.main, [&](const Step& step) {
    const auto* action = std::get_if<SegmentStep>(&step.action);
    if (action == nullptr) return;
    constants.add(action->segment);
    for (const KernelUse& use : action->segment.uses) {
      for (size_t i = 0; i < use.operands.size(); ++i) {
        if (use.operands[i].first % kVectorBytes != 0) sources[use.kernel].aligned[i] = false;
      }
    }
  });
  GpuCode code = lower_to_gpu(std::move(sources), target);
  for (size_t entry = 0; entry < kGpuEntries.size(); ++entry)
    dump.stage(kGpuEntries[entry], code.sources[entry]);

  const bool persistent = options.persistent_blocks && target.blocks_may_wait;
  program.gpu = std::make_shared<GpuRuntime>(
      std::move(code), std::move(constants),
      GpuRunOptions{device, persistent ? BlockFusion::Persistent : BlockFusion::Waves,
                    sliceable_batch(graph, program)});
  return program;
}

}  // namespace tw
