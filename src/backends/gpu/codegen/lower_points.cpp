#include <algorithm>
#include <bit>

#include "backends/gpu/codegen/algorithms.h"
#include "backends/source/long_sums.h"
#include "expr/index.h"
#include "expr/traverse.h"

namespace tw::gpu {
namespace {

/// The least power of two that is at least `number`, held within [1, most].
int power_of_two(int64_t number, int most) {
  return static_cast<int>(std::bit_ceil<uint64_t>(std::clamp<int64_t>(number, 1, most)));
}

bool has_consecutive_read(const Stage& stage, const std::vector<Expr>& exprs, int axis) {
  return std::ranges::any_of(exprs, [&](Expr expr) {
    return std::ranges::any_of(loads_in(expr),
                               [&](Expr read) { return is_consecutive(read, stage, axis); });
  });
}

/// Vectors and unrolling multiply the code, so they pay only where memory is the limit.
bool is_light(const std::vector<Expr>& exprs) {
  constexpr int kMostArithmetic = 32;  // A guess.
  return std::ranges::all_of(exprs, [](Expr expr) {
    return !expr.has_guard() && arithmetic_cost(expr) <= kMostArithmetic;
  });
}

int lanes_along(const Stage& stage, const std::vector<Expr>& exprs, int axis) {
  if (axis < 0 || stage.extents[axis] % kVector != 0) return 1;
  return is_light(exprs) && has_consecutive_read(stage, exprs, axis) ? kVector : 1;
}

/// How some threads of a block divide a stage among them.
struct ThreadMap {
  /// With `first_axis` 1, axis 0 numbers the rows, and these threads have one row to themselves.
  ThreadMap(const Stage& stage, int first_axis, int threads, const GpuTarget& target)
      : stage(stage),
        target(target),
        outputs(stage.extents.begin() + first_axis, stage.extents.begin() + stage.output_axes),
        reduced(stage.extents.begin() + stage.output_axes, stage.extents.end()),
        threads(threads) {
    // Guesses: the terms that are worth a thread, and the splits worth adding without shuffles.
    constexpr int kAdjacentTerms = 8;
    constexpr int kStridedTerms = 16;
    constexpr int kMostSerialSplits = 64;
    constexpr int kFloatsInLine = 32;
    const int last_output = outputs.empty() ? -1 : stage.output_axes - 1;
    if (stage.kind == StageKind::Map) {
      point_lanes = lanes_along(stage, stage.exprs(), last_output);
      return;
    }
    const int64_t terms = size_at(product(reduced), kTypicalSize);
    splits_adjacent = !has_consecutive_read(stage, {stage.term}, last_output);
    if (splits_adjacent) {
      term_lanes = lanes_along(stage, {stage.term}, reduced.empty() ? -1 : stage.axes() - 1);
      splits = power_of_two(terms / kAdjacentTerms,
                            shuffles() ? threads : std::min(threads, kMostSerialSplits));
      return;
    }
    // Enough threads stay side by side to read a whole line of the cache.
    point_lanes = lanes_along(stage, {stage.term}, last_output);
    const int side_by_side = power_of_two(size_at(points(), kTypicalSize) / point_lanes,
                                          std::min(kFloatsInLine / point_lanes, threads));
    splits = power_of_two(terms / kStridedTerms, threads / side_by_side);
    if (splits < point_lanes) splits = 1;
  }

  /// Splits each sum among more threads, for as long as some of the device would be idle.
  void spread_over_device(int64_t typical_size) {
    constexpr int64_t kFewestTerms = 8;  // A guess.
    constexpr int kFloatsInSector = 8;
    if (stage.kind == StageKind::Map || splits_adjacent || splits == 1) return;
    const int64_t units = size_at(points(), typical_size) / point_lanes;
    const int64_t terms = size_at(product(reduced), kTypicalSize);
    while (terms / splits > kFewestTerms && pass() > kFloatsInSector &&
           2 * units * splits <= int64_t{target.compute_units} * threads)
      splits *= 2;
  }

