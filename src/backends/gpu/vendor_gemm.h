#pragma once

#include <memory>

#include "backends/gpu/drivers/cublas_lt.h"
#include "backends/gpu/gpu_plan.h"
#include "backends/gpu/plain_gemm.h"

namespace tw {

class GpuRuntime;

/// Takes the place of one launch of a plan: the vendor's library computes the sums, and then a
/// kernel of ours does the epilogue, if there is one. Both find their operands in the plan's table
/// as it is when they are launched.
class VendorGemm {
 public:
  struct Parts {
    const PlainGemm& plain;
    std::unique_ptr<PreparedGemm> prepared;
    const DeviceBuffer* unpacked_b = nullptr;  ///< If the kernel's B is packed.
  };

  /// Adds to `plan` the epilogue's table and its call, and the memory for the sums and the library.
  /// That starts at `scratch`, which the VendorGemms of one plan share.
  VendorGemm(GpuRuntime& runtime, Parts parts, const Segment& segment, GpuCall call,
             const Sizes& sizes, GpuPlan& plan, int64_t scratch);

  /// `buffers` are those of the launch that it replaces, and `table` is what the last holds.
  void launch(DeviceQueue& queue, const std::array<const DeviceBuffer*, 3>& buffers,
              std::span<const int64_t> table) const;

 private:
  void add_epilogue(GpuRuntime& runtime, const Segment& segment, GpuCall call, const Sizes& sizes,
                    GpuPlan& plan);

  Device& device_;
  Parts parts_;
  int64_t arguments_;  ///< In the table.
  // In the request's memory.
  int64_t workspace_ = 0;
  int64_t sums_ = 0;
  std::vector<KernelLaunch> epilogue_;
  int64_t epilogue_table_ = 0;  ///< Where its own table starts in the plan's.
};

/// A segment of only one of the uses. Each tensor of it that is no constant has the slot that is
/// its position.
[[nodiscard]] Segment use_by_itself(const Segment& segment, int use);

}  // namespace tw
