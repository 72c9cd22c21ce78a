#include "backends/built_in.h"

#include "graph/interpreter.h"

namespace tw {
namespace {

class ReferenceBackend final : public Backend {
  bool has_device(std::string_view device) const override { return device == "reference"; }
  void list_devices(DeviceList& list) const override {
    list.usable.push_back({"reference", "", "a plain interpreter"});
  }
  Abilities abilities() const override { return {.has_kernels = false}; }
  std::unique_ptr<Executable> compile(const Graph& graph,
                                      const ModelOptions& /*options*/) const override {
    return make_interpreter(graph);
  }
};

}  // namespace

const Backend& reference_backend() {
  static const auto* const backend = new ReferenceBackend;
  return *backend;
}

}  // namespace tw
