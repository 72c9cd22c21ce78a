#include "backends/built_in.h"

#include "backends/gpu/compile_gpu.h"
#include "backends/gpu/drivers/driver.h"
#include "backends/gpu/gpu_runtime.h"
#include "runtime/compiled_model.h"

namespace tw {
namespace {

/// With a target alone, it is the first device of the target's API.
std::string gpu_named_by(const ModelOptions& options) {
  return names_gpu(options.device) ? options.device : gpu_target(options.compile.target).api();
}

std::unique_ptr<Executable> load_on_gpu(Program program, const ModelOptions& options) {
  auto& runtime = static_cast<GpuRuntime&>(*program.code);
  runtime.configure(
      {.uses_cache = !options.no_cache, .uses_vendor_gemms = true, .notice = options.notice});
  // With a target alone no device is needed until the first request. Under a memory budget,
  // requests upload the weights as they need them.
  if (names_gpu(options.device) && options.memory_budget == 0) runtime.load();
  return load_program(std::move(program));
}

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
            .saves_code = true,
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
      return load_on_gpu(
          compile_for_device(graph, options.compile, gpu_target(named), gpu_named_by(options)),
          options);
    }
    const std::shared_ptr<Device> device = open_device(options.device);
    if (!named.empty()) require_target(device->info(), named);
    return load_on_gpu(
        compile_for_device(graph, options.compile, gpu_target(device->info()), options.device),
        options);
  }

  std::string objection_to_code(const std::string& target,
                                const ModelOptions& options) const override {
    const std::string& named = options.compile.target;
    if (!named.empty() && named != target) return "holds code for " + target;
    if (!has_device(options.device)) return "";
    const DeviceInfo device = open_device(options.device)->info();
    if (device.target() == target) return "";
    return cat("holds code for ", target, ", and ", device.id(), " is ", device.target());
  }

  std::unique_ptr<Executable> load_code(std::string_view bytes, const Blobs& blobs,
                                        const ModelOptions& options) const override {
    const std::shared_ptr<Device> device =
        has_device(options.device) ? open_device(options.device) : nullptr;
    const GpuTarget limits = device != nullptr ? gpu_target(device->info()) : GpuTarget();
    std::optional<Program> program = decode_gpu_program(bytes, blobs, gpu_named_by(options),
                                                        device != nullptr ? &limits : nullptr);
    return program ? load_on_gpu(std::move(*program), options) : nullptr;
  }

  std::shared_ptr<DeviceMemory> shared_memory(const ModelOptions& options) const override {
    // DLPack has no number for MUSA, and an OpenCL buffer belongs to one library's context.
    const std::string device = gpu_named_by(options);
    return device.starts_with("cuda") ? GpuMemory::of(open_device(device)) : nullptr;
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
