#include "backends/registry.h"
#include "base/error.h"
#include "base/strings.h"
#include "benchmark/sample_inputs.h"
#include "cli/commands.h"
#include "io/write_file.h"
#include "load/full_toolchain.h"
#include "model/feeds.h"

namespace tw::cli {
namespace {

/// What a project's expected values are computed from, in the graph's order: the request, or else
/// seeded values with every open size 1.
std::vector<Tensor> check_inputs_for(const Variant& variant, std::span<const Tensor> request) {
  const Graph& graph = variant.graph();
  const Routine& main = variant.program()->main;
  const Sizes sizes = sizes_of_inputs(main, {});
  const std::vector<std::optional<int64_t>> limits = index_limits(graph);
  std::mt19937_64 random(1);
  std::vector<Tensor> inputs;
  for (size_t i = 0; i < variant.order().size(); ++i) {
    const std::string& name = graph.producer(graph.inputs()[i]).as<Input>()->name;
    const Slot& slot = main.slots[main.inputs[i]];
    inputs.push_back(request.empty()
                         ? sample_tensor({.name = name, .dtype = slot.dtype}, sizes(slot.shape),
                                         limits[i], random)
                         : convert_input(name, request[variant.order()[i]], slot.dtype));
  }
  return inputs;
}

/// Writes the standalone project, or else builds what can be built. Returns a report.
std::string finish_for_device(const Arguments& arguments, Model& model, const Variant& variant,
                              const std::vector<NamedTensor>& inputs) {
  std::vector<Tensor> request;
  if (!inputs.empty()) request = in_order_of(*model.entry_point(names_in(inputs)), inputs);
  const std::string& directory = arguments.source_directory;
  std::optional<std::vector<Tensor>> check_inputs;
  const StringScope texts;
  if (model.options().compile.keeps_graph) check_inputs = check_inputs_for(variant, request);
  const ExportReport exported = variant.export_project(request, directory, std::move(check_inputs));
  const std::string report = format_table(exported.table, Align::Right) + exported.text;
  return directory.empty() ? report
                           : cat(report, "Wrote a project to ", printable(directory), '\n');
}

}  // namespace

int compile(const Arguments& arguments) {
  const bool for_device = backend_for(arguments.options).abilities().exports;
  if (!arguments.source_directory.empty() && !for_device) {
    throw UserError(
        "--emit-source is for GPUs and accelerators",
        "add --target cuda:sm_90, musa:mp_21, opencl:cl_1_2, bang:mtp_372 or ascend:dav-2201");
  }
  if (!arguments.save_file.empty()) check_writable(arguments.save_file);
  ModelOptions options = arguments.options;
  options.compile.keeps_graph = !arguments.source_directory.empty() && !arguments.no_expected;
  if (std::exchange(options.memory_budget, 0) > 0)
    options.notice("a memory budget is not stored; give it when the model is loaded");
  Model model(arguments.model, std::move(options), full_toolchain());
  const std::vector<NamedTensor> inputs = read_inputs(arguments, model);
  const std::shared_ptr<const Variant> variant = model.compile(inputs);
  const std::string report =
      for_device ? finish_for_device(arguments, model, *variant, inputs) : "";
  if (!arguments.save_file.empty()) variant->save(arguments.save_file);
  if (arguments.save_file == "/dev/stdout") return 0;
  const int kernels = variant->kernel_count();
  print(cat("Compiled ", kernels, kernels == 1 ? " kernel\n" : " kernels\n", report));
  return 0;
}

}  // namespace tw::cli
