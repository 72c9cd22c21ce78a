#include "kernel/directed.h"

#include <algorithm>

#include "expr/traverse.h"
#include "kernel/axes.h"

namespace tw {
namespace {

class Director {
 public:
  explicit Director(Kernel& kernel)
      : kernel_(kernel), stage_(kernel.stages[0]), directives_(kernel.directives->schedules[0]) {
    TW_ASSERT(is_well_formed(directives_, stage_.axes()), "a pass changed a scheduled node");
    for (int axis = 0; axis < stage_.axes(); ++axis) order_.push_back(add_loop({axis}, nullptr));
    for (const Expr root : stage_.exprs()) {
      for (const Expr read : loads_in(root)) {
        if (read.id() != kAccumulator) reads_.push_back(read);
      }
    }
  }

  DirectedSchedule run() {
    for (const Directive& step : directives_.steps) follow(step);
    choose_grid();
    std::vector<ScheduledLoop> shapes;
    shapes.reserve(order_.size());
    for (const int number : order_) shapes.push_back(loops_[number].shape);
    DirectedSchedule result{Schedule(std::move(shapes)), {}, directives_.place};
    for (const Directive& step : directives_.steps) {
      if (step.kind == Directive::Kind::StageOperand) stage_operand(step, result.schedule);
      if (step.kind == Directive::Kind::StageResult) stage_result(step, result);
    }
    for (const int number : order_) result.loops.push_back(loops_[number].said);
    return result;
  }

 private:
  struct NamedLoop {
    ScheduledLoop shape;
    DirectedLoop said;
  };

  int add_loop(ScheduledLoop shape, const Directive* made) {
    loops_.push_back({shape, {.name = directives_.loop_names[loops_.size()], .made = made}});
    return static_cast<int>(loops_.size()) - 1;
  }

  [[nodiscard]] std::string name_of(int loop) const { return quote(directives_.loop_names[loop]); }

  void follow(const Directive& step) {
    switch (step.kind) {
      case Directive::Kind::Split: return split(step);
      case Directive::Kind::Fuse: return fuse(step);
      case Directive::Kind::Reorder: return reorder(step);
      case Directive::Kind::Unroll: return mark(step, LoopKind::Unrolled, Binding::None);
      case Directive::Kind::Vectorize: return mark(step, LoopKind::Vector, Binding::None);
      case Directive::Kind::BindWorkers: return mark(step, LoopKind::Serial, Binding::Workers);
      case Directive::Kind::BindThreads: return mark(step, LoopKind::Serial, Binding::Threads);
      case Directive::Kind::StageOperand:
      case Directive::Kind::StageResult: return;
    }
  }

  void split(const Directive& step) {
    constexpr int64_t kLongestSplit = int64_t{1} << 30;
    const ScheduledLoop old = loops_[step.loops[0]].shape;
    if (old.step > kLongestSplit / step.factor)
      throw step.place.error("the splits of this axis multiply to too much", "split by less");
    const int64_t outer_step = old.step * step.factor;
    for (const int number : order_) {
      const ScheduledLoop& other = loops_[number].shape;
      if (other.axis != old.axis || other.step <= old.step) continue;
      if (other.step > outer_step && other.step % outer_step == 0) continue;
      throw step.place.error(cat("the length of ", name_of(step.loops[0]),
                                 " is not a larger multiple of ", step.factor),
                             "split the inner loop of a split by a divisor of its length");
    }
    const auto place = std::ranges::find(order_, step.loops[0]);
    const int outer = add_loop({old.axis, outer_step}, &step);
    *place = add_loop(old, &step);
    order_.insert(place, outer);
  }

  void fuse(const Directive& step) {
    const int axis = loops_[step.loops[0]].shape.axis;
    for (int i = 0; i < std::ssize(step.loops); ++i) {
      const int own = loops_[step.loops[i]].shape.axis;
      const auto over_own = [&](int number) { return loops_[number].shape.axis == own; };
      if (std::ranges::count_if(order_, over_own) > 1) {
        throw step.place.error(
            cat(name_of(step.loops[i]), " is part of a split, so cannot be fused"),
            "fuse first, and split the result");
      }
      if (own != axis + i || (i > 0 && own == stage_.output_axes)) {
        throw step.place.error(
            cat(name_of(step.loops[i]), " does not follow ", name_of(step.loops[i - 1])),
            "fuse neighbouring indices of the result, or of the reduction, in their order");
      }
    }
    for (const int inner : std::span(step.loops).subspan(1)) {
      fuse_axes(stage_, axis);
      std::erase(order_, inner);
      for (NamedLoop& loop : loops_) loop.shape.axis -= loop.shape.axis > axis ? 1 : 0;
    }
    *std::ranges::find(order_, step.loops[0]) = add_loop({axis}, &step);
  }

  void reorder(const Directive& step) {
    auto next = step.loops.begin();
    for (int& number : order_) {
      if (std::ranges::count(step.loops, number) == 0) continue;
      number = *next++;
      loops_[number].said.moved = &step;
    }
  }

  void mark(const Directive& step, LoopKind kind, Binding binding) {
    for (const int number : step.loops) {
      NamedLoop& loop = loops_[number];
      loop.shape.kind = kind;
      loop.said.binding = binding;
      loop.said.marked = &step;
    }
  }

