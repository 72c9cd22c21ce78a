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
  BlockFusion fusion = BlockFusion::Megakernel;
  /// The size along which a request may be sliced, or undefined. See `sliceable_batch`.
  Expr batch;
};

/// Runs the segments of a program on a GPU. Its other steps run on the host, as they do for a CPU.
/// Safe to call from many threads, which share the weights, the code and the plans.
class GpuRuntime final : public SharedRunner {
 public:
  struct LoadedPlan : GpuPlan {
    std::unique_ptr<DeviceBuffer> device_table;
    std::vector<KernelLaunch> kernel_launches;  ///< Without their buffers.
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

  /// The fast tier is the device's memory, and the slow one the host's.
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
  struct Entry {
    std::unique_ptr<DeviceKernel> kernel;
    int resident_blocks = 0;
  };
  struct Request;
  class Stream;

  const Entry& entry(int number);
  const GpuRangePlan& range_plan(const SegmentStep& step);
  [[nodiscard]] std::vector<KernelLaunch> kernel_launches(const GpuPlan& plan);
  std::unique_ptr<Stream> take_stream();
  void give_back(std::unique_ptr<Stream> stream);
  bool run_in_slices(const Request& request, int64_t slices);

  GpuCode code_;
  std::vector<KernelInfo> kernels_;
  DeviceConstants constants_;
  GpuRunOptions options_;

  std::recursive_mutex mutex_;  ///< Guards all that follows.
  std::shared_ptr<Device> device_;
  std::unique_ptr<DeviceBuffer> weights_;
  std::map<int, Entry> entries_;             ///< Those that are loaded.
  std::map<int, GpuRangePlan> range_plans_;  ///< By the segment's number.
  std::vector<std::unique_ptr<Stream>> idle_;
};

}  // namespace tw
