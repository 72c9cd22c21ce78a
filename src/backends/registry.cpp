#include "backends/registry.h"

#include "backends/built_in.h"

namespace tw {
namespace {

std::vector<const Backend*>& registered() {
  static auto* const backends =
      new std::vector{&cpu_backend(), &reference_backend(), &scratchpad_backend(), &gpu_backend()};
  return *backends;
}

}  // namespace

std::span<const Backend* const> all_backends() { return registered(); }

void register_backend(const Backend& backend) { registered().push_back(&backend); }

const Backend& backend_for(const ModelOptions& options) {
  const bool target_decides = cpu_backend().has_device(options.device);
  for (const Backend* backend : registered()) {
    if (target_decides ? backend->has_target(options.compile.target)
                       : backend->has_device(options.device))
      return *backend;
  }
  if (target_decides) return cpu_backend();
  throw UserError(cat("there is no device ", quote(options.device)),
                  "choose cpu, reference, cuda, musa, opencl, mlu-sim or ascend-sim; `tilewright "
                  "devices` lists them");
}

}  // namespace tw