  [[nodiscard]] Expr points() const { return product(outputs); }
  /// The points that these threads compute at once.
  [[nodiscard]] int pass() const { return threads / splits * point_lanes; }
  [[nodiscard]] bool shuffles() const {
    return target.has_shuffle && stage.term.dtype() == DType::F32;
  }
  /// How far apart the threads of neighbouring splits are.
  [[nodiscard]] int split_stride() const { return splits_adjacent ? 1 : threads / splits; }
  [[nodiscard]] int shuffled_splits() const {
    return splits > 1 && shuffles() ? std::clamp(target.warp_size / split_stride(), 1, splits) : 1;
  }
  /// For each point, how many results meet in shared memory.
  [[nodiscard]] int partials() const { return splits / shuffled_splits(); }
  [[nodiscard]] int slots() const { return target.block_threads / threads * pass(); }
  /// For the partial results of all the block's rows, at the start of shared memory.
  [[nodiscard]] int64_t shared_bytes() const {
    if (partials() == 1) return 0;
    return int64_t{partials()} * slots() * byte_size(stage.term.dtype());
  }

  const Stage& stage;
  const GpuTarget& target;
  Shape outputs;
  Shape reduced;
  int threads;
  int splits = 1;                ///< Split-K: the threads that reduce each point together.
  bool splits_adjacent = false;  ///< Otherwise neighbouring threads have neighbouring points.
  int point_lanes = 1;           ///< The adjacent points that a thread takes, as one vector.
  int term_lanes = 1;            ///< The same for terms.
};

class StageWriter : ThreadMap {
 public:
  explicit StageWriter(const ThreadMap& map) : ThreadMap(map) {}

  /// Computes one pass of points, from `first` on. `own_row` and `member` must be in scope: the
  /// thread's row within the block, and its number within the row. All the block's threads must
  /// get here. `active` is empty, or a condition and `&&` that holds for those that have a row.
  void write(FunctionWriter& out, const Indices& row, const std::string& active) const {
    const int across = threads / splits;
    out.line("const int unit = first", point_lanes > 1 ? cat(" / ", point_lanes) : "", " + member",
             splits == 1       ? ""
             : splits_adjacent ? cat(" / ", splits)
                               : cat(" % ", across),
             ';');
    const Expr units = points() / point_lanes;
    const std::string in_range = cat(active, "unit < ", out.count(units));
    const Expr unit = out.index("unit", units);
    std::vector<Indices> lanes;
    lanes.reserve(point_lanes);
    for (int lane = 0; lane < point_lanes; ++lane)
      lanes.push_back(point_at(row, unit * point_lanes + lane));

    std::vector<Expr> sums(point_lanes);
    if (stage.kind != StageKind::Map) {
      if (splits > 1)
        out.line("const int split = member",
                 splits_adjacent ? cat(" % ", splits) : cat(" / ", across), ';');
      for (int lane = 0; lane < point_lanes; ++lane) sums[lane] = start_sum(out, cat("sum", lane));
      out.open("if (", in_range, ')');
      accumulate(out, lanes, sums);
      out.close();
      if (shuffled_splits() > 1) shuffle(out, sums);
      if (partials() > 1) return fold_in_shared_memory(out, row, active, sums);
    }
    out.open("if (", in_range, splits > 1 ? " && split == 0)" : ")");
    std::vector<std::vector<Store>> stores;
    stores.reserve(point_lanes);
    for (int lane = 0; lane < point_lanes; ++lane)
      stores.push_back(stores_at(stage, lanes[lane], sums[lane]));
    out.store(stores);
    out.close();
  }

 private:
  [[nodiscard]] Indices point_at(Indices row, Expr position) const {
    for (const Expr index : delinearize(position, outputs)) row.push_back(index);
    return row;
  }

  [[nodiscard]] Expr start_sum(FunctionWriter& out, const std::string& name) const {
    const DType dtype = stage.term.dtype();
    out.line(value_type(dtype), ' ', name, " = ", out.value(identity_of(stage.reducer, dtype)),
             ';');
    return out.named(name, dtype);
  }

