#include "base/text.h"
#include "cli/commands.h"
#include "cli/terminal.h"
#include "io/write_file.h"

namespace tw::cli {

int compile(const Arguments& arguments) {
  if (!arguments.save_file.empty()) check_writable(arguments.save_file);
  Model model(arguments.model, arguments.options);
  const std::shared_ptr<const Variant> variant = model.compile(read_inputs(arguments, model));
  if (!arguments.save_file.empty()) variant->save(arguments.save_file);
  if (arguments.save_file == "/dev/stdout") return 0;
  const int kernels = variant->kernel_count();
  print(cat("Compiled ", kernels, kernels == 1 ? " kernel\n" : " kernels\n"));
  return 0;
}

}  // namespace tw::cli
