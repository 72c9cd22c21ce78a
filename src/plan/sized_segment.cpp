#include "plan/sized_segment.h"

#include <array>

namespace tw {
namespace {

/// Calls `body` for each box that covers part of `range`, a run of row-major positions in `counts`.
void cover(Interval range, std::span<const int64_t> counts, std::span<Interval> box,
           FunctionRef<void()> body) {
  if (range.empty()) return;
  if (counts.empty()) return body();
  if (counts.size() == 1) {
    box[0] = range;
    return body();
  }
  const int64_t inner = element_count(counts.subspan(1));
  const auto descend = [&](Interval outer, Interval within) {
    if (outer.empty()) return;
    box[0] = outer;
    cover(within, counts.subspan(1), box.subspan(1), body);
  };
  const int64_t first = range.begin / inner;
  const int64_t first_whole = (range.begin + inner - 1) / inner;
  const int64_t last = range.end / inner;
  if (first_whole > last) return descend({first, first + 1}, range.shifted(-first * inner));
  descend({first, first_whole}, {range.begin % inner, inner});
  descend({first_whole, last}, {0, inner});
  descend({last, last + 1}, {0, range.end % inner});
}

/// The number of points at which an offset is evaluated, counting only variables that it uses.
double distinct_points(Expr offset, std::span<const Interval> box, const Sizes& sizes,
                       uint64_t& unseen) {
  if ((offset.vars() & unseen) == 0) return 1;
  if (offset.op() == Op::Var) {
    unseen &= ~offset.vars();
    return static_cast<double>(interval_of(offset, box, sizes).size());
  }
  double points = 1;
  for (const Expr arg : offset.args()) points *= distinct_points(arg, box, sizes, unseen);
  return points;
}

}  // namespace

std::vector<int> writers_of(const Segment& segment, std::span<const KernelInfo> kernels) {
  std::vector<int> writers(segment.tensors.size(), -1);
  for (int index = 0; index < std::ssize(segment.uses); ++index) {
    const KernelUse& use = segment.uses[index];
    for (size_t i = 0; i < use.operands.size(); ++i) {
      if (use.operands[i].tensor >= 0 && kernels[use.kernel].parameters[i].written)
        writers[use.operands[i].tensor] = index;
    }
  }
  return writers;
}

void for_each_box(std::span<const int64_t> counts, int row_axes, Interval rows, Interval columns,
                  FunctionRef<void(std::span<const Interval>)> body) {
  std::array<Interval, kMaxVars> storage;
  const std::span<Interval> box = std::span(storage).first(counts.size());
  cover(rows, counts.first(row_axes), box, [&] {
    cover(columns, counts.subspan(row_axes), box.subspan(row_axes), [&] { body(box); });
  });
}

SizedSegment::SizedSegment(const Segment& segment, std::span<const KernelInfo> kernels,
                           const Sizes& sizes)
    : segment(segment),
      sizes(sizes),
      kernels_(kernels),
      grids_(kernels.size()),
      outputs_(segment.uses.size()) {
  for (const SegmentTensor& tensor : segment.tensors) {
    const int64_t bytes = sizes(tensor.bytes);
    tensors_.push_back({element_count({&bytes, 1})});
  }
  for (int use = 0; use < std::ssize(segment.uses); ++use) {
    const KernelInfo& info = kernel(use);
    const auto& operands = segment.uses[use].operands;
    for (size_t i = 0; i < operands.size(); ++i) {
      const int tensor = operands[i].tensor;
      if (tensor >= 0 && info.parameters[i].written && bytes(tensor) > 0)
        outputs_[use].push_back(tensor);
    }
    if (outputs_[use].empty()) continue;
    uses_.push_back(use);
    for (const int tensor : outputs_[use]) tensors_[tensor].writer = use;
    for (size_t i = 0; i < operands.size(); ++i) {
      if (operands[i].tensor >= 0 && !info.parameters[i].written)
        tensors_[operands[i].tensor].readers.push_back(use);
    }

    Grid& grid = grids_[segment.uses[use].kernel];
    grid = {.extents = sizes(info.grid), .work = static_cast<double>(sizes(info.work))};
    for (int axis = 0; axis < std::ssize(grid.extents); ++axis) {
      grid.counts.push_back((grid.extents[axis] + info.granules[axis] - 1) / info.granules[axis]);
      (axis < info.row_axes ? grid.rows : grid.columns) *= grid.counts.back();
    }
  }
}

double SizedSegment::work(const Tile& tile) const {
  const Grid& whole = grid(tile.use);
  return whole.work * static_cast<double>(tile.rows.size() * tile.columns.size()) /
         static_cast<double>(whole.rows * whole.columns);
}

Interval SizedSegment::rows_holding(int tensor, Interval span) const {
  if (span.empty()) return {};
  const int64_t row_bytes = bytes(tensor) / rows(writer(tensor));
  return {span.begin / row_bytes, (span.end + row_bytes - 1) / row_bytes};
}

void SizedSegment::for_each_box(const Tile& tile,
                                FunctionRef<void(std::span<const Interval>)> body) const {
  tw::for_each_box(grid(tile.use).counts, kernel(tile.use).row_axes, tile.rows, tile.columns, body);
}

std::vector<Touch> SizedSegment::touches(int use, std::span<const Interval> box) const {
  const KernelInfo& info = kernel(use);
  std::vector<Interval> points(box.size());
  for (size_t axis = 0; axis < box.size(); ++axis) {
    const int64_t granule = info.granules[axis];
    points[axis] = {box[axis].begin * granule,
                    std::min(box[axis].end * granule, grid(use).extents[axis])};
  }
  std::vector<Touch> all(info.parameters.size());
  for (size_t i = 0; i < all.size(); ++i) {
    const auto [tensor, first] = segment.uses[use].operands[i];
    if (tensor < 0) continue;
    const KernelInfo::Parameter& parameter = info.parameters[i];
    const int64_t size = parameter.element_bytes;
    Touch& touch = all[i] = {tensor, parameter.written};
    double count = 0;
    for (const Expr offset : parameter.offsets) {
      const Interval elements = interval_of(offset, points, sizes)
                                    .shifted(first / size)
                                    .within({0, bytes(tensor) / size});
      if (elements.empty()) continue;
      touch.span = touch.span.joined({elements.begin * size, elements.end * size});
      uint64_t unseen = UINT64_MAX;
      count += distinct_points(offset, points, sizes, unseen);
    }
    touch.bytes = static_cast<int64_t>(
        std::min(count * static_cast<double>(size), static_cast<double>(touch.span.size())));
  }
  return all;
}

std::vector<Touch> SizedSegment::touches(const Tile& tile) const {
  std::vector<Touch> all;
  for_each_box(tile, [&](std::span<const Interval> box) {
    std::vector<Touch> more = touches(tile.use, box);
    for (size_t i = 0; i < all.size(); ++i) {
      more[i].span = more[i].span.joined(all[i].span);
      more[i].bytes = std::min(more[i].bytes + all[i].bytes, more[i].span.size());
    }
    all = std::move(more);
  });
  return all;
}

}  // namespace tw
