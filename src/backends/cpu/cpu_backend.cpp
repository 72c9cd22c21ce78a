#include "backends/built_in.h"

#include "backends/cpu/codegen/cpu_target.h"
#include "backends/cpu/compile_cpu.h"
#include "backends/cpu/roofline.h"
#include "backends/cpu/run/cpu_loader.h"

namespace tw {
namespace {

class CpuBackend final : public CpuLoader {
  Preferences preferences(const CompileOptions& options) const override {
    return cpu_preferences(cpu_target(options.target), options);
  }

  std::unique_ptr<Executable> compile(const Graph& graph,
                                      const ModelOptions& options) const override {
    if (options.compile.precision == ProductPrecision::Bf16 &&
        !preferences(options.compile).rounds_to_bf16)
      options.notice("this CPU has no bfloat16 instructions, so products stay in float32");
    return options.no_cache ? compile_for_cpu(graph, options.compile)
                            : compile_through_cache(graph, options.compile);
  }

  bool can_tune(const ModelOptions& /*options*/) const override { return true; }
  std::unique_ptr<Tunable> make_tunable(const Graph& graph,
                                        const ModelOptions& options) const override {
    return make_cpu_tunable(graph, options.compile);
  }

  std::optional<std::pair<std::string, Roofline>> measure_roofline(
      const ModelOptions& options, int workers, int64_t footprint) const override {
    const Target target = cpu_target(options.compile.target);
    return std::pair(target.name, measure_cpu_roofline(target, workers, footprint));
  }
};

}  // namespace

const Backend& cpu_backend() {
  static const auto* const backend = new CpuBackend;
  return *backend;
}

}  // namespace tw
