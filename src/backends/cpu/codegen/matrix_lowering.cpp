#include "backends/cpu/codegen/matrix_lowering.h"

#include <algorithm>
#include <bit>

#include "backends/cpu/codegen/stage_lowering.h"
#include "expr/traverse.h"
#include "kernel/choose_dots.h"

namespace tw {
namespace {

constexpr int kStagedLanes = 16;
/// Of A, in one block. More would leave the private cache, and fewer not repay a pass over B.
/// Guesses.
constexpr int64_t kFewestBlockRows = kFewestSplitRows;
constexpr int64_t kMostBlockRows = 256;

/// The sizes of a GEMM's staged operands, in words.
struct MatrixLayout {
  explicit MatrixLayout(const Stage& stage)
      : dot(*stage.matrix),
        parts(stage.dot != nullptr ? 1 : kFloatParts),
        words(stage.terms().as_int().value() / (parts > 1 ? 2 : 1)),
        padded_words((words + dot.words - 1) / dot.words * dot.words),
        // An odd multiple, so that the rows of a tile fall into different sets of a cache.
        row_pitch(padded_words | dot.words),
        rows(int64_t{dot.tiles} * dot.rows),
        columns(int64_t{dot.tiles} * dot.columns) {}

  const DotInstruction& dot;
  int parts;
  int64_t words;
  int64_t padded_words;
  int64_t row_pitch;
  int64_t rows;  ///< Of a micro-kernel.
  int64_t columns;
};

/// The bits of three bfloat16 numbers whose sum is `value`, each in the top of a uint32.
std::array<Expr, kFloatParts> bf16_parts(Expr value) {
  std::array<Expr, kFloatParts> parts;
  for (Expr& part : parts) {
    const Expr bits = bitcast(DType::U32, value);
    part = &part == &parts.back() ? bits : (bits + 0x8000) & 0xffff0000;
    value = value - bitcast(DType::F32, part);
  }
  return parts;
}

/// NaN and Inf are not moderate either.
Expr is_immoderate(Expr value) {
  const auto least = std::bit_cast<uint32_t>(kLeastModerate);
  const auto most = std::bit_cast<uint32_t>(1 / kLeastModerate);
  const Expr magnitude = bitcast(DType::U32, value) & 0x7fffffff;
  return ne(magnitude, 0) & ge(magnitude - least, most - least);
}

class MatrixLowering {
 public:
  MatrixLowering(const Kernel& kernel, LoopNest& nest, LoopBuilder::Body by_fma)
      : stage_(kernel.stages[0]),
        tile_(kernel.tile),
        layout_(stage_),
        nest_(nest),
        by_fma_(by_fma),
        m_(tile_.row_axis),
        n_(stage_.output_axes - 1),
        terms_(stage_.extents.begin() + stage_.output_axes, stage_.extents.end()),
        per_word_(4 / byte_size(nest.buffers[tile_.staged_a].dtype)),
        block_rows_(nest.buffers[tile_.staged_a].size.as_int().value() /
                    (layout_.parts * layout_.row_pitch * per_word_)),
        results_(
            add_buffer(layout_.dot.accumulator(), Scope::Stack, layout_.rows * layout_.columns)),
        run_ends_(splits() ? add_buffer(DType::I64, Scope::Stack, block_rows_ + 2) : -1) {}

  void lower(const LoopPoint& start, Block& block) {
    std::vector<ScheduledLoop> batches;
    for (int axis = 0; axis < n_; ++axis) {
      if (axis != m_) batches.push_back({axis});
    }
    walk(batches, start, block, [&](const LoopPoint& batch, Block& body) {
      const AxisRange& rows = batch.ranges[m_];
      const Expr extent = stage_.extents[m_];
      LoopPoint point = batch;
      point.repeat(ceil_div(rows.end - rows.begin, block_rows_), extent + 1, body,
                   [&](Expr number, Block& inside) {
                     first_row_ = point.let(rows.begin + number * block_rows_, extent, inside);
                     height_ = point.let(min(rows.end - first_row_, block_rows_), block_rows_ + 1,
                                         inside);
                     lower_block(point, inside);
                   });
    });
  }

 private:
  [[nodiscard]] bool splits() const { return layout_.parts > 1; }

  int add_buffer(DType dtype, Scope scope, int64_t size) {
    nest_.buffers.push_back({dtype, scope, size, true});
    return static_cast<int>(nest_.buffers.size()) - 1;
  }

  void walk(const std::vector<ScheduledLoop>& loops, const LoopPoint& point, Block& block,
            LoopBuilder::Body body) const {
    LoopBuilder(loops, std::vector<std::vector<int64_t>>(stage_.axes()))
        .build(0, loops.size(), point, block, body);
  }

  [[nodiscard]] LoopPoint at_row(LoopPoint point, Expr row) const {
    point.ranges[m_] = AxisRange::whole(first_row_ + row, first_row_ + row + 1);
    return point;
  }

