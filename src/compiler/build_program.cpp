#include "compiler/build_program.h"

#include "compiler/build_routine.h"
#include "graph/text_form.h"
#include "passes/pipeline.h"
#include "passes/select_schedules.h"
#include "passes/unroll_loops.h"

namespace tw {

Program build_program(const Graph& graph, const CompileOptions& options, ScheduleTarget target,
                      KernelTable& kernels, Dump& dump) {
  constexpr int64_t kLongestDumpedConstant = 64;
  const auto dump_graph = [&](std::string_view stage, const Graph& result) {
    if (dump.enabled()) dump.stage(stage, print_graph(result, {kLongestDumpedConstant}));
  };
  dump_graph("imported", graph);

  Graph selected = select_schedules(graph, target);
  if (target == ScheduleTarget::Gpu && options.level >= 3) {
    selected = unroll_loops(selected);
    dump_graph("unroll_loops", selected);
  }
  ProgramParts parts{kernels, fusion_at(options.level)};
  Program program;
  program.main = build_routine(
      optimize(selected, options.level, options.relaxed_math, options.rules, dump_graph), parts);
  program.segment_count = parts.segment_count;
  return program;
}

}  // namespace tw
