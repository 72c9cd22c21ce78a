#include "backends/built_in.h"

#include "backends/gpu/compile_gpu.h"
#include "backends/gpu/drivers/driver.h"
#include "runtime/compiled_model.h"

namespace tw {
namespace {

class GpuBackend final : public Backend {
  bool has_device(std::string_view device) const override { return names_gpu(device); }
  bool has_target(std::string_view target) const override { return names_gpu(target); }

  void list_devices(DeviceList& list) const override {
    const auto add_device = [&](const DeviceInfo& device) {
      list.usable.push_back(
          {device.id(), device.target(),
           cat(device.name, ", ", device.compute_units, " compute units, ",
               with_commas(device.memory_bytes >> 20), " MiB, ",
               device.blocks_may_wait ? "persistent blocks" : "a launch a wave")});
    };
    survey_devices(add_device, [&](std::string_view api, const UserError& error) {
      list.unusable.emplace_back(api, error);
    });
  }

  Abilities abilities() const override {
    return {.has_own_memory = true,
            .keeps_budget = true,
            .exports = true,
            .precisions = {ProductPrecision::Tf32, ProductPrecision::F16, ProductPrecision::Bf16}};
  }
  Preferences preferences(const CompileOptions& /*options*/) const override {
    return kGpuPreferences;
  }

  std::unique_ptr<Executable> compile(const Graph& graph,
                                      const ModelOptions& options) const override {
    const std::string& named = options.compile.target;
    if (!has_device(options.device)) {
      // With a target alone no device is needed until the first request.
      const GpuTarget target = gpu_target(named);
      return load_program(compile_for_device(graph, options.compile, target, target.api()));
    }
    const std::shared_ptr<Device> device = open_device(options.device);
    if (!named.empty()) require_target(device->info(), named);
    // Under a memory budget, requests upload the weights as they need them.
    return load_program(compile_for_device(graph, options.compile, gpu_target(device->info()),
                                           options.device, options.memory_budget == 0));
  }

  bool can_tune(const ModelOptions& options) const override { return has_device(options.device); }
  std::unique_ptr<Tunable> make_tunable(const Graph& graph,
                                        const ModelOptions& options) const override {
    return make_gpu_tunable(graph, options.compile, options.device);
  }
};

}  // namespace

const Backend& gpu_backend() {
  static const auto* const backend = new GpuBackend;
  return *backend;
}

}  // namespace tw
