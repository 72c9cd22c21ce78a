#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "backends/gpu/gemm_chooser.h"
#include "backends/gpu/gpu_memory.h"
#include "backends/gpu/gpu_plan.h"
#include "backends/gpu/kernel_store.h"
#include "base/executable.h"
#include "runtime/program_code.h"

namespace tw {

struct GpuRequest;
class GpuStream;

struct GpuRunOptions {
  std::string device;  ///< As in `cuda:1`.
  BlockFusion fusion = BlockFusion::Megakernel;
  /// The size along which a request may be sliced, or undefined. See `sliceable_batch`.
  Expr batch;
};

/// What a loaded model allows. The defaults suit the tuner, whose builds are many and must all give
/// the same bits.
struct GpuSettings {
  bool uses_cache = false;
  bool uses_vendor_gemms = false;
  std::function<void(const std::string&)> notice = [](const std::string&) {};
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

  // These must come before all else.
  void configure(GpuSettings settings);
  void set_plain_gemms(std::vector<PlainGemm> gemms) { plain_gemms_ = std::move(gemms); }

  /// Opens the device, loads the code and uploads the weights, unless that has been done. Throws
  /// UserError, also if the device is not of the architecture that the code is for.
  void load();

  void run(const Routine& routine, const Step& step, const Sizes& sizes, std::span<Tensor> slots,
           RequestStats& stats) override;
  [[nodiscard]] DeviceMemory* device_memory() override { return &memory(); }

  /// The fast tier is the device's memory, and the slow one the host's.
  [[nodiscard]] std::unique_ptr<TierDevice> make_tiers(const Program& program) override;
  [[nodiscard]] SavedCode encode(const Program& program, Blobs& blobs) const override;
  [[nodiscard]] ExportReport export_project(const Program& program,
                                            const ExportRequest& request) const override;

  // These open the device if they have to, and upload no weights.
  [[nodiscard]] Device& device();
  [[nodiscard]] GpuMemory& memory();
  [[nodiscard]] std::shared_ptr<const LoadedPlan> load_plan(GpuPlan plan);
  /// Without their buffers. `code` is what the plan was bound with, and must be this runtime's.
  [[nodiscard]] std::vector<KernelLaunch> kernel_launches(const GpuPlan& plan, const GpuCode& code);

  /// Requires `load`.
  [[nodiscard]] const DeviceBuffer& weights() const { return *weights_; }
  [[nodiscard]] const GpuRangePlan& range_plan(const SegmentStep& step);
  [[nodiscard]] GemmChooser& gemm_chooser() { return gemm_chooser_; }
  [[nodiscard]] KernelStore& kernel_store() const { return kernel_store_; }

  [[nodiscard]] const GpuRunOptions& options() const { return options_; }
  [[nodiscard]] const GpuSettings& settings() const { return settings_; }
  [[nodiscard]] const GpuCode& code() const { return code_; }
  [[nodiscard]] const std::vector<KernelInfo>& kernels() const { return kernels_; }
  [[nodiscard]] const std::vector<PlainGemm>& plain_gemms() const { return plain_gemms_; }
  [[nodiscard]] const DeviceConstants& constants() const { return constants_; }

 private:
  std::unique_ptr<GpuStream> take_stream();
  void give_back(std::unique_ptr<GpuStream> stream);
  bool run_in_slices(const GpuRequest& request, int64_t slices);

  GpuCode code_;
  std::vector<KernelInfo> kernels_;
  std::vector<PlainGemm> plain_gemms_;
  DeviceConstants constants_;
  GpuRunOptions options_;
  GpuSettings settings_;
  mutable KernelStore kernel_store_;
  GemmChooser gemm_chooser_{*this};

  mutable std::recursive_mutex mutex_;  ///< Guards all that follows.
  std::shared_ptr<Device> device_;
  std::shared_ptr<GpuMemory> memory_;
  std::unique_ptr<DeviceBuffer> weights_;
  std::map<int, GpuRangePlan> range_plans_;  ///< By the segment's number.
  std::vector<std::unique_ptr<GpuStream>> idle_;
};

/// The inverse of `GpuRuntime::encode`, for the device `name`. Gives nothing if the code needs more
/// than `limits` has.
[[nodiscard]] std::optional<Program> decode_gpu_program(std::string_view bytes, const Blobs& blobs,
                                                        const std::string& name,
                                                        const GpuTarget* limits);

}  // namespace tw
