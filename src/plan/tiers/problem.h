#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace tw {

// Steps run in order, and each needs its tensors in a fast memory that cannot hold them all.
// A step has four parts:
//
//     loads -> recomputations -> the step itself, beside prefetches and overlapped stores -> stores

struct TierTensor {
  enum class Kind : uint8_t {
    Weights,  ///< Is in slow memory, and may stay in fast memory from one request to the next.
    Input,    ///< Is in slow memory.
    Result,   ///< A step writes it.
    Output,   ///< A step writes it, and it must reach slow memory.
  };
  int64_t bytes = 0;
  Kind kind = Kind::Result;

  [[nodiscard]] bool starts_in_slow_memory() const { return kind <= Kind::Input; }
};

struct TierStep {
  double compute_ns = 0;
  int64_t workspace_bytes = 0;
  std::vector<int> reads;
  std::vector<int> writes;
};

struct TierProblem {
  std::vector<TierTensor> tensors;
  std::vector<TierStep> steps;
  int64_t capacity = 0;
  double load_ns_per_byte = 0;
  double store_ns_per_byte = 0;
  /// The share of an overlapped transfer's time that the computation beside it loses.
  double contention = 0;

  [[nodiscard]] int step_count() const { return static_cast<int>(steps.size()); }
  [[nodiscard]] int tensor_count() const { return static_cast<int>(tensors.size()); }
  /// For each tensor: the step that writes it, or -1.
  [[nodiscard]] std::vector<int> writers() const;
  /// For each tensor: the steps that read or write it, in order.
  [[nodiscard]] std::vector<std::vector<int>> users() const;
  /// The fast memory that a step cannot do without.
  [[nodiscard]] int64_t footprint(const TierStep& step) const;
};

/// How a tensor comes to hold fast memory during a step.
enum class Arrival : uint8_t {
  Absent,
  Kept,  ///< From the step before. In the first step: weights that never leave.
  Written,
  Loaded,
  Prefetched,  ///< So the step itself cannot read it.
  Recomputed,  ///< By its step, which writes nothing else, from tensors that are kept or loaded.
};

/// When a tensor is copied to slow memory. A tensor that is in slow memory leaves at no cost.
enum class Saving : uint8_t { None, Overlapped, After };

struct TierMove {
  Arrival arrival = Arrival::Absent;
  Saving saving = Saving::None;
};

/// By step, and then by tensor.
using TierPlan = std::vector<std::vector<TierMove>>;

/// The time of a request. A step costs the longer of its computation and its overlapped transfers,
/// and the other parts add to that. Nothing if the plan breaks a rule or the capacity.
[[nodiscard]] std::optional<double> time_of(const TierProblem& problem, const TierPlan& plan);

/// A line for each step, with what moves in it.
[[nodiscard]] std::string print_moves(const TierProblem& problem, const TierPlan& plan);

}  // namespace tw
