#include "kernel/pack.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "expr/index.h"
#include "expr/interval.h"
#include "expr/polynomial.h"
#include "expr/traverse.h"
#include "kernel/axes.h"
#include "kernel/contraction.h"

namespace tw {
namespace {

/// Some of a stage's axes, taken together in row-major order.
struct AxisRun {
  std::vector<int> axes;
  Shape extents;
  uint64_t mask = 0;
  Polynomial offset;  ///< Their part of the source position.

  void add(int axis, Expr extent) {
    axes.push_back(axis);
    extents.push_back(extent);
    mask |= uint64_t{1} << axis;
  }

  [[nodiscard]] Expr position() const {
    Indices indices;
    for (size_t i = 0; i < axes.size(); ++i) indices.push_back(var(axes[i], extents[i]));
    return linearize(indices, extents);
  }

  [[nodiscard]] std::vector<int64_t> tabulate(int stage_axes) const {
    const Dims dims = static_dims(extents).value();
    const Expr expr = offset.to_expr();
    std::vector<Interval> point(stage_axes);
    std::vector<int64_t> table(element_count(dims));
    for (size_t entry = 0; entry < table.size(); ++entry) {
      auto rest = static_cast<int64_t>(entry);
      for (size_t i = axes.size(); i-- > 0; rest /= dims[i]) {
        point[axes[i]] = {rest % dims[i], rest % dims[i] + 1};
      }
      table[entry] = interval_of(expr, point, {}).begin;
    }
    return table;
  }
};

/// What one step along K multiplies, from the packed word that holds it. `step` counts within that.
Expr operand_in(Expr word, Expr step, const PanelLayout& layout, bool is_signed) {
  const int share = 32 / layout.interleave;
  if (layout.bits == share) return word;
  const auto shifted = [&](Op op, Expr bits) {
    return bits == 0 ? word : binary(op, word, cast(DType::I32, bits));
  };
  if (is_signed) return shifted(Op::Shl, share - (step + 1) * layout.bits);
  int64_t mask = 0;
  for (int place = 0; place < 32; place += share)
    mask |= ((int64_t{1} << layout.bits) - 1) << place;
  return shifted(Op::Shr, step * layout.bits) & mask;
}

/// Makes the last axis count the steps of the stage's dot instruction, and its term one of words.
void read_words(Stage& stage, const Contraction& gemm, Expr b) {
  const int k = stage.axes() - 1;
  const int interleave = stage.dot->interleave;
  stage.extents[k] = stage.extents[k] / interleave;
  Indices first_term(stage.axes());
  first_term[k] = var(k, stage.extents[k]) * interleave;
  stage.term = substitute(load(gemm.a.load.id(), DType::I32, gemm.a.load.args()) * b, first_term);
  if (gemm.scale.defined()) {
    stage.block_start = gemm.start.defined() ? gemm.start.arg(1) : int_constant(DType::I32, 0);
    stage.block_scale = gemm.scale;
  }
  first_term[k] = first_term[k] + var(k + 1, interleave);
  for (Expr& read : stage.reads) read = substitute(read, first_term);
  if (stage.extents[k] == 1 && k > stage.output_axes && !gemm.scale.defined())
    fuse_axes(stage, k - 1);
}

void pack_elements(const PanelLayout& layout, const std::byte* source, int64_t size,
                   std::span<const int64_t> columns, std::byte* to) {
  const auto count = std::ssize(columns);
  const bool adjacent = std::ranges::adjacent_find(columns, [](int64_t a, int64_t b) {
                          return b != a + 1;
                        }) == columns.end();
  const int64_t run = adjacent ? count : 1;
  for (const int64_t depth_offset : layout.depth_offsets) {
    for (int64_t i = 0; i < count; i += run)
      std::memcpy(to + i * size, source + (depth_offset + columns[i]) * size, run * size);
    std::fill(to + count * size, to + layout.panel_width * size, std::byte{0});
    to += layout.panel_width * size;
  }
}

/// `first` is the position in `source` of the panel's batch, in elements of `layout.bits` bits.
void pack_words(const PanelLayout& layout, const std::byte* source, int64_t first,
                std::span<const int64_t> columns, uint32_t* to) {
  const int bits = layout.bits;
  const int per_word = 32 / bits;
  const uint32_t mask = (uint32_t{1} << bits) - 1;
  const auto* bytes = reinterpret_cast<const uint8_t*>(source);
  std::fill_n(to, layout.panel_depth * layout.panel_width, 0);
  for (int64_t k = 0; k < std::ssize(layout.depth_offsets); ++k) {
    const int term = static_cast<int>(k % per_word);
    const int place =
        term % layout.interleave * 32 / layout.interleave + term / layout.interleave * bits;
    const int64_t row = first + layout.depth_offsets[k];
    uint32_t* word = to + k / per_word * layout.panel_width;
    for (const int64_t column : columns) {
      const int64_t bit = (row + column) * bits;
      const uint8_t* at = bytes + (bit >> 3);
      const uint32_t element = bits == 16 ? at[0] | (at[1] << 8) : (at[0] >> (bit & 7)) & mask;
      *word++ |= element << place;
    }
  }
}

}  // namespace

std::optional<Packing> read_packed(Kernel& kernel, int column_axes) {
  Stage& stage = kernel.stages[0];
  const Contraction gemm(stage);
  const Expr right = gemm.b.element;
  const int source_buffer = gemm.b.load.id();
  if (kernel.buffers[source_buffer].scope != Scope::Weights || right.has_symbol())
    return std::nullopt;

  AxisRun batch;
  AxisRun depth;
  AxisRun columns;
  for (int axis = 0; axis < stage.axes(); ++axis) {
    const bool is_column = axis < stage.output_axes && axis >= stage.output_axes - column_axes;
    if (!is_column && !right.uses_var(axis)) continue;
    if (!stage.extents[axis].is_const()) return std::nullopt;
    (is_column                               ? columns
     : gemm.role_of(axis) == Contraction::kK ? depth
                                             : batch)
        .add(axis, stage.extents[axis]);
  }
  const int bits = gemm.b.bits;
  const Expr entry = gemm.b.load.arg(0);
  const Polynomial source(gemm.b.is_field() ? entry * (8 / bits) + gemm.b.shift / bits : entry);
  for (const Term& term : source.terms()) {
    const uint64_t vars = term.vars();
    AxisRun& run = (vars & columns.mask) != 0 ? columns : (vars & depth.mask) != 0 ? depth : batch;
    if ((vars & ~run.mask) != 0) return std::nullopt;
    run.offset.add(term);
  }

  const bool has_words = stage.dot != nullptr || gemm.b.is_field();
  const int64_t width = kernel.tile.columns;
  const int per_entry = has_words ? 32 / bits : 1;
  const int interleave = stage.dot != nullptr ? stage.dot->interleave : 1;
  const int unit = stage.dot != nullptr && stage.matrix != nullptr ? stage.matrix->words : 1;
  const Expr entries = ceil_div(ceil_div(product(depth.extents), per_entry), unit) * unit;
  const Packing packing{
      source_buffer,
      static_cast<int>(kernel.buffers.size()),
      {width, entries.as_int().value(), has_words ? bits : 0, interleave,
       batch.tabulate(stage.axes()), depth.tabulate(stage.axes()), columns.tabulate(stage.axes())}};
  const Expr column = columns.position();
  const Shape shape{product(batch.extents), ceil_div(product(columns.extents), width), entries,
                    width};
  const Expr offset = linearize(
      Indices{batch.position(), column / width, depth.position() / per_entry, column % width},
      shape);
  const DType dtype = has_words ? DType::I32 : gemm.b.load.dtype();
  const Expr packed = load(packing.packed_buffer, dtype, {&offset, 1});
  kernel.buffers.push_back({.dtype = dtype,
                            .scope = Scope::Weights,
                            .padded = true,
                            .is_cold = kernel.buffers[source_buffer].is_cold});
  kernel.tile.panels = packing.packed_buffer;
  kernel.tile.panel_size = packing.layout.panel_depth * width;
  kernel.tile.packed_size = product(shape).as_int().value();
  kernel.tile.steps_per_word = per_entry / interleave;

  const Expr b = has_words ? operand_in(packed, depth.position() % per_entry / interleave,
                                        packing.layout, gemm.b.load.dtype() == DType::I8)
                           : packed;
  stage.reads.push_back(packed);
  if (stage.dot != nullptr) {
    read_words(stage, gemm, b);
  } else {
    stage.term = transform(
        stage.term, [](Expr part) { return part.has_load(); },
        [&](Expr part) { return part == right ? b : part; });
  }
  const auto is_source = [&](Expr read) { return read.id() == source_buffer; };
  if (std::ranges::none_of(
          stage.exprs(), [&](Expr expr) { return std::ranges::any_of(loads_in(expr), is_source); }))
    std::erase_if(stage.reads, is_source);
  return packing;
}

Tensor pack(const PanelLayout& layout, const Tensor& weights, int64_t first) {
  const int64_t width = layout.panel_width;
  const std::span<const int64_t> columns = layout.column_offsets;
  Tensor packed(layout.bits > 0 ? DType::I32 : weights.dtype(),
                {std::ssize(layout.batch_offsets), (std::ssize(columns) + width - 1) / width,
                 layout.panel_depth, width});
  const int64_t size = byte_size(weights.dtype());
  std::byte* to = packed.data();
  for (const int64_t batch : layout.batch_offsets) {
    for (int64_t done = 0; done < std::ssize(columns); done += width) {
      const auto panel = columns.subspan(done, std::min(width, std::ssize(columns) - done));
      if (layout.bits > 0) {
        pack_words(layout, weights.data(), first * size * 8 / layout.bits + batch, panel,
                   reinterpret_cast<uint32_t*>(to));
      } else {
        pack_elements(layout, weights.data() + (first + batch) * size, size, panel, to);
      }
      to += layout.panel_depth * width * byte_size(packed.dtype());
    }
  }
  return packed;
}

}  // namespace tw
