#include "backends/gpu/gemm_trial.h"

#include <algorithm>
#include <cmath>
#include <random>

#include "backends/gpu/gpu_runtime.h"

namespace tw {
namespace {

/// How far two right results may differ, as a share of the largest. These are guesses: several
/// times what another order of the sums, or another rounding, should give. The first is a tenth of
/// what tf32 would give.
double gemm_tolerance(const PlainGemm& plain, ProductPrecision precision, DType result) {
  if (result != DType::F32) return result == DType::F16 ? 4e-3 : 2e-2;
  if (plain.factors != DType::F32) return 2e-4;
  return precision == ProductPrecision::F32    ? 2e-5
         : precision == ProductPrecision::Bf16 ? 2e-2
                                               : 4e-3;
}

bool nearly_equal(const Tensor& ours, const Tensor& theirs, double tolerance) {
  double largest = 0;
  double difference = 0;
  for (int64_t i = 0; i < ours.size(); ++i) {
    const double a = ours.float_at(i);
    const double b = theirs.float_at(i);
    if (std::isfinite(a) && std::isfinite(b)) {
      largest = std::max(largest, std::abs(a));
      difference = std::max(difference, std::abs(a - b));
    } else if (a != b && !(std::isnan(a) && std::isnan(b))) {
      return false;
    }
  }
  return difference <= tolerance * largest;
}

class GemmTrial {
 public:
  GemmTrial(GpuRuntime& runtime, VendorGemm::Parts parts, Segment alone, const Sizes& sizes)
      : runtime_(runtime),
        plain_(parts.plain),
        alone_(std::move(alone)),
        plan_(bind_gpu_plan(GpuRangePlan(alone_, runtime.kernels()), written_slots(), sizes,
                            {runtime.code(), runtime.constants(), BlockFusion::None})),
        ours_(runtime.kernel_launches(plan_, runtime.code())),
        vendor_(runtime, std::move(parts), alone_, plan_.calls[0], sizes, plan_,
                plan_.memory_bytes),
        image_(first_image()),
        memory_(runtime.memory().allocate_buffer(plan_.memory_bytes)),
        table_(
            runtime.memory().allocate_buffer(std::ssize(plan_.table) * int64_t{sizeof(int64_t)})),
        queue_(runtime.device().make_queue()) {
    queue_->upload(*table_, 0, std::as_bytes(std::span(plan_.table)));
  }

  GemmVerdict judge() {
    constexpr int kTimings = 3;  // A guess.
    const Tensor ours = results_of(false);
    const Tensor theirs = results_of(true);
    for (const GpuSlot& output : plan_.outputs) {
      const double tolerance =
          gemm_tolerance(plain_, runtime_.code().target.precision, type_of(output));
      if (!nearly_equal(part_of(ours, output), part_of(theirs, output), tolerance))
        return GemmVerdict::VendorIsWrong;
    }
    int64_t our_ns = INT64_MAX;
    int64_t their_ns = INT64_MAX;
    for (int round = 0; round < kTimings; ++round) {
      our_ns = std::min(our_ns, queue_->time([&] { launch(false); }));
      their_ns = std::min(their_ns, queue_->time([&] { launch(true); }));
    }
    return their_ns < our_ns ? GemmVerdict::VendorIsFaster : GemmVerdict::OursIsFaster;
  }

 private:
  [[nodiscard]] std::vector<int> written_slots() const {
    const KernelUse& use = alone_.uses[0];
    std::vector<int> slots;
    for (size_t i = 0; i < use.operands.size(); ++i) {
      if (runtime_.kernels()[use.kernel].parameters[i].written)
        slots.push_back(use.operands[i].tensor);
    }
    return slots;
  }

  [[nodiscard]] DType type_of(const GpuSlot& slot) const {
    const std::vector<KernelUse::Operand>& operands = alone_.uses[0].operands;
    const auto found = std::ranges::find(operands, slot.slot, &KernelUse::Operand::tensor);
    return plain_.parameter_types[found - operands.begin()];
  }

  [[nodiscard]] Tensor part_of(const Tensor& image, const GpuSlot& slot) const {
    const DType dtype = type_of(slot);
    return Tensor::borrow(dtype, {slot.bytes / byte_size(dtype)}, image.data() + slot.offset);
  }

  /// What `memory` starts as. The outputs are NaN, so that an element that is not written shows.
  [[nodiscard]] Tensor first_image() const {
    Tensor image = Tensor::zeros(DType::U8, {plan_.download_end});
    std::fill(image.data() + plan_.upload_end, image.data() + image.bytes(), std::byte{0xff});
    std::minstd_rand random;
    std::uniform_real_distribution<double> uniform(-1, 1);
    for (const GpuSlot& input : plan_.inputs) {
      Tensor part = part_of(image, input);
      for (int64_t i = 0; i < part.size(); ++i)
        part.set(i, convert(Scalar::of_float(uniform(random)), DType::F64, part.dtype()));
    }
    return image;
  }

  void launch(bool is_vendors) {
    const std::array<const DeviceBuffer*, 3> buffers = {&runtime_.weights(), memory_.get(),
                                                        table_.get()};
    if (is_vendors) return vendor_.launch(*queue_, buffers, plan_.table);
    for (KernelLaunch launch : ours_) {
      launch.buffers = buffers;
      queue_->launch(launch);
    }
  }

  [[nodiscard]] Tensor results_of(bool is_vendors) {
    results_ = Tensor(DType::U8, image_.dims());
    queue_->upload(*memory_, 0, image_.as<std::byte>());
    launch(is_vendors);
    queue_->download(results_.as<std::byte>().subspan(plan_.upload_end), *memory_,
                     plan_.upload_end);
    queue_->finish();
    return results_;
  }

  GpuRuntime& runtime_;
  const PlainGemm& plain_;
  Segment alone_;
  GpuPlan plan_;
  std::vector<KernelLaunch> ours_;
  VendorGemm vendor_;
  Tensor image_;
  Tensor results_;
  std::unique_ptr<DeviceBuffer> memory_;
  std::unique_ptr<DeviceBuffer> table_;
  /// Last, so that it is destroyed first: that waits for the commands that use all the above.
  std::unique_ptr<DeviceQueue> queue_;
};

}  // namespace

GemmVerdict try_vendor_gemm(GpuRuntime& runtime, VendorGemm::Parts parts, const Segment& segment,
                            int use, const Sizes& sizes) {
  return GemmTrial(runtime, std::move(parts), use_by_itself(segment, use), sizes).judge();
}

}  // namespace tw
