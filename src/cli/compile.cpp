#include "backends/registry.h"
#include "base/error.h"
#include "cli/commands.h"
#include "io/write_file.h"
#include "load/full_toolchain.h"

namespace tw::cli {
namespace {

/// Writes the standalone project, or else builds what can be built. Returns a report.
std::string finish_for_device(const Arguments& arguments, Model& model, const Variant& variant,
                              const std::vector<NamedTensor>& inputs) {
  std::vector<Tensor> request;
  if (!inputs.empty()) request = in_order_of(*model.entry_point(names_in(inputs)), inputs);
  const std::string& directory = arguments.source_directory;
  const ExportReport exported = variant.export_project(request, directory);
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
