#include "backends/scratchpad/phase.h"

#include <algorithm>
#include <set>

#include "backends/scratchpad/products.h"
#include "backends/scratchpad/stage_phases.h"
#include "expr/index.h"
#include "expr/traverse.h"
#include "kernel/half_floats.h"

namespace tw::scratchpad {
namespace {

int64_t count_of(std::span<const Expr> extents) { return product(extents).as_int().value(); }

/// Appends `next` to `run`, if it reads `run`'s results only at the points where they are computed.
bool join_rows(Phase& run, const Phase& next) {
  const bool is_per_row = next.terms == 1 && next.reductions.empty();
  if (next.terms != run.terms && !is_per_row) return false;
  bool joins = true;
  const auto on_chip = [&](Expr expr) {
    return replace_loads(expr, [&](Expr read) {
      const auto store = std::ranges::find(run.stores, read.id(), &Store::buffer);
      if (store == run.stores.end()) return read;
      joins = joins && store->offset == read.arg(0);
      return store->value;
    });
  };
  Phase joined = run;
  for (const auto& [reducer, term, result] : next.reductions)
    joined.reductions.push_back({reducer, on_chip(term), result});
  for (const auto& [buffer, offset, value] : next.stores)
    joined.stores.push_back({buffer, offset, on_chip(value)});
  joined.needs_whole_rows = true;
  if (joins) run = std::move(joined);
  return joins;
}

class PhaseCutter {
 public:
  PhaseCutter(Kernel kernel, const Chip& chip) : kernel_(std::move(kernel)), chip_(chip) {}

  PhasedKernel cut(const Sizes& sizes, bool stitches) {
    widen_half_floats(kernel_, true);
    move_rows_to_main_memory();
    bind(sizes);
    if (kernel_.directives != nullptr && !kernel_.stages.empty()) {
      add_launches(directed_phase(kernel_));
    } else {
      for (size_t next = 0; next < kernel_.stages.size();) {
        const size_t joined = stitches ? add_row_stages(next) : 0;
        if (joined == 0) add_stage(kernel_.stages[next]);
        next += std::max<size_t>(joined, 1);
      }
    }
    drop_unread_workspaces();
    return {std::move(kernel_.buffers), std::move(launches_)};
  }

 private:
  /// Makes each private buffer a workspace for all rows. `drop_unread_workspaces` removes most.
  void move_rows_to_main_memory() {
    const Expr rows = kernel_.row_axes > 0 ? kernel_.stages[0].extents[0] : 1;
    const auto moved = [&](int buffer, Expr offset) {
      const Expr length = kernel_.buffers[buffer].size;
      return length.defined() ? offset + var(0, rows) * length : offset;
    };
    for (Stage& stage : kernel_.stages) {
      stage.change_exprs([&](Expr expr) {
        return replace_loads(expr, [&](Expr read) {
          if (read.id() == kAccumulator) return read;
          return load(read.id(), read.dtype(), Indices{moved(read.id(), read.arg(0))});
        });
      });
      for (Store& store : stage.stores) store.offset = moved(store.buffer, store.offset);
    }
    for (Buffer& buffer : kernel_.buffers) {
      if (buffer.size.defined()) buffer = {buffer.dtype, Scope::Output, buffer.size * rows};
    }
  }

  /// Leaves no symbol, no stage without points, and no reduction without terms.
  void bind(const Sizes& sizes) {
    for (Buffer& buffer : kernel_.buffers) {
      if (buffer.size.defined()) buffer.size = sizes(buffer.size);
    }
    std::erase_if(kernel_.stages, [&](const Stage& stage) {
      return sizes(product(std::span(stage.extents).first(stage.output_axes))) == 0;
    });
    for (Stage& stage : kernel_.stages) {
      stage.reads.clear();
      if (sizes(product(stage.extents)) == 0) drop_reduction(stage);
      for (Expr& extent : stage.extents) extent = sizes(extent);
      stage.change_exprs([&](Expr expr) {
        return replace_symbols(expr, [&](Expr symbol) { return Expr(sizes(symbol)); });
      });
    }
  }

  void drop_reduction(Stage& stage) {
    const Expr identity = identity_of(stage.reducer, stage.term.dtype());
    for (Store& store : stage.stores) {
      store.value = replace_loads(
          store.value, [&](Expr read) { return read.id() == kAccumulator ? identity : read; });
    }
    stage.extents.resize(stage.output_axes);
    stage = {StageKind::Map, stage.extents, stage.output_axes, Reducer::None, {}, stage.stores};
    kernel_.directives = nullptr;
  }

  /// Joins two or more stages, from `first` on, into one phase. Returns how many, or else 0.
  size_t add_row_stages(size_t first) {
    std::optional<Phase> run;
    size_t count = 0;
    for (Stage stage : std::span(kernel_.stages).subspan(first)) {
      tidy_axes(stage, kernel_.row_axes);
      const auto phase = as_row_phase(stage, kernel_.row_axes, static_cast<int>(count));
      if (!phase || (run && !join_rows(*run, *phase))) break;
      if (!run) run = phase;
      ++count;
    }
    if (count < 2) return 0;
    launches_.push_back({{*run}});
    return count;
  }

