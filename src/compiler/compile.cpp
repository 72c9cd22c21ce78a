#include "compiler/compile.h"

#include <cstdlib>

#include "base/parallel.h"
#include "compiler/build_program.h"
#include "compiler/native_code.h"
#include "compiler/tuning_keys.h"
#include "runtime/compiled_model.h"
#include "targets/cpu/cpu_target.h"

namespace tw {
namespace {

PlanObserver plan_observer(const Dump& dump) {
  const bool check = std::getenv("TILEWRIGHT_CHECK_PLANS") != nullptr;
  return [dump, check](const Plan& plan, const SegmentStep& step, const Program& program,
                       const Sizes& sizes) {
    if (dump.enabled()) {
      std::string name = cat("plan-", step.number);
      for (const int64_t size : sizes(step.symbols)) name += cat('-', size);
      dump.file(name, print_plan(plan, step.segment, program.kernels));
    }
    if (check) check_plan(plan, step.segment, program.kernels, sizes);
  };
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
                          options.level >= 3};
  add_native_code(kernels, program, dump);
  return load_program(std::move(program), plan_observer(dump));
}

}  // namespace tw
