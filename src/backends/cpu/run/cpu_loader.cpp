#include "backends/cpu/run/cpu_loader.h"

#include "backends/cpu/run/cpu_code.h"
#include "backends/cpu/run/extensions.h"
#include "base/parallel.h"
#include "runtime/compiled_model.h"

#include <algorithm>

namespace tw {

void CpuLoader::list_devices(DeviceList& list) const {
  std::string description = cat(default_workers(), " cores");
  for (const Extension& extension : known_extensions()) {
    if (extension.base == this_machine() && has_extension(extension.name))
      description += cat(", +", extension.name);
  }
  list.usable.push_back({"cpu", this_machine(), description});
}

std::string CpuLoader::objection_to_code(const std::string& target,
                                         const ModelOptions& options) const {
  const std::string& wanted = options.compile.target;
  if (!wanted.empty() && wanted != "cpu") {
    TargetName allowed(wanted);
    for (const Extension& extension : known_extensions()) {
      if (std::ranges::count(allowed.extensions, extension.name) > 0)
        allowed.extensions.emplace_back(extension.needs);
    }
    const TargetName needed(target);
    const bool suits = needed.base == allowed.base &&
                       std::ranges::all_of(needed.extensions, [&](const std::string& name) {
                         return std::ranges::count(allowed.extensions, name) > 0;
                       });
    return suits ? "" : "holds code for " + target;
  }
  if (runs_on_this_machine(target)) return "";
  return cat("holds code for ", target, ", and this machine is ", this_machine());
}

std::unique_ptr<Executable> CpuLoader::load_code(std::string_view bytes, const Blobs& blobs,
                                                 const ModelOptions& options) const {
  return load_program(decode_program(bytes, blobs, options.compile.threads));
}

}  // namespace tw
