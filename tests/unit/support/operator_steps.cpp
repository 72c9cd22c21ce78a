// Steps of one ordinary operator each.

#include <algorithm>
#include <numeric>

#include "ops/elementwise.h"
#include "ops/gather.h"
#include "ops/normalization.h"
#include "ops/reduction.h"
#include "ops/shape.h"
#include "ops/slicing.h"
#include "support/sampler.h"

namespace tw::test {
namespace {

using enum DType;

Item smooth_unary(Sampler& s) { return {activate(tame(s.any().value), s.activation())}; }

Item smooth_binary(Sampler& s) {
  Value a = tame(s.any().value);
  Value b = s.partner(a, false).value;
  if (s.random.one_in(2)) std::swap(a, b);
  const Op op = s.random.pick({Op::Add, Op::Sub, Op::Mul, Op::Div, Op::Min, Op::Max});
  return {ops::map(a, b,
                   [&](Expr x, Expr y) { return binary(op, x, op == Op::Div ? abs(y) + 1 : y); })};
}

Item exact_operation(Sampler& s) {
  const Value a = s.any_exact().value;
  const Value b = s.partner(a, true).value;
  Op op =
      s.random.pick({Op::Add, Op::Sub, Op::Mul, Op::Div, Op::Mod, Op::Min, Op::Max, Op::And, Op::Or,
                     Op::Xor, Op::Shl, Op::Shr, Op::Lt, Op::Le, Op::Eq, Op::Neg, Op::Abs, Op::Not});
  if (is_float(a.dtype()))
    op = s.random.pick({Op::Add, Op::Min, Op::Max, Op::Lt, Op::Eq, Op::Neg, Op::Floor, Op::Round});
  if (a.dtype() == Bool) op = s.random.pick({Op::And, Op::Or, Op::Xor, Op::Eq, Op::Not});
  return {ops::map(a, b,
                   [&](Expr x, Expr y) { return is_unary(op) ? unary(op, x) : binary(op, x, y); }),
          true};
}

Item change_type(Sampler& s) {
  const Value x = s.any_exact().value;
  const DType to = s.random.pick({Bool, I8, U8, I16, U16, I32, U32, I64, U64, F16, BF16, F32, F64});
  const Value result = ops::cast(to, x);
  return {is_float(to) ? ops::map(result, [](Expr v) { return clamp(v, -4, 4); }) : result, true};
}

Item choose(Sampler& s) {
  const Item a = s.any();
  const Item b = s.partner(a.value, false);
  const Value condition = s.partner(s.input(Bool, a.value.shape()).value, true).value;
  return {ops::where(condition, a.value, b.value), a.exact && b.exact};
}

/// Computes with a shape as exporters do.
Item use_shape(Sampler& s) {
  const auto [x, exact] = s.any_with_axes();
  const Value sizes = ops::shape_of(x, I32);
  const Value rest =
      ops::reduce(Reducer::Product, ops::slice_axis(sizes, 0, 1, x.rank() - 1), {0}, true);
  if (s.random.one_in(2))
    return {
        ops::reshape(x, s.builder.sizes(ops::concat({ops::slice_axis(sizes, 0, 0, 1), rest}, 0))),
        exact};
  const Value y = tame(x);
  return {
      ops::map(y, ops::cast(y.dtype(), rest), [](Expr v, Expr count) { return v / (count + 1); })};
}

// Steps that move elements.

Item view(Sampler& s) {
  const auto [x, exact] = s.any_with_axes();
  const int axis = s.random.below(x.rank());
  Shape shape = x.shape();
  const int64_t size = shape[axis].as_int().value_or(0);
  switch (s.random.below(7)) {
    case 0: return {ops::move_axis(x, axis, s.random.below(x.rank())), exact};
    case 1: return {ops::reverse(x, {axis}), exact};
    case 2: {
      std::vector<ops::Slice> slices(x.rank());
      slices[axis] = {s.random.pick<Expr>({Expr(), 1, -2}),
                      s.random.pick<Expr>({Expr(), Expr(), -1}), s.random.pick({1, 1, 2, -1})};
      return {ops::strided_slice(x, slices), exact};
    }
    case 3: {
      std::vector<Expr> repeats(x.rank(), 1);
      repeats[axis] = s.random.between(2, 3);
      return {ops::tile(x, repeats), exact};
    }
    case 4:
      return {size > 0 ? ops::take(x, axis, s.random.below(size)) : ops::unsqueeze(x, {axis}),
              exact};
    default: break;
  }
  const int64_t factor = std::gcd(size, s.random.pick<int64_t>({2, 4, 6, 8}));
  if (size > 0 && factor > 1) {
    shape[axis] = size / factor;
    shape.insert(shape.begin() + axis + 1, factor);
  } else if (axis > 0) {
    shape[axis - 1] = shape[axis - 1] * shape[axis];
    shape.erase(shape.begin() + axis);
  }
  return {ops::reshape(x, shape), exact};
}

Item concatenate(Sampler& s) {
  Item first = s.any_with_axes();
  const int axis = s.random.below(first.value.rank());
  const bool stacked = s.random.one_in(3);
  const int function = first.value.dtype() == F32 && s.random.one_in(2) ? s.activation() : -1;
  std::vector<Value> parts = {first.value};
  for (int64_t more = s.random.between(1, 4); more > 0; --more) {
    Shape shape = first.value.shape();
    if (!stacked && s.random.one_in(2)) shape[axis] = s.random.between(1, 9);
    parts.push_back(s.random.one_in(4) ? first.value : s.input(first.value.dtype(), shape).value);
  }
  for (Value& part : parts) part = function < 0 ? part : activate(part, function);
  return {stacked ? ops::stack(parts, axis) : ops::concat(parts, axis),
          first.exact && function < 0};
}

Item pad(Sampler& s) {
  const auto [x, exact] = s.any_with_axes();
  const int axis = s.random.below(x.rank());
  std::vector<Expr> before(x.rank(), 0);
  std::vector<Expr> after(x.rank(), 0);
  before[axis] = s.random.between(0, 2);
  after[axis] = s.random.between(0, 3);
  using enum ops::PadMode;
  const bool can_fold = x.dim(axis).as_int().value_or(0) > 3;
  return {ops::pad(x, before, after,
                   can_fold ? s.random.pick({Constant, Edge, Reflect, Wrap}) : Constant),
          exact};
}

Item gather(Sampler& s) {
  Item table = s.any_with_axes();
  int axis = s.random.below(table.value.rank());
  if (table.value.dim(axis).as_int().value_or(0) == 0 || s.random.one_in(2)) {
    table = {s.weights({s.random.between(1, 40), s.width()}, 1), true};
    axis = 0;
  }
  const Shape shape = s.random.pick<Shape>({{s.batch}, {s.batch, 3}, {4}});
  const Value ids = ops::map(s.input(s.random.pick({I32, I64}), shape).value,
                             [&](Expr id) { return id % table.value.dim(axis); });
  return {ops::gather(table.value, ids, axis, ops::NegativeIndices::FromEnd), table.exact};
}

// Steps that reduce.

Item reduce(Sampler& s) {
  const auto [x, exact] = s.any_with_axes();
  ops::Axes axes = {s.random.below(x.rank())};
  if (axes[0] > 0 && s.random.one_in(4)) axes.push_back(s.random.below(axes[0]));
  const bool keep = s.random.one_in(2);
  const bool filled = std::ranges::all_of(axes, [&, x = x](int64_t axis) {
    return x.dim(static_cast<int>(axis)).as_int().value_or(0) > 0;
  });
  if (filled && exact && x.dtype() != Bool && s.random.one_in(5))
    return {ops::arg_extreme(Reducer::Max, x, axes[0], {}), true};
  if ((filled || !is_float(x.dtype())) && s.random.one_in(2))
    return {ops::reduce(s.random.pick({Reducer::Min, Reducer::Max}), x, axes, keep), exact};
  if (is_integer(x.dtype()))
    return {ops::reduce(s.random.pick({Reducer::Sum, Reducer::Product}), x, axes, keep), true};
  if (filled) return {ops::mean(tame(x), axes, keep)};
  if (s.random.one_in(4))
    return {activate(ops::cumulative(Reducer::Sum, tame(x), axes[0], false, false), 9)};
  return {
      ops::map(ops::reduce(Reducer::Sum, tame(x), axes, keep), [](Expr sum) { return sum / 64; })};
}

Item normalize(Sampler& s) {
  const Value x = s.any_rows();
  if (s.random.one_in(2))
    return {ops::softmax(x, {s.random.one_in(3) ? s.random.below(x.rank()) : -1})};
  const Dims features = {*x.dim(-1).as_int()};
  return {ops::layer_norm(x, x.rank() - 1, s.weights(features, 1), s.weights(features, 1), 0.1)};
}

}  // namespace

std::vector<Step> operator_steps() {
  return {smooth_unary,
          smooth_unary,
          smooth_binary,
          smooth_binary,
          smooth_binary,
          exact_operation,
          exact_operation,
          change_type,
          choose,
          use_shape,
          view,
          view,
          view,
          concatenate,
          pad,
          gather,
          reduce,
          reduce,
          normalize};
}

}  // namespace tw::test
