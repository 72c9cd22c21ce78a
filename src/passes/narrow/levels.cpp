#include "passes/narrow/levels.h"

#include "expr/traverse.h"
#include "graph/access.h"
#include "passes/patterns.h"

namespace tw {
namespace {

/// No exporter spreads a dequantisation over more nodes.
constexpr int kMostMaps = 12;

class LevelFinder {
 public:
  explicit LevelFinder(const Graph& graph) : graph_(graph) {}

  std::optional<Levels> find(Expr value) {
    if (const auto levels = as_level(value)) return levels;
    switch (value.op()) {
      case Op::Load: {
        const Expr body = through_map(value);
        return body.defined() ? find(body) : std::nullopt;
      }
      case Op::Cast:
        return value.arg(0).dtype() == DType::I32 && value.dtype() == DType::F32
                   ? find(value.arg(0))
                   : std::nullopt;
      case Op::Sub: return centered(value.arg(0), value.arg(1));
      case Op::Mul: {
        const auto levels = scaled(value.arg(0), value.arg(1));
        return levels ? levels : scaled(value.arg(1), value.arg(0));
      }
      case Op::Guard: return padded(value);
      default: return std::nullopt;
    }
  }

 private:
  static std::optional<Levels> as_level(Expr value) {
    const bool is_widening = value.op() == Op::Cast && value.arg(0).op() == Op::Load &&
                             (value.dtype() == DType::I32 || value.dtype() == DType::F32);
    if (!is_widening && value.op() != Op::And) return std::nullopt;
    const std::optional<Factor> factor = as_factor(value);
    if (!factor || !factor->is_bare() || factor->bits > 8 || !is_integer(factor->load.dtype()))
      return std::nullopt;
    return Levels{cast(DType::I32, factor->element),
                  factor->load.dtype(),
                  factor->bits,
                  int_constant(DType::I32, 0),
                  {},
                  boolean(true)};
  }

  Expr through_map(Expr read) {
    const Node& producer = graph_.producer(read.id());
    if (!is_map(producer) || is_scheduled(producer) || !is_direct_load(read) || ++maps_ > kMostMaps)
      return {};
    return substitute(body_over_values(producer), read.args());
  }

  bool fits(Expr zero, DType dtype) {
    if (const auto known = zero.as_int())
      return lowest(dtype).as_int() <= *known && *known <= highest(dtype).as_int();
    if (const auto levels = as_level(zero)) return levels->dtype == dtype;
    const Expr body = zero.op() == Op::Load ? through_map(zero) : Expr();
    return body.defined() && fits(body, dtype);
  }

  std::optional<Levels> centered(Expr value, Expr zero) {
    std::optional<Levels> levels = value.dtype() == DType::I32 ? find(value) : std::nullopt;
    if (!levels || levels->zero.as_int() != 0 || levels->inside != boolean(true) ||
        !fits(zero, levels->dtype))
      return std::nullopt;
    levels->zero = zero;
    return levels;
  }

  std::optional<Levels> scaled(Expr value, Expr scale) {
    std::optional<Levels> levels = value.dtype() == DType::F32 ? find(value) : std::nullopt;
    if (!levels || scale.has_guard() || scale.has_check()) return std::nullopt;
    levels->scale = levels->scale.defined() ? levels->scale * scale : scale;
    return levels;
  }

  /// The zero point and the scale are read outside the guard too, so they must not need it.
  std::optional<Levels> padded(Expr guarded) {
    const Expr inside = guarded.arg(0);
    if (guarded.arg(2) != constant(guarded.dtype(), 0) || inside.has_load()) return std::nullopt;
    std::optional<Levels> levels = find(guarded.arg(1));
    if (!levels) return std::nullopt;
    const uint64_t vars =
        levels->zero.vars() | (levels->scale.defined() ? levels->scale.vars() : 0);
    if ((vars & inside.vars()) != 0) return std::nullopt;
    levels->inside = inside & levels->inside;
    return levels;
  }

  const Graph& graph_;
  int maps_ = 0;
};

}  // namespace

Levels Levels::at(std::span<const Expr> values) const {
  Levels moved = *this;
  for (Expr* part : {&moved.level, &moved.zero, &moved.scale, &moved.inside}) {
    if (part->defined()) *part = substitute(*part, values);
  }
  return moved;
}

std::optional<Levels> levels_of(const Graph& graph, Expr value) {
  return LevelFinder(graph).find(value);
}

}  // namespace tw
