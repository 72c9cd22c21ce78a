#include "backends/gpu/codegen/lower_points.h"

#include <algorithm>
#include <bit>

#include "backends/source/long_sums.h"
#include "backends/source/scalar_text.h"
#include "expr/index.h"
#include "expr/traverse.h"

namespace tw::gpu {
namespace {

/// The least power of two that is at least `number`, held within [1, most].
int power_of_two(int64_t number, int most) {
  return static_cast<int>(std::bit_ceil<uint64_t>(std::clamp<int64_t>(number, 1, most)));
}

/// How a team of threads shares out a stage: `ways` threads reduce each point together.
class StageLowering {
 public:
  /// With `first_axis` 1, axis 0 is the row, and the team has one row to itself.
  StageLowering(const Stage& stage, int first_axis, int team_threads, const GpuTarget& target)
      : stage_(stage),
        target_(target),
        outputs_(stage.extents.begin() + first_axis, stage.extents.begin() + stage.output_axes),
        reduced_(stage.extents.begin() + stage.output_axes, stage.extents.end()),
        threads_(team_threads) {
    const int last_output = outputs_.empty() ? -1 : stage.output_axes - 1;
    if (stage.kind == StageKind::Map) {
      point_lanes_ = lanes_along(stage.exprs(), last_output);
      return;
    }
    const int64_t terms = size_at(product(reduced_), kTypicalSize);
    ways_adjacent_ = !has_consecutive_read({stage.term}, last_output);
    if (ways_adjacent_) {
      constexpr int kMostToFoldInTurn = 64;
      term_lanes_ = lanes_along({stage.term}, reduced_.empty() ? -1 : stage.axes() - 1);
      ways_ =
          power_of_two(terms / 8, shuffles() ? threads_ : std::min(threads_, kMostToFoldInTurn));
      return;
    }
    // Enough threads stay side by side to read a whole line of the cache.
    point_lanes_ = lanes_along({stage.term}, last_output);
    const int side_by_side = power_of_two(size_at(points(), kTypicalSize) / point_lanes_,
                                          std::min(32 / point_lanes_, threads_));
    ways_ = power_of_two(terms / 16, threads_ / side_by_side);
    if (ways_ < point_lanes_) ways_ = 1;
  }

  /// Shares each sum among more threads, while that leaves some of the device idle.
  void spread_over_device(int64_t typical_size) {
    constexpr int64_t kFewestTerms = 8;
    constexpr int kFloatsInSector = 8;
    if (stage_.kind == StageKind::Map || ways_adjacent_ || ways_ == 1) return;
    const int64_t units = size_at(points(), typical_size) / point_lanes_;
    const int64_t terms = size_at(product(reduced_), kTypicalSize);
    while (terms / ways_ > kFewestTerms && pass() > kFloatsInSector &&
           2 * units * ways_ <= int64_t{target_.compute_units} * threads_)
      ways_ *= 2;
  }

  [[nodiscard]] Expr points() const { return product(outputs_); }
  /// The points that the team computes at once.
  [[nodiscard]] int pass() const { return threads_ / ways_ * point_lanes_; }
  /// The start of shared memory holds the partial results of all the block's teams.
  [[nodiscard]] int64_t shared_bytes() const {
    if (partials() == 1) return 0;
    return int64_t{partials()} * slots() * byte_size(stage_.term.dtype());
  }

  /// Computes the points from `first` on. `lane` and `team` must be in scope, and every thread of
  /// the block must come here, though only those for which `active` holds have a row.
  void write(RoutineWriter& out, const Indices& row, const std::string& active) const {
    const int across = threads_ / ways_;
    out.line("const int unit = first", point_lanes_ > 1 ? cat(" / ", point_lanes_) : "", " + lane",
             ways_ == 1       ? ""
             : ways_adjacent_ ? cat(" / ", ways_)
                              : cat(" % ", across),
             ';');
    const Expr units = points() / point_lanes_;
    const std::string in_range = cat(active, "unit < ", out.count(units));
    const Expr unit = out.index("unit", units);
    std::vector<Indices> lanes;
    lanes.reserve(point_lanes_);
    for (int lane = 0; lane < point_lanes_; ++lane)
      lanes.push_back(point_at(row, unit * point_lanes_ + lane));

    std::vector<Expr> sums(point_lanes_);
    if (stage_.kind != StageKind::Map) {
      if (ways_ > 1)
        out.line("const int way = lane", ways_adjacent_ ? cat(" % ", ways_) : cat(" / ", across),
                 ';');
      for (int lane = 0; lane < point_lanes_; ++lane) sums[lane] = start_sum(out, cat("sum", lane));
      out.open("if (", in_range, ')');
      accumulate(out, lanes, sums);
      out.close();
      if (shuffled_ways() > 1) shuffle(out, sums);
      if (partials() > 1) return fold_in_shared_memory(out, row, active, sums);
    }
    out.open("if (", in_range, ways_ > 1 ? " && way == 0)" : ")");
    std::vector<std::vector<Store>> stores;
    stores.reserve(point_lanes_);
    for (int lane = 0; lane < point_lanes_; ++lane)
      stores.push_back(stores_at(stage_, lanes[lane], sums[lane]));
    out.store(stores);
    out.close();
  }

