#pragma once

#include <mutex>
#include <optional>

#include "backends/cpu/run/machine_code.h"
#include "backends/cpu/run/plan_cache.h"
#include "runtime/program_code.h"

namespace tw {

/// A program's kernels as machine code, which the process's workers run from plans.
class CpuCode final : public ProgramCode {
 public:
  CpuCode(std::shared_ptr<LoadedCode> machine_code, PlanSources sources,
          PlanObserver observer = nullptr)
      : machine_code_(std::move(machine_code)),
        sources_(std::move(sources)),
        observer_(std::move(observer)) {}

  [[nodiscard]] std::shared_ptr<SegmentRunner> make_runner(const Program& program) override;
  [[nodiscard]] bool is_native() const override {
    return runs_on_this_machine(sources_.options.target.name);
  }
  /// The fast tier is RAM, and the slow one is files: those that weights are mapped from, and one
  /// for evicted results.
  [[nodiscard]] std::unique_ptr<TierDevice> make_tiers(const Program& program) override;
  [[nodiscard]] SavedCode encode(const Program& program, Blobs& blobs) const override;

 private:
  std::shared_ptr<LoadedCode> machine_code_;  ///< Null if there are no kernels.
  PlanSources sources_;
  PlanObserver observer_;
  std::once_flag has_plans_;
  std::optional<PlanCache> plans_;
};

/// Reads what `CpuCode::encode` wrote in this release. `threads` is as in CompileOptions.
[[nodiscard]] Program decode_program(std::string_view bytes, const Blobs& blobs, int threads);

}  // namespace tw
