#include <algorithm>
#include <numeric>

#include "expr/index.h"
#include "expr/traverse.h"
#include "graph/access.h"
#include "graph/rewriter.h"
#include "passes/narrow/levels.h"
#include "passes/narrow/narrow.h"
#include "passes/narrow/operands.h"
#include "passes/patterns.h"

namespace tw {
namespace {

/// So many products of two bytes, less their zero points, fit int32.
constexpr int64_t kDeepestExactSum = INT32_MAX / (255 * 255);
/// A shorter block is mostly scaling. A guess, and a whole word of 2-bit fields.
constexpr int64_t kShortestBlock = 16;
constexpr int64_t kBytesInWord = 4;

/// What was found in a sum, over the source graph. Variables are the node's, but for those of `a`.
struct QuantizedSum {
  Expr a_read;
  Levels a;  ///< Over the axes of the tensor that `a_read` reads.
  Levels b;
  int64_t block = 0;  ///< The terms that share scales and zero points, or 0 for all.
};

/// As a constant does, and the levels of float weights that the model quantises itself.
bool comes_from_constants(const Graph& graph, ValueId value, int maps = 6) {
  const Node& producer = graph.producer(value);
  return producer.as<Constant>() != nullptr ||
         (maps > 0 && is_map(producer) && std::ranges::all_of(producer.inputs, [&](ValueId input) {
            return comes_from_constants(graph, input, maps - 1);
          }));
}

/// Nothing if a scale or a zero point changes within a word. `is_too_deep` asks for blocks anyway.
std::optional<int64_t> block_length(const Indices& parameters, const Shape& space, int rank,
                                    bool is_too_deep) {
  const auto varies = [](const Indices& exprs, int first) {
    return std::ranges::any_of(exprs, [&](Expr expr) { return (expr.vars() >> first) != 0; });
  };
  if (!varies(parameters, rank) && !is_too_deep) return 0;
  if (std::ssize(space) != rank + 1) return std::nullopt;
  const int64_t depth = space.back().as_int().value();
  for (int64_t block = kLongestBlock; block >= kShortestBlock; block -= kShortestBlock) {
    if (depth % block != 0 || depth == block) continue;
    Indices in_blocks(rank + 1);
    in_blocks[rank] = var(rank, depth / block) * block + var(rank + 1, block);
    Indices moved = parameters;
    for (Expr& parameter : moved) parameter = substitute(parameter, in_blocks);
    if (!varies(moved, rank + 1)) return block;
  }
  return std::nullopt;
}

std::optional<QuantizedSum> match_quantized(const Graph& graph, const Node& node) {
  const auto* compute = node.as<Compute>();
  if (compute == nullptr || compute->reducer != Reducer::Sum || is_scheduled(node) ||
      compute->body.op() != Op::Mul)
    return std::nullopt;
  const Shape space = iteration_space(graph, node);
  const int rank = static_cast<int>(graph.type(node.outputs[0]).shape.size());
  const int column = innermost_axis(space, rank);
  const int64_t depth = product(compute->reduce_extents).as_int().value_or(0);
  if (column < 0 || depth < 2) return std::nullopt;
  const Expr term = body_over_values(node);
  const int a_side = term.arg(0).uses_var(column) ? 1 : 0;
  const Expr a_read = term.arg(a_side);
  if (!is_direct_load(a_read) || a_read.uses_var(column)) return std::nullopt;

  const auto a =
      levels_of(graph, graph.element(a_read.id(), vars_over(graph.type(a_read.id()).shape)));
  const auto b = a ? levels_of(graph, term.arg(1 - a_side)) : std::nullopt;
  if (!b || a->bits != 8 || b->inside != boolean(true) ||
      !comes_from_constants(graph, loads_in(b->level)[0].id()))
    return std::nullopt;

  const Levels read = a->at(a_read.args());
  Indices parameters = {read.zero, b->zero, read.scale, b->scale};
  std::erase(parameters, Expr());
  const bool is_float32 = term.dtype() == DType::F32;
  const std::optional<int64_t> block =
      block_length(parameters, space, rank, is_float32 && depth > kDeepestExactSum);
  if (!block || (*block > 0 && !is_float32)) return std::nullopt;
  return QuantizedSum{a_read, *a, *b, *block};
}

/// A's levels in the type that an instruction takes, and what that moves its zero point to.
std::pair<Expr, Expr> converted(const Levels& a, DType dtype) {
  if (dtype == DType::I16) {
    const Expr zero = int_constant(DType::I32, 0);
    return {cast(dtype, guard(a.inside, a.level - a.zero, zero)), zero};
  }
  const int shift = dtype == a.dtype ? 0 : dtype == DType::U8 ? 128 : -128;
  const Expr zero = shift == 0 ? a.zero : a.zero + shift;
  const Expr level = shift == 0 ? a.level.arg(0) : cast(dtype, a.level + shift);
  return {guard(a.inside, level, cast(dtype, zero)), zero};
}

/// Builds the nodes that replace one sum.
class IntegerGemmWriter {
 public:
  IntegerGemmWriter(const Graph& source, const Node& node, Rewriter& rewriter,
                    NarrowOperands& operands)
      : source_(source),
        node_(node),
        rewriter_(rewriter),
        operands_(operands),
        shape_(source.type(node.outputs[0]).shape),
        summed_(node.as<Compute>()->reduce_extents) {}