  void add_launches(Phase phase) {
    const Dialect& dialect = dialect_of(chip_);
    const bool is_gemm = phase.form == Phase::Form::Gemm;
    if (is_gemm) choose_factors(phase, dialect);
    if (!is_gemm || !dialect.has_cube) return launches_.push_back({{std::move(phase)}});
    for (Phase& part : around_cube(phase, dialect, kernel_.buffers))
      launches_.push_back({{std::move(part)}});
  }

  void add_stage(Stage stage) {
    tidy_axes(stage, 0);
    if (add_split_k(stage)) return;
    PhaseGroup pieces;
    for (const Stage& piece : split_at_guards(stage)) {
      Phase phase = phase_of(piece);
      // The matrix unit is set up once a launch.
      phase.form == Phase::Form::Gemm ? add_launches(std::move(phase))
                                      : pieces.phases.push_back(std::move(phase));
    }
    if (!pieces.phases.empty()) launches_.push_back(std::move(pieces));
  }

  /// Reduces `parts` runs of `length` terms, from run `first` on, each into a row of `buffer`.
  static Phase partial_results(const Stage& whole, int buffer, int64_t first, int64_t parts,
                               int64_t stride, int64_t length) {
    const int outputs = whole.output_axes;
    Stage stage = whole;
    stage.extents[outputs] = length;
    stage.extents.insert(stage.extents.begin(), parts);
    ++stage.output_axes;
    const Indices own = vars_over(stage.extents);
    Indices point(own.begin() + 1, own.end());
    point[outputs] = (own[0] + first) * stride + point[outputs];
    stage.term = substitute(whole.term, point);
    const std::span<const Expr> extents = std::span(stage.extents).first(outputs + 1);
    const Expr position = linearize(std::span(own).first(outputs + 1), extents);
    stage.stores = {{buffer, position + product(extents.subspan(1)) * first,
                     load(kAccumulator, stage.term.dtype(), {})}};
    tidy_axes(stage, 0);
    return phase_of(stage);
  }

  /// If there are too few results to keep the cores busy, gives each core a part of the terms.
  bool add_split_k(Stage stage) {
    constexpr int64_t kLongReduction = 1 << 16;  // A guess.
    const int outputs = stage.output_axes;
    const bool has_barrier = chip_.reduction_clusters > 0;
    const int64_t parts =
        has_barrier ? chip_.reduction_clusters * chip_.cluster_cores : chip_.cores();
    const Shape shape(stage.extents.begin(), stage.extents.begin() + outputs);
    const int64_t points = count_of(shape);
    if (stage.kind != StageKind::Reduce || points >= parts ||
        count_of(stage.extents) < points * kLongReduction)
      return false;
    const int64_t extent = stage.extents[outputs].as_int().value();
    const int64_t length = extent / parts;
    if (length == 0) return false;

    const int buffer = static_cast<int>(kernel_.buffers.size());
    const int64_t count = parts + (extent % parts > 0 ? 1 : 0);
    kernel_.buffers.push_back({stage.term.dtype(), Scope::Output, count * points});
    launches_.push_back({{partial_results(stage, buffer, 0, parts, length, length)}});
    if (count > parts)
      launches_.back().phases.push_back(
          partial_results(stage, buffer, parts, 1, length, extent % parts));

    stage.extents = shape;
    stage.extents.push_back(count);
    const Expr position = var(outputs, count) * points + linearize(vars_over(shape), shape);
    stage.term = load(buffer, stage.term.dtype(), Indices{position});
    PhaseGroup& last = has_barrier ? launches_.back() : launches_.emplace_back();
    last.after_barrier = static_cast<int>(last.phases.size());
    last.phases.push_back(phase_of(stage));
    return true;
  }

  void drop_unread_workspaces() {
    std::set<int> read;
    const auto note_reads = [&](Expr expr) {
      for (const Expr load : loads_in(expr)) read.insert(load.id());
    };
    const auto is_unread = [&](int buffer) {
      return kernel_.buffers[buffer].size.defined() && !read.contains(buffer);
    };
    for (const PhaseGroup& group : launches_) {
      for (const Phase& phase : group.phases) {
        for (const Phase::Reduction& reduction : phase.reductions) note_reads(reduction.term);
        for (const Store& store : phase.stores) note_reads(store.value);
        if (phase.form != Phase::Form::Cube) continue;
        note_reads(phase.left);
        note_reads(phase.right);
        read.insert(phase.stores[0].buffer);
      }
    }
    for (PhaseGroup& group : launches_) {
      for (Phase& phase : group.phases)
        std::erase_if(phase.stores, [&](const Store& store) { return is_unread(store.buffer); });
    }
    for (int buffer = 0; buffer < std::ssize(kernel_.buffers); ++buffer) {
      if (is_unread(buffer)) kernel_.buffers[buffer].size = 0;
    }
  }

  Kernel kernel_;
  const Chip& chip_;
  std::vector<PhaseGroup> launches_;
};

}  // namespace

PhasedKernel cut_into_phases(Kernel kernel, const Sizes& sizes, const Chip& chip, bool stitches) {
  return PhaseCutter(std::move(kernel), chip).cut(sizes, stitches);
}

}  // namespace tw::scratchpad
