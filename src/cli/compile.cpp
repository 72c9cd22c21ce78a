#include "base/error.h"
#include "cli/commands.h"
#include "cli/terminal.h"

namespace tw::cli {
namespace {

/// For the inputs given, or else for the declared ones.
std::shared_ptr<const Variant> compile_variant(Model& model,
                                               const std::vector<NamedTensor>& inputs) {
  if (!inputs.empty()) {
    const std::shared_ptr<EntryPoint> entry = model.entry_point(names_in(inputs));
    return entry->variant_for(in_order_of(*entry, inputs));
  }
  if (auto variant = model.entry_point(names_in(model.summarize().inputs))->prepare())
    return variant;
  throw UserError("the model cannot be compiled without knowing more of its inputs",
                  "give their shapes with --shape, or a typical request with --inputs");
}

}  // namespace

int compile(const Arguments& arguments) {
  Model model(arguments.model, arguments.options);
  const int kernels = compile_variant(model, read_inputs(arguments, model))->kernel_count();
  print(cat("Compiled ", kernels, kernels == 1 ? " kernel\n" : " kernels\n"));
  return 0;
}

}  // namespace tw::cli
