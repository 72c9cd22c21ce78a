#include "backends/scratchpad/stage_phases.h"

#include <algorithm>
#include <numeric>

#include "backends/source/scalar_writer.h"
#include "expr/index.h"
#include "expr/traverse.h"
#include "kernel/axes.h"
#include "kernel/contraction.h"
#include "kernel/directed.h"

namespace tw::scratchpad {
namespace {

using Form = Phase::Form;
using Axes = std::vector<int>;

/// Which of a stage's axes make up each of a phase's.
struct AxisRoles {
  Axes outers, rows, lanes, folds, terms;
};

Axes axes_from(int begin, int end) {
  Axes axes(std::max(end - std::max(begin, 0), 0));
  std::iota(axes.begin(), axes.end(), std::max(begin, 0));
  return axes;
}

int64_t extent_of(const Stage& stage, int axis) { return stage.extents[axis].as_int().value(); }

Phase gather_axes(const Stage& stage, Form form, const AxisRoles& roles, int number = 0) {
  Phase phase{form};
  Indices point(stage.axes());
  const auto gather = [&](const Axes& axes, int64_t& count, Expr (Phase::*variable)() const) {
    Shape extents;
    for (const int axis : axes) extents.push_back(stage.extents[axis]);
    count = product(extents).as_int().value();
    const Indices digits = delinearize((phase.*variable)(), extents);
    for (size_t i = 0; i < axes.size(); ++i) point[axes[i]] = digits[i];
  };
  gather(roles.outers, phase.outers, &Phase::outer);
  gather(roles.rows, phase.rows, &Phase::row);
  gather(roles.lanes, phase.lanes, &Phase::lane);
  gather(roles.folds, phase.folds, &Phase::fold);
  gather(roles.terms, phase.terms, &Phase::term);

  Expr result;
  if (stage.kind != StageKind::Map) {
    const Indices at =
        form == Form::Rows ? Indices{phase.row()} : Indices{phase.row(), phase.lane()};
    result = load(kAccumulator - number, stage.term.dtype(), at);
    phase.reductions.push_back({stage.reducer, substitute(stage.term, point), result});
  }
  phase.stores = stores_at(stage, point, result);
  return phase;
}

bool is_gemm(const Stage& stage) {
  if (!Contraction::describes(stage) || stage.output_axes == 0) return false;
  const Contraction gemm(stage);
  const auto is_byte = [](const Factor& factor) {
    return factor.is_bare() && !factor.is_field() && factor.bits == 8 &&
           is_integer(factor.load.dtype());
  };
  const bool has_types = gemm.accumulator == DType::F32
                             ? !gemm.scale.defined()
                             : gemm.accumulator == DType::I32 && is_byte(gemm.a) && is_byte(gemm.b);
  const int last = stage.output_axes - 1;
  return has_types && gemm.last_axis(Contraction::kK) >= 0 &&
         gemm.role_of(last) == Contraction::kN && !gemm.a.value.uses_var(last);
}

Form form_of(const Stage& stage) {
  constexpr int64_t kLongEnough = 16;  // A guess.
  if (stage.kind == StageKind::Map) return Form::Map;
  if (is_gemm(stage)) return Form::Gemm;
  const bool is_float = stage.term.dtype() == DType::F32;
  const bool is_integer_sum = stage.term.dtype() == DType::I32 && stage.reducer == Reducer::Sum;
  if ((!is_float && !is_integer_sum) || stage.axes() == stage.output_axes) return Form::Serial;
  const auto suits_vectors = [&](int axis) {
    return axis >= 0 && stage.term.uses_var(axis) && is_contiguous({&stage.term, 1}, axis);
  };
  const int lanes = stage.output_axes - 1;
  const bool along_terms = is_float && suits_vectors(stage.axes() - 1);
  if (suits_vectors(lanes) && (!along_terms || extent_of(stage, lanes) >= kLongEnough))
    return Form::Fold;
  return along_terms ? Form::Rows : Form::Serial;
}

/// If a map's `value` has a read that crosses the lanes, the axes along which that is consecutive.
/// A tile with just those as its rows can be copied as it lies, and then transposed.
Axes transposed_axes(const Stage& stage, Expr value) {
  constexpr int64_t kFewestRows = 4;  // A guess.
  const int last = stage.output_axes - 1;
  if (stage.kind != StageKind::Map || last < 1) return {};
  for (const Expr read : loads_in(value)) {
    const auto stride = [&](int axis) {
      return stride_of(read.arg(0), axis).value_or(0).as_int().value_or(0);
    };
    if (byte_size(read.dtype()) != 4 || stride(last) <= 1) continue;
    Axes axes;
    int64_t rows = 1;
    for (int axis = last - 1; axis >= 0; --axis) {
      if (stride(axis) != rows) continue;
      axes.insert(axes.begin(), axis);
      rows *= extent_of(stage, axis);
    }
    if (rows >= kFewestRows) return axes;
  }
  return {};
}

/// The first `outer_axes` are outers in any case, and so are all but `only_rows` if there are any.
Phase phase_in_form(const Stage& stage, Form form, int outer_axes, const Axes& only_rows = {}) {
  const int outputs = stage.output_axes;
  const int row_end = form == Form::Rows ? outputs : outputs - 1;
  const int fold_end = stage.axes() - (form == Form::Rows || form == Form::Gemm ? 1 : 0);
  AxisRoles roles{.lanes = axes_from(row_end, outputs),
                  .folds = axes_from(outputs, fold_end),
                  .terms = axes_from(fold_end, stage.axes())};
  for (int axis = 0; axis < row_end; ++axis) {
    const bool changes_weights =
        form == Form::Gemm && Contraction(stage).role_of(axis) != Contraction::kM;
    const bool is_left_out = !only_rows.empty() && std::ranges::count(only_rows, axis) == 0;
    (axis < outer_axes || changes_weights || is_left_out ? roles.outers : roles.rows)
        .push_back(axis);
  }
  return gather_axes(stage, form, roles);
}

/// Whether guards do no more than choose among reads and constants, which a copy can do by rows.
bool only_chooses(Expr value) {
  return value.op() == Op::Guard ? only_chooses(value.arg(1)) && only_chooses(value.arg(2))
                                 : value.op() == Op::Load || value.is_const();
}

/// A condition `axis < constant` that is better decided by cutting the stage there.
Expr find_seam(const Stage& stage) {
  Expr seam;
  for (const Expr root : stage.exprs()) {
    visit(root, [&](Expr guard) {
      if (seam.defined() || !guard.has_guard()) return false;
      if (guard.op() != Op::Guard) return true;
      visit(guard.arg(0), [&](Expr test) {
        if (test.op() == Op::Lt && test.arg(0).op() == Op::Var && test.arg(1).is_const()) {
          const int axis = test.arg(0).id();
          const int64_t cut = test.arg(1).as_int().value();
          const bool helps = axis == stage.output_axes - 1 || !only_chooses(guard) ||
                             !transposed_axes(stage, guard).empty();
          if (helps && axis < stage.output_axes && cut > 0 && cut < extent_of(stage, axis))
            seam = test;
        }
        return !seam.defined() && test.dtype() == DType::Bool;
      });
      return true;
    });
  }
  return seam;
}

Stage slice_of(Stage stage, int axis, int64_t begin, int64_t end) {
  stage.extents[axis] = end - begin;
  Indices point(axis + 1);
  point[axis] = var(axis, end - begin) + begin;
  stage.change_exprs([&](Expr expr) { return substitute(expr, point); });
  return stage;
}

}  // namespace

void tidy_axes(Stage& stage, int first) {
  split_divided_axes(stage, first, stage.kind == StageKind::Contract);
  for (int axis = stage.axes() - 2; axis >= first; --axis) {
    if (axis + 1 != stage.output_axes && (stage.extents[axis] == 1 || stage.extents[axis + 1] == 1))
      fuse_axes(stage, axis);
  }
  while (stage.axes() - 2 >= stage.output_axes &&
         fuse_is_free(stage, stage.axes() - 2, stage.exprs()))
    fuse_axes(stage, stage.axes() - 2);
  while (stage.output_axes - 2 >= first &&
         fuse_is_free(stage, stage.output_axes - 2, stage.exprs()))
    fuse_axes(stage, stage.output_axes - 2);
}

std::vector<Stage> split_at_guards(const Stage& stage) {
  constexpr size_t kMostPieces = 512;  // A guess.
  std::vector<Stage> pieces;
  for (std::vector<Stage> open = {stage}; !open.empty();) {
    const Stage piece = std::move(open.back());
    open.pop_back();
    const Expr seam = pieces.size() + open.size() < kMostPieces ? find_seam(piece) : Expr();
    if (!seam.defined()) {
      pieces.push_back(piece);
      continue;
    }
    const int axis = seam.arg(0).id();
    const int64_t cut = seam.arg(1).as_int().value();
    open.push_back(slice_of(piece, axis, cut, extent_of(piece, axis)));
    open.push_back(slice_of(piece, axis, 0, cut));
  }
  return pieces;
}

Phase phase_of(const Stage& stage) {
  Axes rows;
  for (const Store& store : stage.stores) {
    if (rows.empty()) rows = transposed_axes(stage, store.value);
  }
  return phase_in_form(stage, form_of(stage), 0, rows);
}

std::optional<Phase> as_row_phase(const Stage& stage, int row_axes, int number) {
  const bool reduces = stage.kind != StageKind::Map;
  if (stage.axes() > row_axes + 1 || find_seam(stage).defined()) return std::nullopt;
  if (reduces && (stage.output_axes != row_axes || stage.term.dtype() != DType::F32))
    return std::nullopt;
  return gather_axes(stage, Form::Rows,
                     {.rows = axes_from(0, row_axes), .terms = axes_from(row_axes, stage.axes())},
                     number);
}

Phase directed_phase(Kernel kernel) {
  using Kind = Directive::Kind;
  const UserSchedule& schedule = kernel.directives->schedules[0];
  for (const Directive& step : schedule.steps) {
    if (step.kind == Kind::Split || step.kind == Kind::Fuse || step.kind == Kind::BindWorkers)
      continue;
    throw step.place.error("a scratchpad schedule can only split, fuse and bind",
                           "leave this out: every tile is staged, and its last index vectorized");
  }
  const DirectedSchedule directed = follow_directives(kernel);
  const Stage& stage = kernel.stages[0];
  const int last = stage.output_axes - 1;
  Phase::Wishes wishes{.place = schedule.place};
  for (size_t i = 0; i < directed.loops.size(); ++i) {
    const ScheduledLoop& loop = directed.schedule.loops()[i];
    if (loop.step == 1) continue;
    int64_t& length = loop.axis == last ? wishes.tile_lanes : wishes.tile_rows;
    if (loop.axis > last || loop.axis < last - 1 || length > 0) {
      throw directed.loops[i].made->place.error(
          "a tile has only rows and lanes",
          "split each of the result's last two indices at most once");
    }
    length = loop.step;
  }
  const int bound = std::min(kernel.grid_axes(), last - (wishes.tile_rows > 0 ? 1 : 0));
  if (bound == kernel.grid_axes())
    wishes.shares = product(std::span(stage.extents).first(bound)).as_int().value();
  const Form form = form_of(stage) == Form::Rows ? Form::Fold : form_of(stage);
  Phase phase = phase_in_form(stage, form, wishes.tile_rows > 0 ? last - 1 : bound);
  phase.wishes = wishes;
  return phase;
}

}  // namespace tw::scratchpad