 private:
  [[nodiscard]] bool has_consecutive_read(const std::vector<Expr>& exprs, int axis) const {
    return std::ranges::any_of(exprs, [&](Expr expr) {
      return std::ranges::any_of(loads_in(expr),
                                 [&](Expr read) { return is_consecutive(read, stage_, axis); });
    });
  }

  /// Vectors and unrolling pay only where memory is the limit, as they multiply the code.
  [[nodiscard]] static bool is_light(const std::vector<Expr>& exprs) {
    constexpr int kMostArithmetic = 32;
    return std::ranges::all_of(exprs, [](Expr expr) {
      return !expr.has_guard() && arithmetic_cost(expr) <= kMostArithmetic;
    });
  }

  [[nodiscard]] int lanes_along(const std::vector<Expr>& exprs, int axis) const {
    if (axis < 0 || stage_.extents[axis] % kVector != 0) return 1;
    return is_light(exprs) && has_consecutive_read(exprs, axis) ? kVector : 1;
  }

  [[nodiscard]] bool shuffles() const {
    return target_.has_shuffle && stage_.term.dtype() == DType::F32;
  }
  /// How far apart the threads of neighbouring ways are.
  [[nodiscard]] int way_stride() const { return ways_adjacent_ ? 1 : threads_ / ways_; }
  [[nodiscard]] int shuffled_ways() const {
    return ways_ > 1 && shuffles() ? std::clamp(target_.warp_size / way_stride(), 1, ways_) : 1;
  }
  /// For each point, how many results meet in shared memory.
  [[nodiscard]] int partials() const { return ways_ / shuffled_ways(); }
  [[nodiscard]] int slots() const { return target_.block_threads / threads_ * pass(); }

  [[nodiscard]] Indices point_at(Indices row, Expr position) const {
    for (const Expr index : delinearize(position, outputs_)) row.push_back(index);
    return row;
  }

  [[nodiscard]] Expr start_sum(RoutineWriter& out, const std::string& name) const {
    const DType dtype = stage_.term.dtype();
    out.line(value_type(dtype), ' ', name, " = ", out.value(identity_of(stage_.reducer, dtype)),
             ';');
    return out.named(name, dtype);
  }

  void accumulate(RoutineWriter& out, const std::vector<Indices>& lanes,
                  const std::vector<Expr>& sums) const {
    const Expr steps = product(reduced_) / term_lanes_;
    const Expr turns = ceil_div(steps, ways_);
    const bool has_blocks = is_long_sum(stage_.reducer, stage_.term, turns * term_lanes_);
    for (size_t lane = 0; has_blocks && lane < lanes.size(); ++lane)
      out.line("float blocks", lane, " = 0.0f;");
    // A count that all threads share lets the loop be unrolled, so several loads are under way.
    const std::string limit = out.count(steps);
    out.open(is_light({stage_.term}) ? "UNROLL_SOME " : "", "for (int turn = 0; turn < ",
             out.value(turns), "; ++turn)");
    out.line("const int step = turn", ways_ > 1 ? cat(" * ", ways_, " + way") : "", ';');
    out.open(steps % ways_ == 0 ? "" : cat("if (step < ", limit, ')'));
    const Expr step = out.index("step", steps);
    std::vector<Expr> totals = sums;
    for (size_t lane = 0; lane < lanes.size(); ++lane) {
      for (int next = 0; next < term_lanes_; ++next) {
        Indices at = lanes[lane];
        for (const Expr index : delinearize(step * term_lanes_ + next, reduced_))
          at.push_back(index);
        totals[lane] = combine(stage_.reducer, totals[lane], substitute(stage_.term, at));
      }
    }
    out.load_vectors(totals);
    for (size_t lane = 0; lane < lanes.size(); ++lane)
      out.line(out.value(sums[lane]), " = ", out.value(totals[lane]), ';');
    out.close();
    for (size_t lane = 0; has_blocks && lane < lanes.size(); ++lane)
      out.line(end_of_block("turn", sum_block(turns), cat("blocks", lane), out.value(sums[lane])));
    out.close();
    for (size_t lane = 0; has_blocks && lane < lanes.size(); ++lane)
      out.line(out.value(sums[lane]), " += blocks", lane, ';');
  }

