#include "kernel/pack.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "expr/index.h"
#include "expr/interval.h"
#include "expr/polynomial.h"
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

}  // namespace

std::optional<Packing> read_packed(Kernel& kernel, int column_axes) {
  Stage& stage = kernel.stages[0];
  const Contraction gemm(stage);
  const Expr right = gemm.b.load;
  if (kernel.buffers[right.id()].scope != Scope::Weights || right.has_symbol()) return std::nullopt;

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
  const Polynomial source(right.arg(0));
  for (const Term& term : source.terms()) {
    const uint64_t vars = term.vars();
    AxisRun& run = (vars & columns.mask) != 0 ? columns : (vars & depth.mask) != 0 ? depth : batch;
    if ((vars & ~run.mask) != 0) return std::nullopt;
    run.offset.add(term);
  }

  const int64_t width = kernel.tile.columns;
  Packing packing{right.id(),
                  static_cast<int>(kernel.buffers.size()),
                  {width, batch.tabulate(stage.axes()), depth.tabulate(stage.axes()),
                   columns.tabulate(stage.axes())}};
  const Expr column = columns.position();
  const Expr offset =
      linearize(Indices{batch.position(), column / width, depth.position(), column % width},
                Shape{product(batch.extents), ceil_div(product(columns.extents), width),
                      product(depth.extents), width});
  const Expr packed = load(packing.packed_buffer, gemm.b.type, {&offset, 1});
  kernel.buffers.push_back({.dtype = gemm.b.type, .scope = Scope::Weights, .padded = true});
  stage.term = gemm.a.load * packed;
  // The two factors are the first two reads.
  stage.reads[1] = packed;
  return packing;
}

Tensor pack(const PanelLayout& layout, const Tensor& weights, int64_t first) {
  const int64_t width = layout.panel_width;
  const int64_t columns = std::ssize(layout.column_offsets);
  const int64_t depth = std::ssize(layout.depth_offsets);
  const int64_t panels = (columns + width - 1) / width;
  Tensor packed(weights.dtype(), {std::ssize(layout.batch_offsets), panels, depth, width});
  std::byte* to = packed.data();
  const int64_t size = byte_size(weights.dtype());
  for (const int64_t batch_offset : layout.batch_offsets) {
    for (int64_t panel = 0; panel < panels; ++panel) {
      const int64_t count = std::min(width, columns - panel * width);
      const int64_t* column = &layout.column_offsets[panel * width];
      const bool adjacent = std::adjacent_find(column, column + count, [](int64_t a, int64_t b) {
                              return b != a + 1;
                            }) == column + count;
      const int64_t run = adjacent ? count : 1;
      for (const int64_t depth_offset : layout.depth_offsets) {
        const int64_t row = first + batch_offset + depth_offset;
        for (int64_t i = 0; i < count; i += run) {
          std::memcpy(to + i * size, weights.data() + (row + column[i]) * size, run * size);
        }
        std::fill(to + count * size, to + width * size, std::byte{0});
        to += width * size;
      }
    }
  }
  return packed;
}

}  // namespace tw
