#include <algorithm>

#include "backends/gpu/codegen/algorithms.h"
#include "expr/index.h"
#include "expr/traverse.h"
#include "kernel/directed.h"

namespace tw::gpu {
namespace {

/// An axis's index is the sum of its loops' counters times their steps, so loops may stand in any
/// order. The constructor decides who runs each loop, and `lower` prints them.
class DirectedLowering {
 public:
  DirectedLowering(const KernelContext& context, const DirectedSchedule& directed)
      : stage_(context.kernel.stages[0]),
        directed_(directed),
        loops_(directed.schedule.loops()),
        threads_(context.target.block_threads),
        out_(context) {
    const bool binds_threads =
        std::ranges::count(directed.loops, Binding::Threads, &DirectedLoop::binding) > 0;
    for (int loop = 0; loop < std::ssize(loops_); ++loop) {
      const Binding binding = directed.loops[loop].binding;
      const bool reduces = loops_[loop].axis >= stage_.output_axes;
      const bool serial = loops_[loop].kind == LoopKind::Serial;
      if (reduces && binding != Binding::None)
        refuse(loop, "belongs to the reduction", "bind indices of the result");
      if (!serial && !trips(loop).is_const())
        refuse(loop, "has no fixed length", "split it, and unroll the inner loop");
      if (binding == Binding::Workers) {
        of_blocks_.push_back(loop);
      } else if (binding == Binding::Threads ||
                 (!binds_threads && serial && !reduces && inner_.empty())) {
        of_threads_.push_back(loop);
      } else if (reduces || !inner_.empty()) {
        inner_.push_back(loop);
        if (!reduces) add_register_loop(loop);
      } else {
        outer_.push_back(loop);
      }
    }
  }

  LoweredFunction lower() {
    define_counters("block", of_blocks_);
    out_.open("for (int item = thread; item < ", out_.count(product(trips(of_threads_))),
              "; item += ", threads_, ')');
    define_counters("item", of_threads_);
    open_loops(outer_);
    std::string sum = "sums[0";
    for (const int loop : registers_)
      sum = cat("sums[(", sum.substr(5), ") * ", trips(loop), " + d", loop);
    sum += ']';
    if (stage_.kind != StageKind::Map) reduce(sum);

    open_loops(registers_);
    const Indices point = open_point(stage_.output_axes);
    const Expr reduced =
        stage_.kind == StageKind::Map ? Expr() : out_.named(sum, stage_.term.dtype());
    out_.store(std::array{stores_at(stage_, point, reduced)});
    out_.close(registers_.size() + outer_.size() + 2);
    return out_.finish(product(trips(of_blocks_)));
  }

 private:
  [[noreturn]] void refuse(int loop, const char* cause, const char* fix) const {
    directed_.refuse({.about = Objection::About::Kind, .loop = loop, .cause = cause, .fix = fix});
  }

  void add_register_loop(int loop) {
    constexpr int64_t kMostRegisters = 128;  // A guess.
    if (loops_[loop].kind == LoopKind::Serial)
      refuse(loop, "stands inside the reduction", "unroll it, or move it outside");
    registers_.push_back(loop);
    if (size_at(product(trips(registers_)), 1) > kMostRegisters)
      refuse(loop, "gives a thread more sums than it has registers", "split by less");
  }

  [[nodiscard]] Expr trips(int loop) const {
    const ScheduledLoop& own = loops_[loop];
    int64_t enclosing = INT64_MAX;
    for (const ScheduledLoop& other : loops_) {
      if (other.axis == own.axis && other.step > own.step)
        enclosing = std::min(enclosing, other.step);
    }
    return ceil_div(enclosing == INT64_MAX ? stage_.extents[own.axis] : enclosing, own.step);
  }

  [[nodiscard]] Shape trips(const std::vector<int>& loops) const {
    Shape all;
    for (const int loop : loops) all.push_back(trips(loop));
    return all;
  }

  void define_counters(const char* position, const std::vector<int>& loops) {
    const Indices counters = delinearize(out_.index(position, product(trips(loops))), trips(loops));
    for (size_t i = 0; i < loops.size(); ++i)
      out_.line("const int d", loops[i], " = ", out_.value(counters[i]), ';');
  }

  void open_loops(const std::vector<int>& loops) {
    for (const int loop : loops) {
      out_.open(loops_[loop].kind == LoopKind::Serial ? "" : "UNROLL ", "for (int d", loop,
                " = 0; d", loop, " < ", out_.count(trips(loop)), "; ++d", loop, ')');
    }
  }

  /// Opens a scope in which the first `axes` indices are in range: a split loop may overshoot.
  Indices open_point(int axes) {
    std::string in_range = "true";
    for (int axis = 0; axis < axes; ++axis) {
      std::string sum = "0";
      for (size_t loop = 0; loop < loops_.size(); ++loop) {
        if (loops_[loop].axis == axis) sum += cat(" + d", loop, " * ", loops_[loop].step, 'U');
      }
      out_.line("const int i", axis, " = ", sum, ';');
      in_range += cat(" && (u32)i", axis, " < ", out_.count(stage_.extents[axis]));
    }
    out_.open("if (", in_range, ')');
    Indices point;
    for (int axis = 0; axis < axes; ++axis)
      point.push_back(out_.index(cat('i', axis), stage_.extents[axis]));
    return point;
  }

  void reduce(const std::string& sum) {
    const DType dtype = stage_.term.dtype();
    const Expr count = product(trips(registers_));
    out_.line(value_type(dtype), " sums[", max(count, 1), "];");
    out_.line("UNROLL for (int i = 0; i < ", count,
              "; ++i) sums[i] = ", out_.value(identity_of(stage_.reducer, dtype)), ';');
    out_.open();
    open_loops(inner_);
    const Expr term = substitute(stage_.term, open_point(stage_.axes()));
    out_.line(sum, " = ", out_.value(combine(stage_.reducer, out_.named(sum, dtype), term)), ';');
    out_.close(inner_.size() + 2);
  }

  const Stage& stage_;
  const DirectedSchedule& directed_;
  const std::vector<ScheduledLoop>& loops_;
  int threads_;
  FunctionWriter out_;
  // Positions in `loops_`.
  std::vector<int> of_blocks_;
  std::vector<int> of_threads_;
  std::vector<int> outer_;
  std::vector<int> inner_;      ///< From the reduction's first loop on.
  std::vector<int> registers_;  ///< Those of `inner_` that run over the result.
};

}  // namespace

LoweredFunction lower_directed(KernelContext context) {
  for (const Directive& step : context.kernel.directives->schedules[0].steps) {
    if (step.kind == Directive::Kind::StageOperand || step.kind == Directive::Kind::StageResult) {
      throw step.place.error(
          "a schedule for a GPU cannot stage",
          "remove the step; with no schedule, a product is staged in shared memory");
    }
  }
  const DirectedSchedule directed = follow_directives(context.kernel);
  return DirectedLowering(context, directed).lower();
}

}  // namespace tw::gpu
