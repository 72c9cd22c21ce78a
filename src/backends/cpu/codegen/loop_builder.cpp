#include "backends/cpu/codegen/loop_builder.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "base/error.h"
#include "expr/index.h"

namespace tw {

Indices LoopPoint::axes() const {
  Indices values;
  for (const AxisRange& range : ranges) values.push_back(range.begin);
  return values;
}

void LoopPoint::repeat(Expr count, Expr bound, Block& block, FunctionRef<void(Expr, Block&)> body) {
  For loop{next_var++, 0, count};
  body(var(loop.var, bound), loop.body);
  next_var = loop.var;
  block.push_back({std::move(loop)});
}

Expr LoopPoint::let(Expr value, Expr bound, Block& block) {
  if (value.is_const()) return value;
  block.push_back({Let{next_var, value}});
  return var(next_var++, bound);
}

/// Builds one loop.
struct LoopBuilder::Level {
  const LoopBuilder& builder;
  size_t index;
  size_t last;
  const LoopPoint& point;
  Body body;
  const ScheduledLoop& loop = builder.loops_[index];

  void build(Block& block) const {
    const AxisRange& range = point.ranges[loop.axis];
    if (loop.kind == LoopKind::Vector) return vectorize(range, block);
    if (loop.kind == LoopKind::Unrolled) return unroll(range, block);
    const auto& loops = builder.loops_;
    const bool outermost = &*std::ranges::find(loops, loop.axis, &ScheduledLoop::axis) == &loop;
    if (!outermost) return serial(range, block);

    std::vector<int64_t> cuts = builder.cuts_[loop.axis];
    // A last granule that is not full is a piece of its own, so that its width is a constant.
    const int64_t high = range.high.as_int().value_or(0);
    if (high % range.unit != 0) cuts.push_back(high - high % range.unit);
    std::ranges::sort(cuts);
    Expr low = range.low;
    for (const int64_t cut : cuts) {
      serial(piece_of(range, low, min(cut, range.high)), block);
      low = cut;
    }
    serial(piece_of(range, low, range.high), block);
  }

  static AxisRange piece_of(const AxisRange& range, Expr low, Expr high) {
    if (low == range.low && high == range.high) return range;
    AxisRange piece{max(range.begin, low), min(range.end, high), low, high};
    const auto aligned = [&](Expr cut) { return cut % range.unit == 0; };
    if (aligned(low) && (high == range.high || aligned(high))) piece.unit = range.unit;
    return piece;
  }

  /// Goes on to the next loop, inside this one.
  void enter(AxisRange inner, int vars_used, Block& block, Lanes lanes) const {
    LoopPoint next = point;
    next.ranges[loop.axis] = inner;
    next.next_var += vars_used;
    next.lanes = lanes;
    TW_ASSERT(next.next_var < kLaneVar, "loops are nested too deeply");
    builder.build(index + 1, last, next, block, body);
  }

  /// The same, on `count` points from `begin`.
  void enter(Expr begin, int64_t count, int vars_used, Block& block) const {
    AxisRange inner = point.ranges[loop.axis];
    inner.begin = inner.low = begin;
    inner.end = inner.high = begin + count;
    inner.unit = 1;
    enter(inner, vars_used, block, point.lanes);
  }

  void vectorize(const AxisRange& range, Block& block) const {
    const Expr active = range.end - range.begin;
    const int64_t most = range.masked_lanes > 0 ? range.masked_lanes : active.as_int().value();
    AxisRange lane = range;
    lane.begin = range.begin + var(kLaneVar, most);
    enter(lane, 0, block, {static_cast<int>(std::bit_ceil(static_cast<uint64_t>(most))), active});
  }

  void unroll(const AxisRange& range, Block& block) const {
    if (range.masked_lanes > 0) return enter(range, 0, block, point.lanes);
    const int64_t count = (range.end - range.begin).as_int().value();
    for (int64_t done = 0; done < count; done += loop.step) {
      enter(range.begin + done, std::min(loop.step, count - done), 0, block);
    }
  }

  void serial(const AxisRange& range, Block& block) const {
    if (provably_le(range.high, range.low)) return;
    if (const auto count = (range.end - range.begin).as_int())
      return fixed_count(range.begin, *count, block);
    if (const auto most = (range.high - range.low).as_int(); most && *most <= range.unit) {
      If all_or_nothing{lt(range.begin, range.end)};
      fixed_count(range.low, *most, all_or_nothing.if_true);
      block.push_back({std::move(all_or_nothing)});
      return;
    }
    const auto inside = std::span(builder.loops_).subspan(index + 1);
    const auto next = std::ranges::find(inside, loop.axis, &ScheduledLoop::axis);
    if (next == inside.end() || next->kind == LoopKind::Serial) return blocks(range, block);
    if (builder.lanes_along(loop.axis) > 0) return vectors(range, block);
    balanced_tiles(range, block);
  }

