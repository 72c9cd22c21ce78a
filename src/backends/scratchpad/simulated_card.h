#pragma once

#include <functional>
#include <map>
#include <mutex>

#include "backends/scratchpad/make_project.h"
#include "base/process.h"
#include "runtime/program_code.h"

namespace tw::scratchpad {

/// Runs a segment as a user would run its standalone project: writes it, builds it against the
/// emulation that it comes with, and starts it on files. Requests take turns.
class SimulatedCard final : public SharedRunner {
 public:
  /// Gets a name for the kernels of each project, and their source.
  using Observer = std::function<void(const std::string&, const std::string&)>;

  /// Unless it `simulates`, it refuses every request.
  SimulatedCard(ChipModel model, std::vector<KernelInfo> kernels, bool simulates,
                Observer observer);

  /// Reports the on-chip memory of each kernel.
  [[nodiscard]] ExportReport export_project(const Program& program,
                                            const ExportRequest& request) const override;

  void run(const Routine& routine, const Step& step, const Sizes& sizes, std::span<Tensor> slots,
           RequestStats& stats) override;

 private:
  struct Built {
    ScratchFolder folder;
    Project project;
  };

  const Built& built(const Routine& routine, const Step& step, const Sizes& sizes, bool may_slice);
  /// Returns false if a check failed.
  static bool execute(const Built& built, const Step& step, std::span<Tensor> slots);
  void trace(Trace& trace, const Built& built, const Segment& segment, const Sizes& sizes) const;

  ChipModel model_;
  std::vector<KernelInfo> kernels_;
  bool simulates_;
  Observer observer_;
  std::mutex mutex_;
  std::unique_ptr<ScratchFolder> objects_;  ///< Of the emulation, which all projects share.
  std::map<Dims, std::unique_ptr<Built>> projects_;
};

}  // namespace tw::scratchpad
