#include "backends/gpu/compile_gpu.h"

#include <algorithm>

#include "base/error.h"
#include "compiler/build_program.h"
#include "compiler/expose_results.h"
#include "compiler/tuning_keys.h"

namespace tw {
namespace {

/// A GPU cuts its own tiles as it lowers a kernel, so all that is chosen here is the packing.
TiledKernel tile_for_gpu(const Kernel& kernel) {
  // A row of a panel is one line of the device's cache.
  static constexpr int kPanelColumns = 32;
  // Its lowering follows a user's schedule itself.
  if (kernel.directives != nullptr) return {kernel};
  return tile_kernel(kernel, [](int row_axis, Expr columns) {
    const bool is_narrow = columns.as_int().value_or(kPanelColumns) <= kPanelColumns / 2;
    return MicroKernel{row_axis, 1, is_narrow ? kPanelColumns / 2 : kPanelColumns};
  });
}

}  // namespace

GpuCompilation::GpuCompilation(const Graph& graph, const CompileOptions& options, GpuTarget target,
                               Dump& dump)
    : target_(std::move(target)),
      kernels_(tile_for_gpu),
      program_(build_program(graph, options, kGpuPreferences, kernels_, dump)),
      fusion_(options.persistent_blocks && target_.blocks_may_wait ? BlockFusion::Persistent
                                                                   : BlockFusion::Waves),
      batch_(sliceable_batch(graph, program_)) {
  constexpr int64_t kLeastSharedBytes = 9 << 10;
  constexpr int64_t kVectorBytes = 16;
  target_.precision = options.precision;
  if (target_.uses_tensor_cores() && !target_.has_tensor_cores) {
    throw UserError(cat(target_.name, " has no tensor cores that Tilewright can use"),
                    "leave out --precision, or choose a CUDA device of sm_80 or later");
  }
  if (options.tile_bytes > 0 && !target_.uses_tensor_cores()) {
    target_.shared_bytes =
        std::min(target_.shared_bytes, std::max(options.tile_bytes, kLeastSharedBytes));
  }
  for (int number = 0; number < kernels_.count(); ++number) {
    program_.kernels.push_back(kernels_.describe(number));
    sources_.push_back({kernels_.tiled(number).kernel,
                        std::vector<bool>(program_.kernels.back().parameters.size(), true)});
  }
  for_each_segment(program_.main, [&](const Segment& segment) {
    for (const KernelUse& use : segment.uses) {
      for (size_t i = 0; i < use.operands.size(); ++i) {
        if (use.operands[i].first % kVectorBytes != 0) sources_[use.kernel].aligned[i] = false;
      }
    }
  });
}

std::string GpuCompilation::machine() const {
  return cat(target_.name, ' ', target_.card, ' ', target_.shared_bytes);
}

std::vector<std::string> GpuCompilation::kernel_keys() const {
  std::vector<std::string> keys(kernels_.count());
  for (int number = 0; number < kernels_.count(); ++number)
    keys[number] = kernel_key(kernels_.source(number));
  return keys;
}

std::optional<Candidate> GpuCompilation::consider(int kernel, const Picks& picks) const {
  GpuKernelSource source = sources_[kernel];
  source.picks = picks;
  return consider_for_gpu(source, target_);
}

std::pair<Program, GpuRuntime*> GpuCompilation::finish(const PicksByKernel& picks,
                                                       const std::string& device,
                                                       bool exposed) const {
  Program program = program_;
  if (exposed) expose_results(program.main, kernels_);
  std::vector<GpuKernelSource> sources = sources_;
  for (int number = 0; !picks.empty() && number < kernels_.count(); ++number)
    sources[number].picks = entry_or_empty(picks, kernel_key(kernels_.source(number)));
  DeviceConstants constants;
  for_each_segment(program.main, [&](const Segment& segment) { constants.add(segment); });
  const auto runtime = std::make_shared<GpuRuntime>(
      lower_to_gpu(std::move(sources), target_), program.kernels, std::move(constants),
      GpuRunOptions{device, fusion_, exposed ? Expr() : batch_});
  program.code = runtime;
  return {std::move(program), runtime.get()};
}

Program compile_for_device(const Graph& graph, const CompileOptions& options, GpuTarget target,
                           const std::string& device, bool loads_now) {
  Dump dump(options.dump_directory);
  const GpuCompilation compilation(graph, options, std::move(target), dump);
  auto [program, runtime] =
      compilation.finish(entry_or_empty(options.tuned, compilation.machine()), device);
  for (size_t entry = 0; entry < kGpuEntries.size(); ++entry)
    dump.stage(kGpuEntries[entry], runtime->code().sources[entry]);
  std::string keys;
  for (const std::string& key :
       dump.enabled() ? compilation.kernel_keys() : std::vector<std::string>())
    keys += cat("tuned as ", quote(compilation.machine()), ' ', quote(key), '\n');
  dump.stage("tuning_keys", keys);
  if (loads_now) runtime->load();
  return std::move(program);
}

}  // namespace tw
