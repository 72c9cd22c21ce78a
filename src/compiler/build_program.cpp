#include "compiler/build_program.h"

#include <algorithm>

#include "compiler/build_routine.h"
#include "expr/traverse.h"
#include "graph/rows.h"
#include "graph/text_form.h"
#include "passes/pipeline.h"

namespace tw {

Program build_program(const Graph& graph, const CompileOptions& options,
                      const Preferences& preferences, KernelTable& kernels, Dump& dump) {
  constexpr int64_t kLongestDumpedConstant = 64;
  const auto dump_graph = [&](std::string_view stage, const Graph& result) {
    if (dump.enabled()) dump.stage(stage, print_graph(result, {kLongestDumpedConstant}));
  };
  dump_graph("imported", graph);

  ProgramParts parts{kernels, options.level, preferences};
  Program program;
  Graph optimized = optimize(graph, pass_options(options, preferences), dump_graph);
  program.main = build_routine(optimized, parts);
  if (options.keeps_graph) {
    program.optimized = std::make_shared<const OptimizedGraph>(
        OptimizedGraph{std::move(optimized), std::move(parts.values), options.precision});
  }
  program.kernels = std::move(parts.library_kernels);
  program.segment_count = parts.segment_count;
  return program;
}

std::vector<std::string> host_nodes(const Graph& graph, const CompileOptions& options,
                                    const Preferences& preferences) {
  Dump nowhere("");
  KernelTable kernels([](const Kernel& kernel) { return TiledKernel{kernel}; });
  const Program program = build_program(graph, options, preferences, kernels, nowhere);
  std::vector<std::string> names;
  const auto add = [&](const std::string& name) {
    if (std::ranges::count(names, name) == 0) names.push_back(name);
  };
  for_each_step(program.main, [&](const Step& step) {
    if (const auto* calls = std::get_if<LibraryStep>(&step.action)) {
      for (const LibraryStep::Member& member : calls->members) add(describe(member.nodes));
    } else if (!std::holds_alternative<SegmentStep>(step.action) &&
               !std::holds_alternative<RequireStep>(step.action)) {
      add(step.name);
    }
  });
  return names;
}

Expr sliceable_batch(const Graph& graph, const Program& program) {
  const Expr batch = leading_symbol(graph);
  if (program.segment_count != 1 || !batch.defined()) return {};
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

}  // namespace tw
