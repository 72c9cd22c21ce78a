#include "backends/gpu/compile_gpu.h"

#include <algorithm>

#include "backends/gpu/codegen/lower_kernels.h"
#include "backends/gpu/codegen/mma_tiles.h"
#include "backends/gpu/gpu_runtime.h"
#include "base/error.h"
#include "compiler/build_program.h"
#include "compiler/build_routine.h"
#include "compiler/tuning_keys.h"
#include "runtime/compiled_model.h"

namespace tw {
namespace {

/// Chooses only the packing of weights: a GPU's tiles are chosen when a kernel is lowered.
TiledKernel tile_for_gpu(const Kernel& kernel, const GpuTarget& target) {
  // The graph has laid out the weights for tensor cores.
  if (gpu::match_mma(kernel, target)) return {kernel};
  // A row of a panel is one line of the device's cache.
  static constexpr int kPanelColumns = 32;
  // `lower_directed` applies a user's schedule.
  if (kernel.directives != nullptr) return {kernel};
  if (kernel.stages[0].kind == StageKind::Softmax) {
    TiledKernel tiled{kernel};
    tiled.kernel.row_axes = kernel.stages[0].output_axes - 2;
    tiled.kernel.granules.assign(tiled.kernel.row_axes, 1);
    return tiled;
  }
  return tile_kernel(kernel, [](const Stage&, int row_axis, Expr columns) {
    const bool is_narrow = columns.as_int().value_or(kPanelColumns) <= kPanelColumns / 2;
    return MicroKernel{row_axis, 1, is_narrow ? kPanelColumns / 2 : kPanelColumns};
  });
}

/// Applies the options that change what code may use of a target.
GpuTarget with_options(GpuTarget target, const CompileOptions& options) {
  constexpr int64_t kLeastSharedBytes = 9 << 10;
  target.precision = options.precision;
  if (target.precision != ProductPrecision::F32 && !target.has_tensor_cores) {
    throw UserError(cat(target.name, " has no tensor cores that Tilewright can use"),
                    "leave out --precision, or choose a CUDA device of sm_80 or later");
  }
  if (options.tile_bytes > 0)
    target.shared_bytes =
        std::min(target.shared_bytes, std::max(options.tile_bytes, kLeastSharedBytes));
  return target;
}

/// A graph that has been optimised and cut into kernels, and can be lowered many times.
class GpuCompilation final : public Tunable {
 public:
  GpuCompilation(const Graph& graph, const CompileOptions& options, GpuTarget target,
                 std::string device, Dump& dump)
      : target_(with_options(std::move(target), options)),
        kernels_([this](const Kernel& kernel) { return tile_for_gpu(kernel, target_); }),
        program_(build_program(graph, options, gpu_preferences(target_), kernels_, dump)),
        run_options_{std::move(device),
                     options.persistent_blocks && target_.blocks_may_wait ? BlockFusion::Megakernel
                                                                          : BlockFusion::Waves,
                     sliceable_batch(graph, program_)} {
    constexpr int64_t kVectorBytes = 16;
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

  [[nodiscard]] std::string machine() const override {
    return cat(target_.name, ' ', target_.card, ' ', target_.shared_bytes);
  }

  [[nodiscard]] std::vector<std::string> kernel_keys() const override {
    std::vector<std::string> keys(kernels_.count());
    for (int number = 0; number < kernels_.count(); ++number)
      keys[number] = kernel_key(kernels_.source(number));
    return keys;
  }

  [[nodiscard]] std::optional<Candidate> consider(int kernel, const Picks& picks) const override {
    GpuKernelSource source = sources_[kernel];
    source.picks = picks;
    return consider_for_gpu(source, target_);
  }

  [[nodiscard]] std::unique_ptr<Executable> build(const PicksByKernel& picks) override {
    return load_program(lower(picks, false).first);
  }
  [[nodiscard]] std::unique_ptr<Executable> build_exposed(const PicksByKernel& picks) override {
    return load_program(lower(picks, true).first);
  }

  /// Returns a program and its code. If `exposed`, it has the further outputs of `expose_results`.
  [[nodiscard]] std::pair<Program, GpuRuntime*> lower(const PicksByKernel& picks,
                                                      bool exposed) const {
    Program program = program_;
    GpuRunOptions options = run_options_;
    if (exposed) {
      expose_results(program.main, kernels_);
      options.batch = {};
    }
    std::vector<GpuKernelSource> sources = sources_;
    for (int number = 0; !picks.empty() && number < kernels_.count(); ++number)
      sources[number].picks = entry_or_empty(picks, kernel_key(kernels_.source(number)));
    DeviceConstants constants;
    for_each_segment(program.main, [&](const Segment& segment) { constants.add(segment); });
    const auto runtime =
        std::make_shared<GpuRuntime>(lower_to_gpu(std::move(sources), target_), program.kernels,
                                     std::move(constants), std::move(options));
    runtime->set_plain_gemms(find_plain_gemms(sources_, runtime->code()));
    program.code = runtime;
    return {std::move(program), runtime.get()};
  }

  std::shared_ptr<Device> kept_open;  ///< So that the tuner's builds need not each open it.

 private:
  GpuTarget target_;
  KernelTable kernels_;
  Program program_;
  GpuRunOptions run_options_;
  std::vector<GpuKernelSource> sources_;
};

}  // namespace

Preferences gpu_preferences(const GpuTarget& target) {
  Preferences preferences = kGpuPreferences;
  if (!target.has_tensor_cores) return preferences;
  // Winograd's transforms would magnify the rounding.
  preferences.uses_winograd = target.precision == ProductPrecision::F32;
  preferences.keeps_narrow = true;
  preferences.tensor_cores = target.precision;
  return preferences;
}

Program compile_for_device(const Graph& graph, const CompileOptions& options, GpuTarget target,
                           const std::string& device) {
  Dump dump(options.dump_directory);
  const GpuCompilation compilation(graph, options, std::move(target), device, dump);
  auto [program, runtime] =
      compilation.lower(entry_or_empty(options.tuned, compilation.machine()), false);
  if (dump.enabled()) {
    for (const GpuEntry& entry : runtime->code().entries) dump.stage(entry.name, entry.source);
    std::string keys;
    for (const std::string& key : compilation.kernel_keys())
      keys += cat("tuned as ", quote(compilation.machine()), ' ', quote(key), '\n');
    dump.stage("tuning_keys", keys);
  }
  return std::move(program);
}

std::unique_ptr<Tunable> make_gpu_tunable(const Graph& graph, const CompileOptions& options,
                                          const std::string& device) {
  Dump nowhere("");
  const std::shared_ptr<Device> opened = open_device(device);
  auto tunable = std::make_unique<GpuCompilation>(graph, options, gpu_target(opened->info()),
                                                  opened->info().id(), nowhere);
  tunable->kept_open = opened;
  return tunable;
}

}  // namespace tw