  void write(const QuantizedSum& sum, const DotInstruction* dot) {
    const auto [a_body, a_zero] = converted(sum.a, dot != nullptr ? dot->a : sum.a.dtype);
    Expr a_scale = sum.a.at(sum.a_read.args()).scale;
    // An infinite scale gives the model's sum terms of both signs, and so NaN.
    if (a_scale.defined() && !std::ranges::all_of(loads_in(a_scale), [&](Expr read) {
          return comes_from_constants(source_, read.id());
        }))
      a_scale = a_scale + a_scale * 0.0;
    scale_ = !a_scale.defined()      ? sum.b.scale
             : sum.b.scale.defined() ? a_scale * sum.b.scale
                                     : a_scale;
    scale_ = rewriter_.translate(scale_.defined() ? scale_ : constant(DType::F32, 1));
    a_zero_ = rewriter_.translate(substitute(a_zero, sum.a_read.args()));
    b_zero_ = rewriter_.translate(sum.b.zero);
    count_ = sum.block > 0 ? sum.block : product(summed_);
    add_operands(sum, rewriter_.translate(a_body));
    sum.block > 0 ? write_blocks(sum.block) : write_whole();
  }

 private:
  [[nodiscard]] int rank() const { return static_cast<int>(shape_.size()); }

  /// Fills the innermost summed axis up to whole words, where that takes no more than two copies.
  void add_operands(const QuantizedSum& sum, Expr a_body) {
    const Shape& a_shape = source_.type(sum.a_read.id()).shape;
    const int axis = innermost_axis(summed_, static_cast<int>(summed_.size()));
    const Expr term = var(rank() + axis, summed_[axis]);
    b_ = rewriter_.translate(sum.b.level);
    if (sum.b.bits == 8 && b_.uses_var(term.id()) &&
        NarrowOperands::can_pad(a_shape, sum.a_read.args(), term))
      summed_[axis] = ceil_div(summed_[axis], kBytesInWord) * kBytesInWord;
    const Expr padded = var(term.id(), summed_[axis]);
    const Indices a_at(sum.a_read.args().begin(), sum.a_read.args().end());
    a_ = cast(DType::I32, operands_.add(a_shape, a_body, a_at, term, padded, node_.origins));
    if (padded == term) return;
    const Indices axes = vars_in(b_);
    b_ = cast(DType::I32, operands_.add(extents_of(axes), with_axes(b_.arg(0), axes), axes, term,
                                        padded, node_.origins));
  }

