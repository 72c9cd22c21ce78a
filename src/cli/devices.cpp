#include "backends/registry.h"
#include "cli/commands.h"

namespace tw::cli {

int devices(const Arguments& /*arguments*/) {
  DeviceList list;
  for (const Backend* backend : all_backends()) backend->list_devices(list);
  Table table = {{"--device", "--target", ""}};
  for (const auto& [device, target, description] : list.usable)
    table.push_back({device, target, printable(description)});
  std::string missing;
  for (const auto& [api, problem] : list.unusable)
    missing += cat("  ", api, ": ", printable(problem.cause()), "\n    fix: ", problem.fix(), '\n');
  print(cat(format_table(table, Align::Left), missing.empty() ? "" : "\nNot usable\n", missing));
  return 0;
}

}  // namespace tw::cli