  /// For a row of the block that goes to FMA, the end of its run of such rows. Otherwise 0.
  [[nodiscard]] Expr run_end(Expr row) const {
    return cast(DType::Index, load(run_ends_, DType::I64, Indices{row + 1}));
  }
  [[nodiscard]] Stmt set_run_end(Expr row, Expr end) const {
    return {Assign{{run_ends_, row + 1, cast(DType::I64, end)}}};
  }

  void lower_block(LoopPoint point, Block& block) {
    if (!splits()) {
      stage_rows(point, block);
      return multiply(point, block);
    }
    If many_rows{ge(stage_.extents[m_], kFewestSplitRows)};
    block.push_back(set_run_end(-1, 0));
    block.push_back(set_run_end(height_, 0));
    stage_rows(point, many_rows.if_true);
    If some_split{ne(run_end(0), height_)};
    multiply(point, some_split.if_true);
    many_rows.if_true.push_back({std::move(some_split)});
    point.repeat(height_, block_rows_, many_rows.if_false,
                 [&](Expr row, Block& body) { body.push_back(set_run_end(row, height_)); });
    block.push_back({std::move(many_rows)});

    point.repeat(height_, block_rows_, block, [&](Expr row, Block& body) {
      If starts_run{gt(run_end(row), 0) & eq(run_end(row - 1), 0)};
      LoopPoint run = point;
      const Expr extent = stage_.extents[m_];
      const Expr begin = run.let(first_row_ + row, extent, starts_run.if_true);
      const Expr end = run.let(first_row_ + run_end(row), extent + 1, starts_run.if_true);
      run.ranges[m_] = {begin, end, 0, extent};
      by_fma_(run, starts_run.if_true);
      body.push_back({std::move(starts_run)});
    });
  }

  /// From the last row to the first, which is how the ends of runs are found.
  void stage_rows(LoopPoint point, Block& block) {
    point.repeat(height_, block_rows_, block, [&](Expr number, Block& body) {
      LoopPoint inner = point;
      const Expr row = splits() ? inner.let(height_ - 1 - number, block_rows_, body) : number;
      stage_row(at_row(inner, row), row, body);
    });
  }

  void stage_row(const LoopPoint& point, Expr row, Block& block) {
    const auto place = [&](int part, Expr element) {
      return (part * block_rows_ + row) * layout_.row_pitch * per_word_ + element;
    };
    const DType dtype = nest_.buffers[tile_.staged_a].dtype;
    const int last_step = layout_.dot.words * per_word_;
    for (int part = 0; part < layout_.parts && layout_.words < layout_.padded_words; ++part) {
      const Expr zeros = layout_.padded_words * per_word_ - last_step + var(kLaneVar, last_step);
      block.push_back({Assign{{tile_.staged_a, place(part, zeros), constant(dtype, 0)},
                              {last_step, last_step}}});
    }
    const int flags = add_buffer(DType::Bool, Scope::Register, kStagedLanes);
    const Expr so_far = load(flags, DType::Bool, Indices{var(kLaneVar, kStagedLanes)});
    if (splits())
      block.push_back({Assign{{flags, 0, boolean(false)}, {kStagedLanes, kStagedLanes}}});

    std::vector<ScheduledLoop> loops;
    for (int axis = stage_.output_axes; axis < stage_.axes(); ++axis) loops.push_back({axis});
    loops.back().step = kStagedLanes;
    loops.push_back({stage_.axes() - 1, 1, LoopKind::Vector});
    walk(loops, point, block, [&](const LoopPoint& terms, Block& body) {
      const Indices axes = terms.axes();
      const Expr element = linearize(std::span(axes).subspan(stage_.output_axes), terms_);
      const Expr a = substitute(stage_.term.arg(0), axes);
      if (!splits())
        return body.push_back({Assign{{tile_.staged_a, place(0, element), a}, terms.lanes}});
      for (int part = 0; const Expr bits : bf16_parts(a)) {
        const Expr top = cast(DType::U16, binary(Op::Shr, bits, 16));
        body.push_back({Assign{{tile_.staged_a, place(part++, element), top}, terms.lanes}});
      }
      body.push_back(
          {Assign{{flags, 0, so_far | is_immoderate(a)}, {kStagedLanes, terms.lanes.active}}});
    });
    if (!splits()) return;
    const int flag = add_buffer(DType::Bool, Scope::Register, 1);
    block.push_back({FoldLanes{flag, flags, Op::Or}});
    block.push_back(set_run_end(
        row, select(load(flag, DType::Bool, Indices{0}), max(run_end(row + 1), row + 1), 0)));
  }

  /// B at a position along K, in the columns that start at `point`. Packed, it has them all.
  [[nodiscard]] Expr b_at(const LoopPoint& point, Expr term, Expr column) const {
    Indices axes = point.axes();
    axes[n_] = axes[n_] + column;
    std::ranges::copy(delinearize(term, terms_), axes.begin() + stage_.output_axes);
    return substitute(stage_.term.arg(1), axes);
  }