  /// A node for the sum of `term` over its variables from `first` on, and the read of it.
  Expr sum_of(Expr term, int first, const Shape& extents) {
    Indices kept = vars_in(term);
    std::erase_if(kept, [&](Expr axis) { return axis.id() >= first; });
    std::ranges::sort(kept, {}, &Expr::id);
    Indices all = kept;
    for (const Expr axis : vars_over(extents, first)) all.push_back(axis);
    Graph& target = rewriter_.target();
    const Compute compute{with_axes(term, all), Reducer::Sum, extents};
    return target.element(target.add_compute(extents_of(kept), compute, node_.origins), kept);
  }

  /// What the zero points add to the sum of `a_ * b_` over the variables from `first` on.
  Expr correction(int first, const Shape& extents) {
    Expr total = int_constant(DType::I32, 0);
    if (a_zero_.as_int() != 0) total = sum_of(b_, first, extents) * -a_zero_;
    if (b_zero_.as_int() == 0) return total;
    Expr a_sum = sum_of(a_, first, extents);
    if (a_zero_.as_int() != 0) a_sum = a_sum - a_zero_ * count_;
    return total.is_const() ? a_sum * -b_zero_ : total + a_sum * -b_zero_;
  }

  /// Whether the parameters of A, which is all that can vary, are known at compile time.
  [[nodiscard]] bool is_static() {
    return std::ranges::all_of(loads_in(cast(DType::F32, a_zero_) * scale_), [&](Expr read) {
      return rewriter_.target().producer(read.id()).as<Constant>() != nullptr;
    });
  }

  /// A node of its own, if that will fold to a table.
  Expr stored(Expr value) {
    if (value.is_const() || !is_static()) return value;
    Indices axes = vars_in(value);
    std::ranges::sort(axes, {}, &Expr::id);
    Graph& target = rewriter_.target();
    return target.element(
        target.add_compute(extents_of(axes), {with_axes(value, axes)}, node_.origins), axes);
  }

  void write_whole() {
    const Expr offset = stored(correction(rank(), summed_));
    const bool is_scaled = source_.type(node_.outputs[0]).dtype == DType::F32;
    const Expr scale = is_scaled ? stored(scale_) : Expr();
    Graph& target = rewriter_.target();
    const ValueId sums =
        target.add_compute(shape_, {a_ * b_, Reducer::Sum, summed_}, node_.origins);
    const Expr exact = target.element(sums, vars_over(shape_)) + offset;
    rewriter_.set_compute(node_, {is_scaled ? cast(DType::F32, exact) * scale : exact});
  }

  void write_blocks(int64_t block) {
    const Shape summed = {summed_[0] / block, block};
    const Expr within = var(rank() + 1, block);
    Indices in_blocks(rank() + 1);
    in_blocks.back() = var(rank(), summed[0]) * block + within;
    for (Expr* part : {&a_, &b_, &a_zero_, &b_zero_, &scale_}) *part = substitute(*part, in_blocks);
    const Expr offset = correction(rank() + 1, {block});
    Expr term = a_ * b_;
    if (offset.as_int() != 0) term = term + select(eq(within, 0), offset, 0);
    rewriter_.set_compute(node_, {cast(DType::F32, term) * scale_, Reducer::Sum, summed});
  }

  const Graph& source_;
  const Node& node_;
  Rewriter& rewriter_;
  NarrowOperands& operands_;
  Shape shape_;
  Shape summed_;
  Expr count_;  ///< The terms of a block or of the whole sum, before any padding.
  // Over the target's values.
  Expr a_, b_, a_zero_, b_zero_, scale_;
};

}  // namespace

Graph integer_gemms(const Graph& graph, DotSet dots, bool takes_blocks) {
  Rewriter rewriter(graph,
                    [=](const Graph& body) { return integer_gemms(body, dots, takes_blocks); });
  NarrowOperands operands(rewriter.target());
  return rewriter.run([&](const Node& node) {
    const std::optional<QuantizedSum> sum = match_quantized(graph, node);
    if (!sum || (sum->block > 0 && !takes_blocks)) return false;
    IntegerGemmWriter(graph, node, rewriter, operands)
        .write(*sum, dots.fastest(sum->a.dtype, sum->b.dtype, sum->b.bits));
    return true;
  });
}

}  // namespace tw
