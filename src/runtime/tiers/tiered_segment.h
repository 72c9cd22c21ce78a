#pragma once

#include <cmath>
#include <deque>

#include "plan/tiers/placement.h"
#include "runtime/tiers/tier_device.h"

namespace tw {

/// A segment bound to sizes and to a capacity: its parts, and what is in fast memory during each.
class TieredSegment {
 public:
  TieredSegment(TierDevice& device, const Segment& segment, std::span<const KernelInfo> kernels,
                const Sizes& sizes, int64_t capacity);

  /// Zero if it fits. Otherwise the footprint of a kernel that does not, and nothing else may be
  /// called but `obstacle`, which names that kernel.
  [[nodiscard]] int64_t needed_bytes() const { return needed_bytes_; }
  [[nodiscard]] const std::string& obstacle() const { return obstacle_; }

  [[nodiscard]] int64_t pool_bytes() const { return placed_.bytes; }
  [[nodiscard]] double estimated_ns() const { return placed_.ns; }

  /// The pool must be large enough. From `intact_from` on, it is as the last run left it.
  void run(std::span<Tensor> slots, int64_t intact_from, RequestStats& stats);

  /// Plans again, with the times that runs have measured and with the integer program.
  /// Returns a description of the result.
  std::string refine(double seconds);

 private:
  /// Tensors that the same parts use, and that so move as one.
  using Bundle = std::vector<int>;
  struct Member {
    int bundle = -1;  ///< None for one that is used in place.
    int64_t offset = 0;
    int64_t bytes = 0;
  };
  struct Part {
    SegmentPart cut;
    std::unique_ptr<TierPart> code;
    double measured_ns = INFINITY;
    double flops = 0;
  };

  [[nodiscard]] bool is_in_place(int tensor) const;
  bool add_parts(const SegmentCutter& cutter, Interval uses, const Sizes& sizes);
  void state_problem();
  void update_rates();
  void add_transfers(int bundle, int step, bool is_load, std::span<Tensor> slots,
                     std::vector<TierTransfer>& transfers) const;
  double run_part(int part, int step, int64_t workspace, std::span<Tensor> slots,
                  std::span<const TierTransfer> meanwhile, RequestStats& stats);
  void run_step(int step, std::span<Tensor> slots, int64_t intact_from, RequestStats& stats);
  void trace_step(Trace& trace, int step, int64_t start_ns, double compute_ns) const;

  TierDevice& device_;
  const Segment& segment_;
  std::deque<Part> parts_;
  std::vector<Member> members_;  ///< One for each of the segment's tensors.
  std::vector<Bundle> bundles_;  ///< One for each of the problem's.
  std::vector<int64_t> spill_offsets_;
  std::vector<int> writers_;
  TierProblem problem_;
  PlacedTiers placed_;
  int64_t needed_bytes_ = 0;
  std::string obstacle_;
};

}  // namespace tw