  /// A word of each part holds two consecutive terms.
  void split_panel(LoopPoint point, Block& block) const {
    const auto width = static_cast<int>(layout_.columns);
    const Expr lane = var(kLaneVar, width);
    const auto put = [&](int part, Expr word, Expr value, Block& body) {
      const Expr place = (part * layout_.padded_words + word) * width + lane;
      body.push_back({Assign{{tile_.staged_b, place, value}, {width, width}}});
    };
    point.repeat(layout_.words, layout_.words, block, [&](Expr word, Block& body) {
      const auto low = bf16_parts(b_at(point, 2 * word, lane));
      const auto high = bf16_parts(b_at(point, 2 * word + 1, lane));
      for (int part = 0; part < kFloatParts; ++part)
        put(part, word, binary(Op::Shr, low[part], 16) | high[part], body);
    });
    if (const int64_t missing = layout_.padded_words - layout_.words; missing > 0) {
      point.repeat(missing, missing, block, [&](Expr word, Block& body) {
        for (int part = 0; part < kFloatParts; ++part)
          put(part, layout_.words + word, constant(DType::U32, 0), body);
      });
    }
  }

  void multiply(const LoopPoint& point, Block& block) {
    const LoopBuilder columns({{n_, layout_.columns}, {n_, 1, LoopKind::Vector}},
                              std::vector<std::vector<int64_t>>(stage_.axes()));
    WithMatrixUnit unit{&layout_.dot};
    columns.build(0, 1, point, unit.body, [&](const LoopPoint& panel, Block& body) {
      if (splits()) split_panel(panel, body);
      LoopPoint inner = panel;
      inner.repeat(ceil_div(height_, layout_.rows), block_rows_ / layout_.rows, body,
                   [&](Expr number, Block& inside) {
                     const Expr top = number * layout_.rows;
                     multiply_tile(inner, top, inside);
                     finish_tile(inner, top, columns, inside);
                   });
    });
    block.push_back({std::move(unit)});
  }

  void multiply_tile(const LoopPoint& panel, Expr top, Block& block) const {
    MatrixDot whole{
        .instruction = &layout_.dot,
        .a = {tile_.staged_a, top * layout_.row_pitch * per_word_, layout_.row_pitch,
              block_rows_ * layout_.row_pitch},
        .b = {tile_.staged_b, 0, layout_.columns, layout_.padded_words * layout_.columns},
        .c = {results_, 0, layout_.columns},
        .words = layout_.padded_words,
        .row_tiles = layout_.dot.tiles,
        .parts = layout_.parts};
    if (!splits()) whole.b = {tile_.panels, b_at(panel, 0, 0).arg(0), tile_.columns};
    MatrixDot half = whole;
    half.row_tiles /= 2;
    block.push_back({If{le(height_ - top, layout_.rows / 2), {{half}}, {{whole}}}});
  }

  void finish_tile(LoopPoint point, Expr top, const LoopBuilder& columns, Block& block) const {
    point.repeat(min(height_ - top, layout_.rows), layout_.rows, block, [&](Expr row, Block& body) {
      If is_ours{splits() ? eq(run_end(top + row), 0) : boolean(true)};
      columns.build(1, 2, at_row(point, top + row), is_ours.if_true,
                    [&](const LoopPoint& vector, Block& inside) {
                      const Expr column = vector.ranges[n_].begin - point.ranges[n_].begin;
                      const Indices place = {row * layout_.columns + column};
                      store_results(stage_, vector,
                                    load(results_, layout_.dot.accumulator(), place), inside);
                    });
      body.push_back({std::move(is_ours)});
    });
  }

  const Stage& stage_;
  const MicroKernel& tile_;
  MatrixLayout layout_;
  LoopNest& nest_;
  LoopBuilder::Body by_fma_;
  int m_;
  int n_;
  Shape terms_;
  int per_word_;  ///< The elements of staged A in a word.
  int64_t block_rows_;
  int results_;
  int run_ends_;
  // The block of rows that is being lowered.
  Expr first_row_;
  Expr height_;
};

}  // namespace

void add_matrix_buffers(Kernel& kernel, const Target& target) {
  const Stage& stage = kernel.stages[0];
  const MatrixLayout layout(stage);
  const int64_t row_words = layout.parts * layout.row_pitch;
  const int64_t wanted = std::min(
      std::clamp(target.private_bytes / 2 / (4 * row_words), kFewestBlockRows, kMostBlockRows),
      stage.extents[kernel.tile.row_axis].as_int().value_or(INT64_MAX));
  const int64_t rows = (wanted + layout.rows - 1) / layout.rows * layout.rows;
  if (layout.parts == 1) {
    kernel.tile.staged_a = kernel.add_scratch(DType::I32, rows * row_words);
    return;
  }
  kernel.tile.staged_a = kernel.add_scratch(DType::U16, 2 * rows * row_words);
  kernel.tile.staged_b =
      kernel.add_scratch(DType::U32, layout.parts * layout.padded_words * layout.columns);
}

void lower_on_matrix_unit(const Kernel& kernel, const LoopPoint& start, LoopNest& nest,
                          Block& block, LoopBuilder::Body by_fma) {
  MatrixLowering(kernel, nest, by_fma).lower(start, block);
}

}  // namespace tw
