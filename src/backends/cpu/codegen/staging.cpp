#include "backends/cpu/codegen/staging.h"

#include <algorithm>
#include <unordered_map>

#include "expr/traverse.h"

namespace tw {
namespace {

constexpr int kCopiedLanes = 8;  ///< A guess.
/// The widest vector may be read from a tile's last element.
constexpr int64_t kTileSlack = 64;

/// Whether a part of an expression can be evaluated alone. The arm of a guard cannot.
bool is_whole_read(Expr part) { return part.op() == Op::Load || part.op() == Op::Guard; }

OperandTile tile_for(Expr element, size_t level, const Stage& stage, const Schedule& schedule) {
  OperandTile tile{element, level};
  for (const ScheduledLoop& loop : std::span(schedule.loops()).subspan(level)) {
    if (loop.step != 1 || !element.uses_var(loop.axis)) continue;
    const int64_t step = schedule.step_outside(loop.axis, level);
    const int64_t extent = stage.extents[loop.axis].as_int().value_or(step > 0 ? step : -1);
    tile.sides.push_back({loop.axis, step > 0 ? std::min(step, extent) : extent});
  }
  return tile;
}

/// Replaces the keys of `replacements` wherever no guard or subscript encloses them.
Expr replace_whole_reads(Expr expr, std::unordered_map<Expr, Expr>& replacements) {
  if (const auto found = replacements.find(expr); found != replacements.end()) return found->second;
  if (!expr.has_load() || is_whole_read(expr)) return expr;
  std::vector<Expr> args;
  for (const Expr arg : expr.args()) args.push_back(replace_whole_reads(arg, replacements));
  return replacements[expr] = with_args(expr, args);
}

}  // namespace

std::vector<OperandTile> operand_tiles(const Stage& stage, const Schedule& schedule) {
  std::vector<OperandTile> tiles;
  for (const Schedule::StagedOperand& operand : schedule.staged_operands()) {
    const auto collect = [&](Expr part) {
      if (!is_whole_read(part)) return part.has_load();
      if (part.dtype() != DType::Index &&
          std::ranges::count(loads_in(part), operand.buffer, &Expr::id) > 0 &&
          std::ranges::count(tiles, part, &OperandTile::element) == 0) {
        tiles.push_back(tile_for(part, schedule.position_of(operand.at) + 1, stage, schedule));
      }
      return false;
    };
    if (stage.kind != StageKind::Map) {
      visit(stage.term, collect);
    } else {
      for (const Store& store : stage.stores) visit(store.value, collect);
    }
  }
  return tiles;
}

OperandStaging::OperandStaging(const Stage& stage, const Schedule& schedule,
                               const LoopBuilder& builder, LoopNest& nest)
    : builder_(builder) {
  for (const OperandTile& tile : operand_tiles(stage, schedule)) {
    Copy copy{tile, static_cast<int>(nest.buffers.size()), Dims(tile.sides.size())};
    int64_t size = 1;
    for (size_t side = tile.sides.size(); side-- > 0;) {
      copy.strides[side] = size;
      size *= tile.sides[side].length;
    }
    nest.buffers.push_back({tile.element.dtype(), Scope::Stack, size + kTileSlack, true});
    copies_.push_back(std::move(copy));
  }
  std::ranges::stable_sort(copies_, {}, [](const Copy& copy) { return copy.tile.level; });
}

void OperandStaging::build(size_t first, size_t last, const LoopPoint& point, Block& block,
                           LoopBuilder::Body body) {
  const auto next =
      std::ranges::find_if(copies_, [&](const Copy& copy) { return copy.tile.level > first; });
  if (next == copies_.end() || next->tile.level > last)
    return builder_.build(first, last, point, block, body);
  const size_t level = next->tile.level;
  builder_.build(first, level, point, block, [&](const LoopPoint& iteration, Block& inside) {
    for (Copy& copy : copies_) {
      if (copy.tile.level == level) copy.fill(iteration, inside);
    }
    build(level, last, iteration, inside, body);
  });
}

Expr OperandStaging::value_at(Expr expr, const Indices& axes) const {
  if (copies_.empty()) return substitute(expr, axes);
  // Placeholders first, since an offset is over the loops' variables and not the stage's.
  std::unordered_map<Expr, Expr> placeholders;
  for (const Copy& copy : copies_)
    placeholders[copy.tile.element] = load(copy.buffer, copy.tile.element.dtype(), {});
  return replace_loads(substitute(replace_whole_reads(expr, placeholders), axes), [&](Expr read) {
    const auto copy = std::ranges::find(copies_, read.id(), &Copy::buffer);
    if (copy == copies_.end()) return read;
    return load(read.id(), read.dtype(), Indices{copy->offset_of(axes)});
  });
}

Expr OperandStaging::Copy::offset_of(const Indices& axes) const {
  Expr offset = 0;
  for (size_t side = 0; side < strides.size(); ++side) {
    const int axis = tile.sides[side].axis;
    offset = offset + (axes[axis] - origin[axis]) * strides[side];
  }
  return offset;
}

void OperandStaging::Copy::fill(const LoopPoint& point, Block& block) {
  origin = point.axes();
  Indices axes = origin;
  Lanes lanes;
  // A block of its own tells a back end that what it read from the last tile is stale.
  block.push_back({If{boolean(true)}});
  Block* inside = &std::get<If>(block.back().what).if_true;
  int variable = point.next_var;
  for (const OperandTile::Side& side : tile.sides) {
    const Expr count = point.ranges[side.axis].end - origin[side.axis];
    // A short last vector spills into the next row, which is written later, or into the slack.
    const int width = &side == &tile.sides.back() ? kCopiedLanes : 1;
    const Expr done = var(variable, ceil_div(count.as_int().value_or(side.length), width)) * width;
    axes[side.axis] = origin[side.axis] + done + var(kLaneVar, width);
    if (width > 1) lanes = {width, min(count - done, width)};
    inside->push_back({For{variable++, 0, ceil_div(count, width)}});
    inside = &std::get<For>(inside->back().what).body;
  }
  inside->push_back({Assign{{buffer, offset_of(axes), substitute(tile.element, axes)}, lanes}});
}

}  // namespace tw
