#pragma once

#include <map>
#include <mutex>

#include "backends/gpu/gemm_trial.h"

namespace tw {

/// Decides which of a program's large, plain GEMMs the vendor's library computes. A kernel has one
/// trial for all the sizes that round to the same powers of two, and the compile cache keeps the
/// verdict. Whatever is wrong with the library only gives a notice. Safe to call from many threads.
class GemmChooser {
 public:
  explicit GemmChooser(GpuRuntime& runtime) : runtime_(runtime) {}

  /// By the launch that each replaces. See VendorGemm for what is added to `plan`.
  [[nodiscard]] std::map<int, VendorGemm> replace_launches(const Segment& segment,
                                                           const Sizes& sizes, GpuPlan& plan);

 private:
  struct Candidate;

  [[nodiscard]] GemmLibrary* library();
  [[nodiscard]] std::optional<VendorGemm::Parts> parts_of(const Candidate& candidate);
  [[nodiscard]] std::unique_ptr<DeviceBuffer> unpack(const Tensor& packed, const GemmShape& shape,
                                                     int64_t width);
  [[nodiscard]] std::string cache_key(const Candidate& candidate, const Dims& size_class) const;
  [[nodiscard]] std::optional<GemmVerdict> read_or_try(const Candidate& candidate,
                                                       const Dims& size_class);
  [[nodiscard]] bool prefers_vendor(const Candidate& candidate);

  GpuRuntime& runtime_;
  std::mutex mutex_;                                     ///< Guards all that follows.
  std::optional<std::unique_ptr<GemmLibrary>> library_;  ///< Once it has been looked for.
  std::map<Dims, bool> choices_;                         ///< By the kernel and its class of sizes.
  /// Packed weights as [n,k], by their address and those sizes.
  std::map<std::tuple<const std::byte*, int64_t, int64_t>, std::unique_ptr<DeviceBuffer>> unpacked_;
};

}  // namespace tw
