#include "base/parallel.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/terminal.h"
#include "drivers/device.h"
#include "targets/cpu/cpu_target.h"
#include "targets/scratchpad/chip.h"

namespace tw::cli {

int devices(const Arguments& /*arguments*/) {
  Table table = {{"--device", "--target", ""},
                 {"cpu", cpu_target("").name, cat(available_cores(), " cores")},
                 {"reference", "", "a plain interpreter"}};
  for (const Simulator& simulator : kSimulators) {
    table.push_back({std::string(simulator.device), std::string(simulator.default_target),
                     "an emulation, which needs a C++ compiler"});
  }
  std::string missing;
  for (const ApiStatus& api : survey_devices()) {
    for (const DeviceInfo& device : api.devices) {
      table.push_back({device.id(), device.target(),
                       cat(printable(device.name), ", ", device.compute_units, " compute units, ",
                           with_commas(device.memory_bytes >> 20), " MiB, ",
                           device.blocks_may_wait ? "persistent blocks" : "a launch a wave")});
    }
    if (!api.problem.empty())
      missing += cat("  ", api.api, ": ", printable(api.problem), "\n    fix: ", api.fix, '\n');
  }
  print(cat(format_table(table, Align::Left), missing.empty() ? "" : "\nNot usable\n", missing));
  return 0;
}

}  // namespace tw::cli
