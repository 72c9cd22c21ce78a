#include "backends/built_in.h"

#include "backends/scratchpad/compile_scratchpad.h"
#include "runtime/compiled_model.h"

namespace tw {
namespace {

class ScratchpadBackend final : public Backend {
  bool has_device(std::string_view device) const override { return names_simulator(device); }
  bool has_target(std::string_view target) const override { return names_chip(target); }

  void list_devices(DeviceList& list) const override {
    for (const Simulator& simulator : kSimulators) {
      list.usable.push_back({std::string(simulator.device), std::string(simulator.default_target),
                             "an emulation, which needs a C++ compiler"});
    }
  }

  Abilities abilities() const override {
    return {.has_own_memory = true,
            .exports = true,
            .needs_files = true,
            .precisions = {ProductPrecision::F16}};
  }
  Preferences preferences(const CompileOptions& options) const override {
    return scratchpad_preferences(options);
  }

  std::unique_ptr<Executable> compile(const Graph& graph,
                                      const ModelOptions& options) const override {
    const bool simulates = has_device(options.device);
    const std::string& named = options.compile.target;
    const Chip chip = simulates ? simulated_chip(options.device, named) : chip_of(named);
    return load_program(compile_for_scratchpad(graph, options.compile, chip, simulates));
  }
};

}  // namespace

const Backend& scratchpad_backend() {
  static const auto* const backend = new ScratchpadBackend;
  return *backend;
}

}  // namespace tw