  void fixed_count(Expr begin, int64_t count, Block& block) const {
    const int64_t steps = count / loop.step;
    if (steps == 1) enter(begin, loop.step, 0, block);
    if (steps > 1) {
      For main{point.next_var, 0, steps};
      enter(begin + var(main.var, steps) * loop.step, loop.step, 1, main.body);
      block.push_back({std::move(main)});
    }
    if (count % loop.step > 0) enter(begin + steps * loop.step, count % loop.step, 0, block);
  }

  /// A loop from `begin` to `end` whose variable counts units, so that the simplifier sees the
  /// alignment. Returns it with the position; at least `room` points follow that position.
  std::pair<For, Expr> walk(const AxisRange& range, Expr begin, Expr end, int64_t step,
                            int64_t room) const {
    const int64_t unit = std::gcd(range.unit, step);
    const Expr position =
        range.low + var(point.next_var, (range.high - range.low - room) / unit + 1) * unit;
    return {For{point.next_var, (begin - range.low) / unit, ceil_div(end - range.low, unit),
                step / unit},
            position};
  }

  /// The loops inside take any count, so the last block is simply shorter.
  void blocks(const AxisRange& range, Block& block) const {
    auto [main, position] = walk(range, range.begin, range.end, loop.step, 1);
    if (loop.step == 1) {
      enter(position, 1, 1, main.body);
    } else {
      const AxisRange inner{position, min(position + loop.step, range.end), range.low, range.high,
                            std::gcd(range.unit, loop.step)};
      enter(inner, 1, main.body, point.lanes);
    }
    block.push_back({std::move(main)});
  }

  /// Whole steps first, then whole units if they are whole vectors, then masked vectors.
  void vectors(AxisRange range, Block& block) const {
    const int lanes = builder.lanes_along(loop.axis);
    const auto whole_steps = [&](int64_t step) {
      if (provably_lt(range.high - range.low, step)) return;
      const Expr end = range.begin + max(range.end - range.begin, 0) / step * step;
      auto [main, position] = walk(range, range.begin, end, step, step);
      enter(position, step, 1, main.body);
      block.push_back({std::move(main)});
      range.begin = end;
    };
    const int64_t unit = std::gcd(range.unit, loop.step);
    whole_steps(loop.step);
    if (unit % lanes == 0) {
      if (unit < loop.step) whole_steps(unit);
      if (exact_quotient(range.high - range.low, unit)) return;
    }
    auto [tail, position] = walk(range, range.begin, range.end, lanes, 1);
    enter({position, min(position + lanes, range.end), range.low, range.high, 1, lanes}, 1,
          tail.body, point.lanes);
    block.push_back({std::move(tail)});
  }

  /// Tiles that differ by at most one row, with code for every size: 7 rows in steps of 6 become
  /// 4 and 3, since a tile of one row would leave the arithmetic units idle.
  void balanced_tiles(const AxisRange& range, Block& block) const {
    const Expr count = max(range.end - range.begin, 0);
    const Expr tiles = ceil_div(count, loop.step);
    const Expr most = range.high - range.low;
    For main{point.next_var, 0, tiles};
    const Expr tile = var(main.var, most + 1);
    const Expr longer = count % tiles;
    main.body.push_back(
        {Let{main.var + 1, range.begin - range.low + tile * (count / tiles) + min(tile, longer)}});
    main.body.push_back({Let{main.var + 2, count / tiles + cast(DType::Index, lt(tile, longer))}});

    Block* rest = &main.body;
    for (int64_t size = std::min(loop.step, most.as_int().value_or(loop.step)); size > 0; --size) {
      const Expr begin = range.low + var(main.var + 1, most - size + 1);
      AxisRange inner = AxisRange::whole(begin, begin + size);
      inner.tile = tile;
      inner.tiles = tiles;
      If of_size{size == 1 ? boolean(true) : eq(var(main.var + 2, loop.step + 1), size)};
      enter(inner, 3, of_size.if_true, point.lanes);
      rest->push_back({std::move(of_size)});
      rest = &std::get<If>(rest->back().what).if_false;
    }
    block.push_back({std::move(main)});
  }
};

void LoopBuilder::build(size_t first, size_t last, const LoopPoint& point, Block& block,
                        Body body) const {
  if (first == last) return body(point, block);
  Level{*this, first, last, point, body}.build(block);
}

int LoopBuilder::lanes_along(int axis) const {
  if (loops_.empty() || loops_.back().kind != LoopKind::Vector || loops_.back().axis != axis)
    return 0;
  const auto around =
      std::ranges::find(loops_.rbegin() + 1, loops_.rend(), axis, &ScheduledLoop::axis);
  return static_cast<int>(around->step);
}

}  // namespace tw
