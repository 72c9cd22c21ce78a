#include "compiler/compile.h"

#include <cstdlib>

#include "base/parallel.h"
#include "compiler/build_routine.h"
#include "compiler/tuning_keys.h"
#include "graph/text_form.h"
#include "passes/pipeline.h"
#include "passes/select_schedules.h"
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
  constexpr int64_t kLongestDumpedConstant = 64;
  if (options.tile_bytes > 0) target.private_bytes = options.tile_bytes;

  Dump dump(options.dump_directory);
  const auto dump_graph = [&](std::string_view stage, const Graph& result) {
    if (dump.enabled()) dump.stage(stage, print_graph(result, {kLongestDumpedConstant}));
  };
  dump_graph("imported", graph);

  KernelTable kernels(target, entry_or_empty(options.tuned, machine_key(target)));
  ProgramParts parts{kernels, fusion_at(options.level)};
  Program program;
  program.main = build_routine(optimize(select_schedules(graph, ScheduleTarget::Cpu), options.level,
                                        options.relaxed_math, options.rules, dump_graph),
                               parts);
  program.segment_count = parts.segment_count;
  const int cores = available_cores();
  program.plan_options = {target, options.threads > 0 ? options.threads : cores,
                          options.level >= 3};
  kernels.compile_into(program, cores, dump);
  return load_program(std::move(program), plan_observer(dump));
}

}  // namespace tw