  void shuffle(RoutineWriter& out, const std::vector<Expr>& sums) const {
    out.open("UNROLL for (int distance = ", shuffled_ways() / 2 * way_stride(),
             "; distance >= ", way_stride(), "; distance /= 2)");
    for (const Expr sum : sums) {
      const std::string name = out.value(sum);
      out.line("const float other_", name, " = SHUFFLE(", name, ", distance);");
      const Expr other = out.named("other_" + name, DType::F32);
      out.line(name, " = ", out.value(combine(stage_.reducer, sum, other)), ';');
    }
    out.close();
  }

  /// Each of the team's first threads then finishes one point.
  void fold_in_shared_memory(RoutineWriter& out, const Indices& row, const std::string& active,
                             const std::vector<Expr>& sums) const {
    const DType dtype = stage_.term.dtype();
    const std::string type = cat("SHARED ", stored_type(dtype), '*');
    out.line(type, " partials = (", type, ")shared + team * ", pass(), ';');
    out.open("if (way % ", shuffled_ways(), " == 0)");
    for (int lane = 0; lane < point_lanes_; ++lane) {
      out.line("partials[way / ", shuffled_ways(), " * ", slots(), " + unit * ", point_lanes_,
               " - first + ", lane, "] = ", out.value(sums[lane]), ';');
    }
    out.close();
    out.line("BARRIER;");
    out.line("const int point = first + lane;");
    out.open("if (", active, "lane < ", pass(), " && point < ", out.count(points()), ')');
    const Expr total = start_sum(out, "total");
    out.open("for (int part = 0; part < ", partials(), "; ++part)");
    out.line("const ", value_type(dtype), " other = partials[part * ", slots(), " + lane];");
    out.line("total = ", out.value(combine(stage_.reducer, total, out.named("other", dtype))), ';');
    out.close();
    out.store(std::array{stores_at(stage_, point_at(row, out.index("point", points())), total)});
    out.close();
  }

