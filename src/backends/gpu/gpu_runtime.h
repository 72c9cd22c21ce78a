#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "backends/gpu/drivers/device.h"
#include "backends/gpu/gpu_plan.h"
#include "base/executable.h"
#include "runtime/program_code.h"

namespace tw {

struct GpuRunOptions {
  std::string device;  ///< As in `cuda:1`.
  BlockFusion fusion = BlockFusion::Persistent;
  /// If the program is one segment whose rows are proved to stay apart: the number of rows.
  Expr batch;
};

/// Runs the segments of a program on a GPU. Its other steps run on the host, as they do for a CPU.
/// Safe to call from many threads, which share the weights, the code and the plans.
class GpuRuntime final : public SharedRunner {
 public:
  struct LoadedPlan : GpuPlan {
    std::unique_ptr<DeviceBuffer> device_table;
    std::vector<KernelLaunch> kernel_launches;  ///< All but the buffers.
  };

  /// Touches no device, so a program can be compiled for one that is absent.
  GpuRuntime(GpuCode code, std::vector<KernelInfo> kernels, DeviceConstants constants,
             GpuRunOptions options);
  ~GpuRuntime() override;

  /// Opens the device, loads the code and uploads the weights, unless that has been done. Throws
  /// UserError, also if the device is not of the architecture that the code is for.
  void load();

  void run(const Routine& routine, const Step& step, const Sizes& sizes, std::span<Tensor> slots,
           RequestStats& stats) override;

  /// The device's memory against the host's.
  [[nodiscard]] std::unique_ptr<TierDevice> make_tiers(const Program& program) override;
  [[nodiscard]] ExportReport export_project(const Program& program,
                                            const ExportRequest& request) const override;

  // For a caller that manages the device's memory itself. These upload no weights.
  [[nodiscard]] Device& device();
  [[nodiscard]] std::shared_ptr<const LoadedPlan> load_plan(GpuPlan plan);

  [[nodiscard]] const GpuRunOptions& options() const { return options_; }
  [[nodiscard]] const GpuCode& code() const { return code_; }
  [[nodiscard]] const DeviceConstants& constants() const { return constants_; }

 private:
  struct Entry;
  struct Request;
  class Lane;

  const Entry& entry(int number);
  const GpuRangePlan& range_plan(const SegmentStep& step);
  [[nodiscard]] std::vector<KernelLaunch> kernel_launches(const GpuPlan& plan);
  std::unique_ptr<Lane> take_lane();
  void give_back(std::unique_ptr<Lane> lane);
  bool run_in_slices(const Request& request, int64_t slices);

  GpuCode code_;
  std::vector<KernelInfo> kernels_;
  DeviceConstants constants_;
  GpuRunOptions options_;

  std::recursive_mutex mutex_;  ///< Guards all that follows.
  std::shared_ptr<Device> device_;
  std::unique_ptr<DeviceBuffer> weights_;
  std::array<std::unique_ptr<Entry>, kGpuEntries.size()> entries_;
  std::map<int, GpuRangePlan> range_plans_;  ///< By the segment's number.
  std::vector<std::unique_ptr<Lane>> idle_;
};

}  // namespace tw
