#include "backends/cpu/codegen/native_code.h"

#include "backends/cpu/codegen/cpu_target.h"
#include "backends/cpu/codegen/default_schedule.h"
#include "backends/cpu/codegen/jit.h"
#include "backends/cpu/codegen/lower.h"
#include "base/parallel.h"
#include "base/text.h"
#include "compiler/tuning_keys.h"

namespace tw {

std::shared_ptr<LoadedCode> compile_kernels(const KernelTable& kernels, const Target& target,
                                            std::vector<KernelInfo>& infos, Dump& dump) {
  const int count = kernels.count();
  std::vector<std::string> loop_listings(count);
  const auto nest_of = [&](int number) {
    const TiledKernel& tiled = kernels.tiled(number);
    Choices choices(kernels.picks(number));
    const KernelSchedule schedule =
        tiled.directed ? *tiled.directed : default_schedule(tiled.kernel, target, choices);
    LoopNest nest = lower_to_loops(tiled.kernel, schedule, target);
    if (dump.enabled()) loop_listings[number] = cat("  schedule: ", schedule.stages, '\n', nest);
    return nest;
  };
  const auto dump_kernels = [&](std::string_view stage, FunctionRef<std::string(int)> text_of) {
    std::string text;
    for (int number = 0; dump.enabled() && number < count; ++number)
      text += cat("kernel ", number, '\n', text_of(number), '\n');
    dump.stage(stage, text);
  };

  dump_kernels("tile_ir", [&](int number) {
    return cat(kernels.tiled(number).kernel, "  tuned as ", quote(machine_key(target)), ' ',
               quote(kernel_key(kernels.source(number))), '\n');
  });
  // The code needs, and may use, only the extensions that it multiplies with.
  Target needed = target;
  needed.dots = kernels.dots();
  NativeCode code = compile_native(count, nest_of, needed, available_cores(), dump.enabled());
  dump_kernels("loop_ir", [&](int number) { return loop_listings[number]; });
  dump_kernels("native", [&](int number) { return code.kernels[number].listing; });
  infos.insert(infos.begin(), count, {});
  for (int number = 0; number < count; ++number) {
    KernelInfo& info = infos[number] = kernels.describe(number);
    info.function = code.kernels[number].function;
    info.checks = std::move(code.kernels[number].checks);
  }
  return std::move(code.owner);
}

}  // namespace tw