  void accumulate(FunctionWriter& out, const std::vector<Indices>& lanes,
                  const std::vector<Expr>& sums) const {
    const Expr steps = product(reduced) / term_lanes;
    const Expr iterations = ceil_div(steps, splits);
    const bool has_blocks = is_long_sum(stage.reducer, stage.term, iterations * term_lanes);
    for (size_t lane = 0; has_blocks && lane < lanes.size(); ++lane)
      out.line("float blocks", lane, " = 0.0f;");
    // All threads iterate equally often, so the loop can be unrolled and its loads overlap.
    const std::string limit = out.count(steps);
    out.open(is_light({stage.term}) ? "UNROLL_SOME " : "", "for (int iteration = 0; iteration < ",
             out.value(iterations), "; ++iteration)");
    out.line("const int step = iteration", splits > 1 ? cat(" * ", splits, " + split") : "", ';');
    out.open(steps % splits == 0 ? "" : cat("if (step < ", limit, ')'));
    const Expr step = out.index("step", steps);
    std::vector<Expr> totals = sums;
    for (size_t lane = 0; lane < lanes.size(); ++lane) {
      for (int next = 0; next < term_lanes; ++next) {
        Indices at = lanes[lane];
        for (const Expr index : delinearize(step * term_lanes + next, reduced)) at.push_back(index);
        totals[lane] = combine(stage.reducer, totals[lane], substitute(stage.term, at));
      }
    }
    out.load_vectors(totals);
    for (size_t lane = 0; lane < lanes.size(); ++lane)
      out.line(out.value(sums[lane]), " = ", out.value(totals[lane]), ';');
    out.close();
    for (size_t lane = 0; has_blocks && lane < lanes.size(); ++lane)
      out.line(end_of_block("iteration", sum_block(iterations), cat("blocks", lane),
                            out.value(sums[lane])));
    out.close();
    for (size_t lane = 0; has_blocks && lane < lanes.size(); ++lane)
      out.line(out.value(sums[lane]), " += blocks", lane, ';');
  }

  void shuffle(FunctionWriter& out, const std::vector<Expr>& sums) const {
    out.open("UNROLL for (int distance = ", shuffled_splits() / 2 * split_stride(),
             "; distance >= ", split_stride(), "; distance /= 2)");
    for (const Expr sum : sums) {
      const std::string name = out.value(sum);
      out.line("const float other_", name, " = SHUFFLE(", name, ", distance);");
      const Expr other = out.named("other_" + name, DType::F32);
      out.line(name, " = ", out.value(combine(stage.reducer, sum, other)), ';');
    }
    out.close();
  }

