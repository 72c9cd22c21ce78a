#pragma once

#include <string>
#include <vector>

#include "kernel/tile_ir.h"

namespace tw {

enum class LoopKind : uint8_t { Serial, Unrolled, Vector };

/// A loop walks, in steps of `step`, the part of `axis` that the loops around it leave.
struct ScheduledLoop {
  int axis = 0;
  int64_t step = 1;
  LoopKind kind = LoopKind::Serial;

  bool operator==(const ScheduledLoop&) const = default;
};

/// The order in which a stage visits its points. It never changes what the stage computes, beyond
/// the order of a reduction. Steps need not divide extents: the lowering handles what is left over.
///
/// A 6x16 micro-kernel for a GEMM over axes m, n and k:
///
///     Schedule schedule(stage);
///     schedule.split(m, 6).unroll(m).split(n, 16).split(n, 8).unroll(n, 8).vectorize(n);
///     schedule.reorder({{n, 16}, {m, 6}, {k, 1}, {m, 1}, {n, 8}, {n, 1}});
///
/// A loop is named by its axis and step. To fuse two axes into one loop, use `fuse_axes` first.
class Schedule {
 public:
  using LoopName = std::pair<int, int64_t>;

  /// One serial loop an axis, in order.
  explicit Schedule(const Stage& stage);
  /// These loops, outermost first.
  explicit Schedule(std::vector<ScheduledLoop> loops) : loops_(std::move(loops)) {}

  /// Puts a loop of step `factor` around the innermost loop of `axis`.
  Schedule& split(int axis, int64_t factor);
  /// The same around its outermost loop.
  Schedule& split_outermost(int axis, int64_t factor);
  /// Moves these loops innermost, in this order. The others keep theirs.
  Schedule& reorder(const std::vector<LoopName>& innermost);
  Schedule& unroll(int axis, int64_t step = 1);
  /// Makes the innermost loop of `axis` the lanes of a vector.
  Schedule& vectorize(int axis);
  /// Stages finished accumulators in a stack tile, so that a long epilogue is a loop over `axis`
  /// and not one copy for every register.
  Schedule& stage_accumulators(int axis);
  /// While reading `buffer`, fetches what lies `distance` elements further on. The tiles along
  /// the axis `shared_along` all read the same elements, so each fetches only a share. Nothing
  /// past the buffer's `size` is fetched.
  Schedule& prefetch(int buffer, int64_t distance, int shared_along, int64_t size);

  /// The panels of a GEMV's packed B, in entries of `buffer`.
  struct Stream {
    int buffer = 0;
    int64_t width = 0;
    int64_t panel_size = 0;
    int64_t panels = 1;      ///< So many are read side by side.
    int64_t size = 0;        ///< Of the whole buffer.
    int64_t open_pages = 1;  ///< Consecutive steps fetch from so many pages of a panel.
  };
  /// Prefetches a B that is read once, from memory.
  Schedule& stream(const Stream& panels);

  /// At the start of each iteration of the loop `at`, copies the elements of `buffer` that the
  /// loops inside it read to the stack, in the order in which they read them and with padding
  /// filled in.
  Schedule& stage_operand(int buffer, LoopName at);

  /// At the start of each iteration of the loop `at`, which covers one panel of a GEMM's narrow B,
  /// decodes that panel into the scratch `buffer`, for all the rows inside the loop.
  Schedule& decode_panel(int buffer, LoopName at);
  /// Takes that back.
  Schedule& decode_in_registers();

  /// Starts the accumulators of a float32 sum from zero in each iteration of the loop `at`, and
  /// adds them to totals of type `totals` after it.
  Schedule& sum_in_blocks(LoopName at, DType totals);

  /// K-blocking: `at` is a loop over terms that stands outside the loops over a block's rows.
  /// Between its iterations their sums wait in the scratch `buffer`, so no sum changes its order.
  Schedule& keep_partial_sums(int buffer, LoopName at);

  struct StagedOperand {
    int buffer = 0;
    LoopName at;
  };
  struct Blocks {
    LoopName at;
    DType totals = DType::F32;
  };
  struct Prefetch {
    int buffer = -1;
    int64_t distance = 0;
    int shared_along = -1;
    int64_t size = 0;
  };
  [[nodiscard]] const std::vector<ScheduledLoop>& loops() const { return loops_; }
  [[nodiscard]] int staged_axis() const { return staged_axis_; }
  [[nodiscard]] const std::optional<Blocks>& blocks() const { return blocks_; }
  [[nodiscard]] const Prefetch& prefetched() const { return prefetch_; }
  [[nodiscard]] const std::optional<Stream>& streamed() const { return stream_; }
  [[nodiscard]] const std::vector<StagedOperand>& staged_operands() const { return operands_; }
  [[nodiscard]] const std::optional<StagedOperand>& decoded_panel() const { return panel_; }
  [[nodiscard]] const std::optional<StagedOperand>& partial_sums() const { return partial_; }
  /// Where a loop stands in `loops`, or -1.
  [[nodiscard]] int position_of(LoopName name) const;
  /// The step of the innermost loop over `axis` among the first `level` loops, or 0 if none is.
  [[nodiscard]] int64_t step_outside(int axis, size_t level) const;

 private:
  std::vector<ScheduledLoop>::iterator find(LoopName name);

  std::vector<ScheduledLoop> loops_;
  int staged_axis_ = -1;
  std::optional<Blocks> blocks_;
  Prefetch prefetch_;
  std::optional<Stream> stream_;
  std::optional<StagedOperand> panel_;
  std::optional<StagedOperand> partial_;
  std::vector<StagedOperand> operands_;
};

struct KernelSchedule {
  /// Each for the `usual_case` of its stage, unless a user wrote it.
  std::vector<Schedule> stages;
  /// For a GEMM's calls on a single row, which need more columns at once to hide latency.
  std::vector<Schedule> gemv;
  /// For its calls on few rows, which would not repay decoding B into a panel.
  std::vector<Schedule> few_rows;
};

void append(std::string& out, const Schedule& schedule);

}  // namespace tw
