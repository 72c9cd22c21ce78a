#include "backends/cpu/compile_cpu.h"

#include <malloc.h>

#include "backends/cpu/codegen/cpu_target.h"
#include "backends/cpu/codegen/native_code.h"
#include "backends/cpu/codegen/tile_for_cpu.h"
#include "backends/cpu/run/cpu_code.h"
#include "backends/cpu/self_check.h"
#include "base/parallel.h"
#include "compiler/build_program.h"
#include "compiler/tuning_keys.h"
#include "runtime/compiled_model.h"

namespace tw {
namespace {

PlanObserver plan_dumper(const Dump& dump) {
  if (!dump.enabled()) return nullptr;
  return [dump](const Plan& plan, const SegmentStep& step, std::span<const KernelInfo> kernels,
                const Sizes& sizes) {
    std::string name = cat("plan-", step.number);
    for (const int64_t size : sizes(step.symbols)) name += cat('-', size);
    dump.file(name, print_plan(plan, step.segment, kernels));
  };
}

std::vector<Outline> outlines_of(const Program& program) {
  std::vector<Outline> outlines(program.segment_count);
  for_each_step(program.main, [&](const Step& step) {
    if (const auto* action = std::get_if<SegmentStep>(&step.action)) {
      outlines[action->number] =
          outline_segment(action->segment, program.kernels, UseOrder::DepthFirst);
    }
  });
  return outlines;
}

}  // namespace

Preferences cpu_preferences(const Target& target, const CompileOptions& options) {
  const bool rounds = options.precision == ProductPrecision::Bf16 &&
                      target.dots.find(DType::BF16, DType::BF16, 16) != nullptr;
  // Winograd's transforms would magnify the rounding.
  return {.uses_winograd = !rounds,
          .streams_softmax = true,
          .keeps_narrow = true,
          .dots = target.dots,
          .rounds_to_bf16 = rounds,
          .plans_library_calls = true};
}

std::unique_ptr<Executable> compile_for_cpu(const Graph& graph, const CompileOptions& options) {
  return compile_for_cpu(graph, options, cpu_target(options.target), is_host(options.target));
}

std::unique_ptr<Executable> compile_for_cpu(const Graph& graph, const CompileOptions& options,
                                            Target target, bool self_checks) {
  if (options.tile_bytes > 0) target.private_bytes = options.tile_bytes;

  Dump dump(options.dump_directory);
  KernelTable kernels(cpu_tiler(target, entry_or_empty(options.tuned, machine_key(target))));
  Program program = build_program(graph, options, cpu_preferences(target, options), kernels, dump);
  if (self_checks) {
    const Target checked = without_failing(target, kernels.dots());
    if (checked.dots != target.dots) return compile_for_cpu(graph, options, checked, true);
  }
  // The passes and LLVM each free megabytes in small pieces, which the allocator would keep.
  malloc_trim(0);
  std::shared_ptr<LoadedCode> machine_code =
      compile_kernels(kernels, target, program.kernels, dump);
  malloc_trim(0);
  const PlanOptions planning{target, options.threads > 0 ? options.threads : default_workers(),
                             options.level >= 3,
                             dump.enabled() ? Refinement::AtOnce : options.refinement};
  program.code = std::make_shared<CpuCode>(
      std::move(machine_code), PlanSources{planning, outlines_of(program)}, plan_dumper(dump));
  return load_program(std::move(program));
}

}  // namespace tw