  /// Gathers the partial results in shared memory. Each of a row's first threads finishes a point.
  void fold_in_shared_memory(FunctionWriter& out, const Indices& row, const std::string& active,
                             const std::vector<Expr>& sums) const {
    const DType dtype = stage.term.dtype();
    const std::string type = cat("SHARED ", stored_type(dtype), '*');
    out.line(type, " partials = (", type, ")shared + own_row * ", pass(), ';');
    out.open("if (split % ", shuffled_splits(), " == 0)");
    for (int lane = 0; lane < point_lanes; ++lane) {
      out.line("partials[split / ", shuffled_splits(), " * ", slots(), " + unit * ", point_lanes,
               " - first + ", lane, "] = ", out.value(sums[lane]), ';');
    }
    out.close();
    out.line("BARRIER;");
    out.line("const int point = first + member;");
    out.open("if (", active, "member < ", pass(), " && point < ", out.count(points()), ')');
    const Expr total = start_sum(out, "total");
    out.open("for (int part = 0; part < ", partials(), "; ++part)");
    out.line("const ", value_type(dtype), " other = partials[part * ", slots(), " + member];");
    out.line("total = ", out.value(combine(stage.reducer, total, out.named("other", dtype))), ';');
    out.close();
    out.store(std::array{stores_at(stage, point_at(row, out.index("point", points())), total)});
    out.close();
  }
};

bool is_per_row(const Buffer& buffer) { return buffer.scope >= Scope::Scratch; }

/// Rounded up to whole vectors.
Expr bytes_per_row(const Buffer& buffer) {
  return ceil_div(buffer.size * byte_size(buffer.dtype), 16) * 16;
}

/// How a block holds the rows of a kernel of several stages.
struct RowLayout {
  int rows = 1;  ///< In one block.
  Expr row_bytes = 0;
  int64_t partial_bytes = 0;  ///< What precedes the rows in shared memory.
  bool in_shared = false;     ///< Otherwise they lie in the workspace.
};

RowLayout lay_out_rows(const Kernel& kernel, const GpuTarget& target) {
  int64_t longest = 1;
  for (const Stage& stage : kernel.stages) {
    const Expr length = product(std::span(stage.extents).subspan(kernel.grid_axes()));
    longest = std::max(longest, size_at(length, kTypicalSize));
  }
  Expr row_bytes = 0;
  for (const Buffer& buffer : kernel.buffers) {
    if (is_per_row(buffer)) row_bytes = row_bytes + bytes_per_row(buffer);
  }
  // No stage has more partial results than a vector of the widest type for each thread.
  const int64_t partial_bytes = int64_t{target.block_threads} * kVector * 8;
  const auto fits = [&](int rows) {
    return row_bytes.is_const() &&
           partial_bytes + rows * *row_bytes.as_int() <= target.shared_bytes;
  };
  int rows = target.block_threads / power_of_two(longest / kVector, target.block_threads);
  while (rows > 1 && !fits(rows)) rows /= 2;
  return {rows, row_bytes, partial_bytes, fits(rows)};
}

}  // namespace

LoweredFunction lower_points(const KernelContext& context, int64_t typical_size) {
  ThreadMap map(context.kernel.stages[0], 0, context.target.block_threads, context.target);
  map.spread_over_device(typical_size);
  FunctionWriter out(context);
  out.line("const int own_row = 0, member = thread, first = block * ", map.pass(), ';');
  static_cast<void>(out.count(map.points()));
  StageWriter(map).write(out, {}, "");
  return out.finish(ceil_div(map.points(), map.pass()), map.shared_bytes());
}

LoweredFunction lower_rows(const KernelContext& context) {
  const Kernel& kernel = context.kernel;
  const int first_axis = kernel.grid_axes();
  const Expr rows = first_axis > 0 ? kernel.stages[0].extents[0] : 1;
  const auto [block_rows, row_bytes, partial_bytes, in_shared] =
      lay_out_rows(kernel, context.target);
  const int threads = context.target.block_threads / block_rows;

  FunctionWriter out(context);
  out.line("const int own_row = thread / ", threads, ", member = thread % ", threads, ';');
  out.line("const int row = block * ", block_rows, " + own_row;");
  const std::string active = cat("row < ", out.count(rows), " && ");
  const std::string home = in_shared ? cat("shared + ", partial_bytes, " + own_row * ")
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
    const ThreadMap map(one, first_axis, threads, context.target);
    if (map.points().as_int().value_or(INT64_MAX) <= map.pass()) {
      out.open();
      out.line("const int first = 0;");
    } else {
      out.open("for (int first = 0; first < ", out.count(map.points()), "; first += ", map.pass(),
               ')');
    }
    StageWriter(map).write(out, row, active);
    const bool reuses_partials = map.shared_bytes() > 0;
    if (reuses_partials) out.line("BARRIER;");
    out.close();
    if (!reuses_partials && &one != &kernel.stages.back()) out.line("BARRIER;");
  }
  LoweredFunction lowered =
      out.finish(ceil_div(rows, block_rows),
                 partial_bytes + (in_shared ? block_rows * *row_bytes.as_int() : 0));
  if (!in_shared) lowered.workspace_bytes = rows * row_bytes;
  return lowered;
}

std::vector<LoweredFunction> lower_split_reduction(const KernelContext& context) {
  constexpr int kParts = 64;  // A guess.
  const Stage& whole = context.kernel.stages[0];
  const DType dtype = whole.term.dtype();
  const Shape outputs(whole.extents.begin(), whole.extents.begin() + whole.output_axes);
  const Shape reduced(whole.extents.begin() + whole.output_axes, whole.extents.end());
  const Expr share = ceil_div(product(reduced), kParts);
  Shape all_parts = outputs;
  all_parts.insert(all_parts.begin(), kParts);

  KernelContext changed = context;
  const int parts = static_cast<int>(changed.places.size());
  changed.kernel.buffers.push_back({dtype, Scope::Output});
  changed.places.push_back({context.workspace(), false, true});
  Stage& stage = changed.kernel.stages[0];
  stage.kind = StageKind::Reduce;

  // The second function reduces the parts.
  stage.extents = outputs;
  stage.extents.emplace_back(kParts);
  Indices part_first = vars_over(outputs);
  part_first.insert(part_first.begin(), var(whole.output_axes, kParts));
  stage.term = load(parts, dtype, Indices{linearize(part_first, all_parts)});
  LoweredFunction second = lower_points(changed);

  // The first has the part as a further output axis.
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
  LoweredFunction first = lower_points(changed);
  first.workspace_bytes = product(all_parts) * byte_size(dtype);
  return {std::move(first), std::move(second)};
}

}  // namespace tw::gpu
