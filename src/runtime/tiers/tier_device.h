#pragma once

#include <memory>
#include <span>

#include "plan/tiers/segment_parts.h"
#include "runtime/program.h"

namespace tw {

/// A copy between the pool of fast memory and slow memory.
struct TierTransfer {
  bool is_load = true;
  int64_t fast_offset = 0;
  int64_t bytes = 0;
  std::byte* host = nullptr;  ///< A weight, an input or an output. Null: the spill space.
  int64_t spill_offset = 0;
};

/// Where a part of a segment finds its memory.
struct PartPlaces {
  int64_t workspace = 0;
  std::vector<int64_t> offsets;      ///< In the pool, by port.
  std::vector<std::byte*> in_place;  ///< By port: its address if it is not in the pool, or null.
};

/// A part of a segment, planned for a device.
class TierPart {
 public:
  virtual ~TierPart() = default;

  /// Computes, and meanwhile makes the transfers. Returns the nanoseconds of the computation.
  /// Throws UserError if a check fails.
  virtual double run(const PartPlaces& places, std::span<const TierTransfer> meanwhile,
                     RequestStats& stats) = 0;

  int64_t workspace_bytes = 0;
  double estimated_ns = 0;
};

/// A rate that is a guess until something has been timed.
class MeasuredRate {
 public:
  explicit MeasuredRate(double guess) : ns_(guess) {}
  void add(int64_t bytes, int64_t ns) {
    bytes_ += static_cast<double>(bytes);
    ns_ += static_cast<double>(ns);
  }
  /// Lets what comes next outweigh all that went before.
  void restart() { *this = MeasuredRate(ns_per_byte()); }
  [[nodiscard]] double ns_per_byte() const { return ns_ / bytes_; }

 private:
  double ns_;
  double bytes_ = 1;
};

/// A device's two memories. One thread at a time may use it and its parts.
class TierDevice {
 public:
  virtual ~TierDevice() = default;

  /// Whether kernels use a request's own tensors where those are.
  [[nodiscard]] virtual bool works_in_place() const = 0;
  /// See TierProblem.
  [[nodiscard]] virtual double contention() const = 0;

  /// `part` must outlive the result.
  [[nodiscard]] virtual std::unique_ptr<TierPart> prepare(const SegmentPart& part,
                                                          const Sizes& sizes) = 0;

  /// Replaces the pool by one of this size. The two never exist together.
  virtual void allocate_pool(int64_t bytes) = 0;
  virtual void reserve_spill_space(int64_t bytes) = 0;
  virtual void transfer(std::span<const TierTransfer> transfers) = 0;

  // In nanoseconds a byte. They start from guesses.
  MeasuredRate loading{0.1};
  MeasuredRate storing{0.2};
};

}  // namespace tw
