#include "compiler/compile.h"

#include "base/parallel.h"
#include "compiler/build_program.h"
#include "compiler/native_code.h"
#include "compiler/tuning_keys.h"
#include "runtime/compiled_model.h"
#include "targets/cpu/cpu_target.h"

namespace tw {
namespace {

PlanObserver plan_dumper(const Dump& dump) {
  if (!dump.enabled()) return nullptr;
  return [dump](const Plan& plan, const SegmentStep& step, const Program& program,
                const Sizes& sizes) {
    std::string name = cat("plan-", step.number);
    for (const int64_t size : sizes(step.symbols)) name += cat('-', size);
    dump.file(name, print_plan(plan, step.segment, program.kernels));
  };
}

void add_outlines(Program& program) {
  program.outlines.resize(program.segment_count);
  for_each_step(program.main, [&](const Step& step) {
    if (const auto* action = std::get_if<SegmentStep>(&step.action)) {
      program.outlines[action->number] =
          outline_segment(action->segment, program.kernels, UseOrder::DepthFirst);
    }
  });
}

}  // namespace

std::unique_ptr<Executable> compile(const Graph& graph, const CompileOptions& options) {
  return compile(graph, options, cpu_target(options.target));
}

std::unique_ptr<Executable> compile(const Graph& graph, const CompileOptions& options,
                                    Target target) {
  if (options.tile_bytes > 0) target.private_bytes = options.tile_bytes;

  Dump dump(options.dump_directory);
  KernelTable kernels(target, entry_or_empty(options.tuned, machine_key(target)));
  Program program = build_program(graph, options, ScheduleTarget::Cpu, kernels, dump);
  program.plan_options = {target, options.threads > 0 ? options.threads : available_cores(),
                          options.level >= 3, dump.enabled() ? Refinement::AtOnce : options.refinement};
  add_native_code(kernels, program, dump);
  add_outlines(program);
  return load_program(std::move(program), plan_dumper(dump));
}

}  // namespace tw
