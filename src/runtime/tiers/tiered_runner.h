#pragma once

#include <functional>
#include <map>

#include "runtime/program_code.h"
#include "runtime/tiers/tiered_segment.h"

namespace tw {

/// Runs a program's segments within a budget of fast memory, which they share as one pool.
/// One request at a time may use it.
class TieredRunner final : public SharedRunner {
 public:
  /// Gets the name and the description of each refined plan.
  using Observer = std::function<void(const std::string&, const std::string&)>;

  TieredRunner(Program program, int64_t budget, Observer observer);

  [[nodiscard]] const Program& program() const { return program_; }

  /// The first two requests of a size run a greedy plan and time it. The third refines it.
  void start_request();

  /// The time of the segments outside loops and branches whose sizes are known, or nothing if one
  /// does not fit.
  [[nodiscard]] std::optional<double> estimate(const Sizes& sizes);
  /// Throws the UserError that names the smallest budget for which there is an estimate.
  [[noreturn]] void refuse(const Sizes& sizes);

  void run(const Routine& routine, const Step& step, const Sizes& sizes, std::span<Tensor> slots,
           RequestStats& stats) override;

 private:
  struct Planned {
    std::unique_ptr<TieredSegment> tiers;
    int64_t first_request = -1;
    bool is_refined = false;
    int64_t intact_from =
        INT64_MAX;  ///< The offset past which the pool is as its last run left it.
  };
  /// A segment, and the routine that it stands in.
  using Site = std::pair<const Routine*, const Step*>;

  [[nodiscard]] std::vector<Site> known_segments(const Sizes& sizes) const;
  [[nodiscard]] int64_t bytes_outside_pool(Site site, const Sizes& sizes) const;
  [[nodiscard]] std::unique_ptr<TieredSegment> plan(Site site, const Sizes& sizes,
                                                    int64_t budget) const;
  Planned& planned(Site site, const Sizes& sizes);
  [[noreturn]] void refuse(std::span<const Site> sites, const Sizes& sizes) const;

  Program program_;
  int64_t budget_;
  Observer observer_;
  std::unique_ptr<TierDevice> device_;
  std::map<Dims, Planned> plans_;  ///< By the values of a segment's symbols, and its number.
  int64_t pool_bytes_ = -1;
  int64_t requests_ = 0;
};

}  // namespace tw
