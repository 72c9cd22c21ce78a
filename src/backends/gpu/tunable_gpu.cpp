#include "backends/gpu/tunable_gpu.h"

#include "backends/gpu/compile_gpu.h"
#include "runtime/compiled_model.h"

namespace tw {
namespace {

class GpuTunable final : public Tunable {
 public:
  GpuTunable(const Graph& graph, const CompileOptions& options, const std::string& device,
             Dump& dump)
      : device_(open_device(device)),
        compilation_(graph, options, gpu_target(device_->info()), dump) {}

  [[nodiscard]] std::string machine() const override { return compilation_.machine(); }

  [[nodiscard]] std::vector<std::string> kernel_keys() const override {
    return compilation_.kernel_keys();
  }

  [[nodiscard]] std::optional<Candidate> consider(int kernel, const Picks& picks) const override {
    return compilation_.consider(kernel, picks);
  }

  [[nodiscard]] std::unique_ptr<Executable> build(const PicksByKernel& picks) override {
    return load_program(compilation_.finish(picks, device_->info().id()).first);
  }

  [[nodiscard]] std::unique_ptr<Executable> build_exposed(const PicksByKernel& picks) override {
    return load_program(compilation_.finish(picks, device_->info().id(), true).first);
  }

 private:
  std::shared_ptr<Device> device_;
  GpuCompilation compilation_;
};

}  // namespace

std::unique_ptr<Tunable> make_gpu_tunable(const Graph& graph, const CompileOptions& options,
                                          const std::string& device) {
  Dump nowhere("");
  return std::make_unique<GpuTunable>(graph, options, device, nowhere);
}

}  // namespace tw