  [[nodiscard]] int outermost_over(int axis) const {
    const auto is_over = [&](int number) { return loops_[number].shape.axis == axis; };
    int found = *std::ranges::find_if(order_, is_over);
    for (const int number : order_) {
      if (is_over(number) && loops_[number].shape.step > loops_[found].shape.step) found = number;
    }
    return found;
  }

  /// Where the user binds nothing, workers share the leading axes of the result.
  void bind_leading_axes() {
    // The last two are usually a tile's.
    const int count = std::min(stage_.output_axes, std::max(stage_.output_axes - 2, 1));
    for (int axis = 0; axis < count; ++axis) {
      NamedLoop& loop = loops_[outermost_over(axis)];
      if (loop.said.marked != nullptr) return;
      loop.said.binding = Binding::Workers;
      kernel_.granules.push_back(loop.shape.step);
    }
  }

  void bind_to_workers(const Directive& step) {
    std::vector<int64_t>& granules = kernel_.granules;
    for (const int number : step.loops) {
      const ScheduledLoop& loop = loops_[number].shape;
      if (loop.axis >= stage_.output_axes) {
        throw step.place.error(cat(name_of(number), " belongs to the reduction"),
                               "bind indices of the result, which workers can compute apart");
      }
      if (outermost_over(loop.axis) != number) {
        throw step.place.error(cat(name_of(number), " is the inner loop of a split"),
                               "bind the outermost loop of an axis");
      }
      granules.resize(std::max<size_t>(granules.size(), loop.axis + 1));
      granules[loop.axis] = loop.step;
    }
  }

  /// An axis that is not bound, but comes before one that is, joins the grid as a single granule.
  void choose_grid() {
    const Directive* bind = nullptr;
    for (const Directive& step : directives_.steps) {
      if (step.kind != Directive::Kind::BindWorkers) continue;
      bind_to_workers(step);
      bind = &step;
    }
    std::vector<int64_t>& granules = kernel_.granules;
    for (int axis = 0; bind != nullptr && axis < kernel_.grid_axes(); ++axis) {
      if (granules[axis] > 0) continue;
      const std::optional<int64_t> extent = stage_.extents[axis].as_int();
      if (!extent) {
        throw bind->place.error(
            cat("the earlier loop ", name_of(outermost_over(axis)),
                " is not bound, and its length depends on ", stage_.extents[axis]),
            "bind that one too");
      }
      granules[axis] = std::max<int64_t>(*extent, 1);
    }
    if (bind == nullptr) bind_leading_axes();
    kernel_.row_axes = static_cast<int>(
        std::ranges::find_if(granules, [](int64_t granule) { return granule > 1; }) -
        granules.begin());
  }

  void stage_operand(const Directive& step, Schedule& schedule) {
    NamedLoop& at = loops_[step.loops[0]];
    at.said.staged = &step;
    // A variable over one point is a constant, and sizes may have become known since the import.
    uint64_t varying = 0;
    for (const Expr read : reads_) varying |= read.vars();
    for (const Expr read : reads_) {
      if (std::ranges::any_of(step.reads,
                              [&](uint64_t vars) { return (vars & varying) == read.vars(); }))
        schedule.stage_operand(read.id(), {at.shape.axis, at.shape.step});
    }
  }

  /// The rows of the tile are the first axis of the result inside the reduction that has no lanes.
  void stage_result(const Directive& step, DirectedSchedule& result) const {
    Schedule& schedule = result.schedule;
    result.place = step.place;
    bool reducing = false;
    for (const ScheduledLoop& loop : schedule.loops()) {
      reducing = reducing || loop.axis >= stage_.output_axes;
      if (reducing && loop.axis < stage_.output_axes && loop.axis != schedule.loops().back().axis) {
        schedule.stage_accumulators(loop.axis);
        return;
      }
    }
    schedule.stage_accumulators(0);
  }

  Kernel& kernel_;
  Stage& stage_;
  const UserSchedule& directives_;
  std::vector<Expr> reads_;  ///< As they were before any axes were fused.
  std::vector<NamedLoop> loops_;
  std::vector<int> order_;  ///< The loops that there are now, outermost first.
};

}  // namespace

void DirectedSchedule::refuse(const Objection& objection) const {
  if (objection.loop < 0) throw place.error(objection.cause, objection.fix);
  const DirectedLoop& loop = loops[objection.loop];
  const Directive* blamed = loop.made;
  if (objection.about == Objection::About::Order && loop.moved != nullptr) blamed = loop.moved;
  if (objection.about == Objection::About::Kind && loop.marked != nullptr) blamed = loop.marked;
  if (objection.about == Objection::About::Operand) blamed = loop.staged;
  throw(blamed != nullptr ? blamed->place : place)
      .error(cat("the loop ", quote(loop.name), ' ', objection.cause), objection.fix);
}

DirectedSchedule follow_directives(Kernel& kernel) {
  TW_ASSERT(kernel.stages.size() == 1 && kernel.directives != nullptr &&
            kernel.directives->schedules.size() == 1);
  return Director(kernel).run();
}

}  // namespace tw
