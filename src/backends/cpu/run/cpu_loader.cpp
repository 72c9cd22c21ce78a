#include "backends/cpu/run/cpu_loader.h"

#include "backends/cpu/run/cpu_code.h"
#include "base/parallel.h"
#include "runtime/compiled_model.h"

namespace tw {

void CpuLoader::list_devices(DeviceList& list) const {
  list.usable.push_back({"cpu", this_machine(), cat(available_cores(), " cores")});
}

std::string CpuLoader::objection_to_code(const std::string& target,
                                         const ModelOptions& options) const {
  const std::string& wanted = options.compile.target;
  if (!wanted.empty() && wanted != "cpu") return wanted == target ? "" : "holds code for " + target;
  if (runs_on_this_machine(target)) return "";
  return cat("holds code for ", target, ", and this machine is ", this_machine());
}

std::unique_ptr<Executable> CpuLoader::load_code(std::string_view bytes, const Blobs& blobs,
                                                 const ModelOptions& options) const {
  return load_program(decode_program(bytes, blobs, options.compile.threads));
}

}  // namespace tw