  const Stage& stage_;
  const GpuTarget& target_;
  Shape outputs_;
  Shape reduced_;
  int threads_;
  int ways_ = 1;
  bool ways_adjacent_ = false;  ///< Otherwise neighbouring threads have neighbouring points.
  int point_lanes_ = 1;
  int term_lanes_ = 1;
};

bool is_per_row(const Buffer& buffer) { return buffer.scope >= Scope::Scratch; }

/// Rounded up to whole vectors.
Expr bytes_per_row(const Buffer& buffer) {
  return ceil_div(buffer.size * byte_size(buffer.dtype), 16) * 16;
}

}  // namespace

LoweredRoutine lower_points(const KernelContext& context, int64_t typical_size) {
  StageLowering stage(context.kernel.stages[0], 0, context.target.block_threads, context.target);
  stage.spread_over_device(typical_size);
  RoutineWriter out(context);
  out.line("const int team = 0, lane = thread, first = block * ", stage.pass(), ';');
  static_cast<void>(out.count(stage.points()));
  stage.write(out, {}, "");
  LoweredRoutine lowered = out.finish(ceil_div(stage.points(), stage.pass()));
  lowered.shared_bytes = stage.shared_bytes();
  return lowered;
}

LoweredRoutine lower_rows(const KernelContext& context) {
  const Kernel& kernel = context.kernel;
  const GpuTarget& target = context.target;
  const int first_axis = kernel.grid_axes();
  const Expr rows = first_axis > 0 ? kernel.stages[0].extents[0] : 1;

  int64_t longest = 1;
  for (const Stage& stage : kernel.stages) {
    longest = std::max(
        longest, size_at(product(std::span(stage.extents).subspan(first_axis)), kTypicalSize));
  }
  Expr row_bytes = 0;
  for (const Buffer& buffer : kernel.buffers) {
    if (is_per_row(buffer)) row_bytes = row_bytes + bytes_per_row(buffer);
  }
  // No stage has more partial results than a vector of the widest type for each thread.
  const int64_t partial_bytes = int64_t{target.block_threads} * kVector * 8;
  const auto fits = [&](int teams) {
    return row_bytes.is_const() &&
           partial_bytes + teams * *row_bytes.as_int() <= target.shared_bytes;
  };
  int teams = target.block_threads / power_of_two(longest / kVector, target.block_threads);
  while (teams > 1 && !fits(teams)) teams /= 2;
  const int threads = target.block_threads / teams;
  const bool in_shared = fits(teams);

  RoutineWriter out(context);
  out.line("const int team = thread / ", threads, ", lane = thread % ", threads, ';');
  out.line("const int row = block * ", teams, " + team;");
  const std::string active = cat("row < ", out.count(rows), " && ");
  const std::string home = in_shared ? cat("shared + ", partial_bytes, " + team * ")
                                     : cat(context.workspace(), " + (i64)row * ");
  const std::string stride = out.value(row_bytes);
  Expr offset = 0;
  for (int i = 0; i < std::ssize(kernel.buffers); ++i) {
    if (!is_per_row(kernel.buffers[i])) continue;
    out.place(i, {cat(home, stride, " + ", out.value(offset)), in_shared, true});
    offset = offset + bytes_per_row(kernel.buffers[i]);
  }
  const Indices row(first_axis, out.index("row", rows));

  for (const Stage& one : kernel.stages) {
    const StageLowering stage(one, first_axis, threads, target);
    if (stage.points().as_int().value_or(INT64_MAX) <= stage.pass()) {
      out.open();
      out.line("const int first = 0;");
    } else {
      out.open("for (int first = 0; first < ", out.count(stage.points()),
               "; first += ", stage.pass(), ')');
    }
    stage.write(out, row, active);
    const bool reuses_partials = stage.shared_bytes() > 0;
    if (reuses_partials) out.line("BARRIER;");
    out.close();
    if (!reuses_partials && &one != &kernel.stages.back()) out.line("BARRIER;");
  }
  LoweredRoutine lowered = out.finish(ceil_div(rows, teams));
  lowered.shared_bytes = partial_bytes + (in_shared ? teams * *row_bytes.as_int() : 0);
  if (!in_shared) lowered.workspace_bytes = rows * row_bytes;
  return lowered;
}

std::array<LoweredRoutine, 2> lower_split_reduction(const KernelContext& context) {
  constexpr int kParts = 64;
  const Stage& whole = context.kernel.stages[0];
  const DType dtype = whole.term.dtype();
  const Shape outputs(whole.extents.begin(), whole.extents.begin() + whole.output_axes);
  const Shape reduced(whole.extents.begin() + whole.output_axes, whole.extents.end());
  const Expr share = ceil_div(product(reduced), kParts);
  Shape all_parts = outputs;
  all_parts.insert(all_parts.begin(), kParts);

  KernelContext phase = context;
  const int parts = static_cast<int>(phase.places.size());
  phase.kernel.buffers.push_back({dtype, Scope::Output});
  phase.places.push_back({context.workspace(), false, true});
  Stage& stage = phase.kernel.stages[0];
  stage.kind = StageKind::Reduce;

  stage.extents = outputs;
  stage.extents.emplace_back(kParts);
  Indices part_first = vars_over(outputs);
  part_first.insert(part_first.begin(), var(whole.output_axes, kParts));
  stage.term = load(parts, dtype, Indices{linearize(part_first, all_parts)});
  LoweredRoutine second = lower_points(phase);

  stage.extents = all_parts;
  stage.extents.push_back(share);
  stage.output_axes = whole.output_axes + 1;
  const Expr position = var(0, kParts) * share + var(stage.output_axes, share);
  Indices old_axes = vars_over(outputs, 1);
  for (const Expr index : delinearize(position, reduced)) old_axes.push_back(index);
  stage.term = guard(lt(position, product(reduced)), substitute(whole.term, old_axes),
                     identity_of(whole.reducer, dtype));
  stage.stores = {
      {parts, linearize(vars_over(all_parts), all_parts), load(kAccumulator, dtype, {})}};
  LoweredRoutine first = lower_points(phase);
  first.workspace_bytes = product(all_parts) * byte_size(dtype);
  return {std::move(first), std::move(second)};
}

}  // namespace tw::gpu
