// Steps that no ordinary operator makes, and those whose sizes or control flow depend on data.

#include "expr/index.h"
#include "ops/elementwise.h"
#include "ops/gather.h"
#include "ops/reduction.h"
#include "ops/search.h"
#include "ops/shape.h"
#include "ops/slicing.h"
#include "support/sampler.h"

namespace tw::test {
namespace {

using enum DType;

/// Any sum of variables, quotients and remainders.
Expr random_subscript(Random& random, const Indices& variables) {
  Expr sum = random.between(-2, 2);
  for (int64_t terms = random.between(1, 2); terms > 0; --terms) {
    const Expr variable = variables[random.below(std::ssize(variables))];
    const int64_t k = random.between(2, 4);
    sum = sum + random.pick({variable, variable, variable, -variable, variable * k, variable / k,
                             variable % k});
  }
  return sum;
}

/// Reads `x` anywhere, kept in range by wrapping, clamping or a guard.
Expr random_read(Random& random, Value x, const Indices& variables) {
  Indices at;
  Expr inside = boolean(true);
  for (const Expr size : x.shape()) {
    const Expr subscript = random_subscript(random, variables);
    const int method = size.as_int().value_or(0) > 0 ? random.below(3) : 0;
    if (method == 0) inside = inside & le(0, subscript) & lt(subscript, size);
    at.push_back(method == 0 ? subscript
                             : (method == 1 ? subscript % size : clamp(subscript, 0, size - 1)));
  }
  return guard(inside, x(at), constant(x.dtype(), 1));
}

Item random_expression(Sampler& s) {
  const Value a = ops::cast(F32, tame(s.any().value));
  const Value b = s.random.one_in(2) ? s.weights({s.width(), s.width()}, 1)
                                     : ops::cast(F32, tame(s.any().value));
  const Reducer reducer =
      s.random.pick({Reducer::None, Reducer::None, Reducer::Sum, Reducer::Sum, Reducer::Max});
  const Shape extents =
      reducer == Reducer::None ? Shape{} : s.random.pick<Shape>({{3}, {2, 3}, {9}, {20}});
  // The input defines the symbols.
  const Shape shape = s.input(Bool, s.random_shape()).value.shape();
  const Value result = s.builder.reduce(reducer, shape, extents, [&](Indices i, const Indices& k) {
    i.insert(i.end(), k.begin(), k.end());
    const Expr first = random_read(s.random, a, i);
    const Expr second = random_read(s.random, b, i);
    const Expr before = lt(random_subscript(s.random, i), s.random.between(0, 6));
    return s.random.pick({first, first * second, first * second, guard(before, first, second),
                          select(before, first, -second)});
  });
  return {reducer == Reducer::Sum ? activate(result, 9) : result};
}

/// Reads a tensor of another type where a gathered position says so, and only there.
Item masked_gather(Sampler& s) {
  const Item table = s.any_with_axes();
  Shape shape = table.value.shape();
  const int axis = s.random.below(table.value.rank());
  const Value ids = s.input(s.random.pick({I32, I64}), shape).value;
  return {s.builder.compute(shape,
                            [&](Indices at) {
                              const Expr id = cast(Index, ids(at));
                              at[axis] = checked_index(id, 0, shape[axis], 0, "masked gather");
                              return guard(le(0, id) & lt(id, shape[axis]), table.value(at),
                                           constant(table.value.dtype(), 0));
                            }),
          table.exact};
}

Item compress(Sampler& s) {
  const auto [x, exact] = s.any_with_axes();
  const int axis = s.random.below(x.rank());
  return {ops::compress(x, s.input(Bool, {x.dim(axis)}).value, axis), exact};
}

Item slice_at_fed_size(Sampler& s) {
  const auto [x, exact] = s.any_with_axes();
  const Value fed = ops::map(s.input(I64, {}).value, [](Expr end) { return end % 10; });
  std::vector<ops::Slice> slices(x.rank());
  slices[s.random.below(x.rank())].end = s.builder.sizes(fed, true)[0];
  return {ops::strided_slice(x, slices), exact};
}

Item sort(Sampler& s) {
  const Value x = s.input(I32, s.random_shape()).value;
  const ops::Ranked ranked = ops::top_k(x, min(x.dim(-1), 3), -1, true);
  return {s.random.one_in(2) ? ranked.values : ranked.positions, true};
}

/// Mixes a value with one from outside, inside a loop or branch.
Value inner_step(Sampler& s, Builder& body, Value state, Value outer) {
  const Value mixed = activate(ops::add(state, body.capture(outer)), s.random.pick({1, 2}));
  return mixed.rank() > 0 && s.random.one_in(2) ? ops::softmax(mixed, {-1}) : mixed;
}

Item loop(Sampler& s) {
  const Value x = tame(s.any().value);
  const Value outer = s.partner(x, false).value;
  const Value count = ops::map(s.input(I64, {}).value, [](Expr n) { return n % 4; });
  const auto is_positive = [](Value n) { return ops::map(n, [](Expr v) { return lt(0, v); }); };

  Builder body(&s.builder);
  const Value state = body.input("state", x.type());
  const Value left = ops::map(body.input("left", count.type()), [](Expr n) { return n - 1; });
  const Value next = inner_step(s, body, state, outer);
  for (const Value result : {is_positive(left), next, left, s.random.one_in(2) ? state : next})
    body.output("result", result);

  std::vector<Value> inputs = {is_positive(count), x, count};
  inputs.insert(inputs.end(), body.captured().begin(), body.captured().end());
  TensorType stacked = x.type();
  stacked.shape.insert(stacked.shape.begin(), s.builder.fresh_symbol());
  const std::vector<Value> results =
      s.builder.add(Loop{std::make_shared<const Graph>(body.finish()), 2}, inputs,
                    {x.type(), count.type(), stacked});
  return {results[s.random.pick({0, 2})]};
}

Item branch(Sampler& s) {
  const Value x = tame(s.any().value);
  const Value outer = s.partner(x, false).value;
  const auto arm = [&] {
    Builder body(&s.builder);
    const Value state = body.input("x", x.type());
    const Value other = body.input("other", outer.type());
    body.output("y", s.random.one_in(3) ? state : inner_step(s, body, state, other));
    return std::make_shared<const Graph>(body.finish());
  };
  return {s.builder.add(Branch{arm(), arm()}, {s.input(Bool, {}).value, x, outer}, {x.type()})[0]};
}

}  // namespace

std::vector<Step> irregular_steps() {
  return {random_expression,
          random_expression,
          masked_gather,
          compress,
          slice_at_fed_size,
          sort,
          loop,
          branch};
}

}  // namespace tw::test
