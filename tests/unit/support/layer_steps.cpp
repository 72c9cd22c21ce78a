// Steps that add the layers of real networks, for the passes and plans that look across nodes.

#include <cmath>

#include "ops/convolution.h"
#include "ops/elementwise.h"
#include "ops/matmul.h"
#include "ops/normalization.h"
#include "ops/pooling.h"
#include "ops/reduction.h"
#include "ops/shape.h"
#include "ops/slicing.h"
#include "support/sampler.h"

namespace tw::test {
namespace {

using enum DType;

Value matrix(Sampler& s, Expr rows, int64_t columns) {
  const int64_t depth = rows.value().as_int();
  const double scale = 1.5 / std::sqrt(depth);
  return s.random.one_in(4) ? ops::transpose(s.weights({columns, depth}, scale), {1, 0})
                            : s.weights({depth, columns}, scale);
}

Value dense(Sampler& s, Value x, int64_t units) {
  return ops::add(ops::matmul(x, matrix(s, x.dim(-1), units)), s.weights({units}, 0.5));
}

Value batch_norm(Sampler& s, Value x) {
  const Dims channels = {*x.dim(-1).as_int()};
  const Value variance = ops::map(s.weights(channels, 0.5), [](Expr v) { return v + 1; });
  return ops::batch_norm(x, x.rank() - 1, s.weights(channels, 1), s.weights(channels, 1),
                         s.weights(channels, 1), variance, 1e-3);
}

Item dense_layer(Sampler& s) {
  const Value y = dense(s, s.any_rows(), s.random.one_in(6) ? 130 : s.width());
  if (s.random.one_in(4)) s.pool.push_back({y});
  return {s.random.one_in(3) ? batch_norm(s, y) : y};
}

Item attention(Sampler& s) {
  const Value x = s.any_rows();
  const int64_t units = s.random.pick({5, 16});
  const Value query = dense(s, x, units);
  const Value key = dense(s, x, units);
  const Value scores = ops::map(ops::matmul(query, key, false, true), [](Expr v) { return v / 8; });
  return {ops::matmul(ops::softmax(scores, {-1}), dense(s, x, s.random.pick({units, s.width()})))};
}

Item image_layer(Sampler& s) {
  const bool wide = s.random.one_in(3);
  Value x = s.any_rows();
  if (wide || x.rank() != 4 || x.dim(1).as_int().value_or(0) < 3 ||
      x.dim(2).as_int().value_or(0) < 3) {
    const Expr height = s.random.one_in(4) ? symbol("T") : Expr(s.random.between(3, 13));
    x = s.input(F32, {wide ? Expr(s.random.between(1, 2)) : s.batch, height,
                      s.random.between(3, 13), wide ? 32 : s.random.pick({1, 3, 4, 8})})
            .value;
  }
  const int64_t depth = *x.dim(3).as_int();
  const bool may_fail = !x.dim(1).is_const();
  const int64_t taps = wide ? 3 : s.random.between(1, 3);
  ops::Window window{.padding = may_fail || s.random.one_in(2) ? ops::Padding::SameUpper
                                                               : ops::Padding::Explicit};
  if (!wide) window.strides = {s.random.between(1, 2), s.random.between(1, 2)};
  if (!wide && window.padding != ops::Padding::Explicit && s.random.one_in(4))
    window.dilations = {2, 1};
  const double scale = 1.5 / static_cast<double>(taps);
  switch (wide ? 0 : s.random.below(5)) {
    case 1:
      x = ops::depthwise_convolution(
          x, s.weights({taps, taps, depth, s.random.pick({1, 1, 2})}, scale), window);
      break;
    case 2: return {ops::max_pool(x, {taps, taps}, window)};
    case 3: return {ops::average_pool(x, {taps, taps}, window)};
    default: {
      const int64_t groups = !wide && depth % 2 == 0 && s.random.one_in(3) ? 2 : 1;
      const int64_t out = wide ? s.random.pick({32, 35}) : groups * s.random.pick({1, 3, 8, 16});
      x = ops::convolution(
          x, s.weights({taps, taps, depth / groups, out}, scale / std::sqrt(depth)), window);
    }
  }
  return {activate(s.random.one_in(2) ? batch_norm(s, x) : x, s.activation())};
}

/// Small networks side by side, over one tensor or over its slices.
Item towers(Sampler& s) {
  const Value x = s.any_rows();
  const int64_t slices = x.rank() > 2 ? x.dim(1).as_int().value_or(0) : 0;
  const bool sliced = slices >= 2 && slices <= 6;
  const Dims units = {s.random.pick<int64_t>({16, s.width()}), s.width()};
  const int kind = s.activation();
  std::vector<Value> results;
  for (int64_t tower = sliced ? slices : s.random.between(2, 5); tower-- > 0;) {
    const Value hidden = activate(dense(s, sliced ? ops::take(x, 1, tower) : x, units[0]),
                                  s.random.one_in(12) ? s.activation() : kind);
    if (s.random.one_in(12)) s.pool.push_back({hidden});
    results.push_back(dense(s, hidden, units[1]));
  }
  return {s.random.one_in(2) ? ops::concat(results, -1) : ops::stack(results, 1)};
}

/// An unrolled stack of gated layers.
Item recurrence(Sampler& s) {
  const int64_t steps = s.random.between(2, 5);
  std::vector<Value> sequence =
      ops::unstack(s.input(F32, {s.batch, steps, s.width()}).value, 1, steps);
  for (int64_t layers = s.random.between(1, 2); layers > 0; --layers) {
    const int64_t units = s.random.pick({7, 16, 64});
    const Expr depth = sequence[0].dim(-1);
    const std::vector<Value> w = {matrix(s, depth, units), matrix(s, units, units),
                                  matrix(s, depth, units), matrix(s, units, units)};
    Value state = ops::fill(s.builder, {s.batch, units}, constant(F32, 0));
    for (Value& x : sequence) {
      const auto gate = [&](int first) {
        return ops::add(ops::matmul(x, w[first]), ops::matmul(state, w[first + 1]));
      };
      x = state = ops::multiply(activate(gate(0), 1), activate(gate(2), 2));
    }
  }
  return {s.random.one_in(2) ? sequence.back() : ops::stack(sequence, 1)};
}

/// Convolutions in a row, with a residual, as rows of an image can be taken through depth-first.
Item image_block(Sampler& s) {
  const int64_t depth = s.random.pick({3, 8, 24});
  const int64_t hidden = s.with_nans ? 8 : s.random.pick({8, 20, 32});
  const Shape image = {s.random.pick<Expr>({1, 2}), s.random.between(5, s.large ? 40 : 14),
                       s.random.between(5, 14), depth};
  const bool channels_first = s.random.one_in(3);
  const auto outer = [&](Value x) { return channels_first ? ops::to_channels_first(x) : x; };
  const auto inner = [&](Value x) { return channels_first ? ops::to_channels_last(x) : x; };
  const auto convolve = [&](Value x, int64_t taps, int64_t out) {
    const int64_t in = *inner(x).dim(3).as_int();
    const Value filter = s.weights({taps, taps, in, out}, 1.5 / std::sqrt(in * taps * taps));
    return outer(ops::convolution(inner(x), filter, {.padding = ops::Padding::SameUpper}));
  };
  const Value x =
      s.input(F32, channels_first ? Shape{image[0], depth, image[1], image[2]} : image).value;
  Value y = activate(convolve(x, 1, hidden), s.activation());
  if (s.random.one_in(2)) {
    y = outer(ops::depthwise_convolution(inner(y), s.weights({3, 3, hidden, 1}, 0.5),
                                         {.padding = ops::Padding::SameUpper}));
  } else {
    y = convolve(y, 3, hidden);
  }
  if (s.random.one_in(5)) s.pool.push_back({y});
  return {ops::add(x, convolve(activate(y, s.activation()), 1, depth))};
}

/// One query against each of many candidates.
Item candidates(Sampler& s) {
  const Expr count = s.random.pick<Expr>({symbol("T"), 4, 9});
  const Value items = s.input(F32, {s.batch, count, s.random.pick({16, 21})}).value;
  const Value query = s.input(F32, {s.random.pick<Expr>({s.batch, 1}), 1, items.dim(2)}).value;
  std::vector<Value> parts = {ops::broadcast_to(query, items.shape()), items,
                              ops::multiply(query, items)};
  std::swap(parts[0], parts[s.random.below(3)]);
  const Value features = ops::concat(parts, 2);
  const bool flattened = s.random.one_in(2);
  return {dense(s,
                flattened ? ops::reshape(features, {s.batch * count, features.dim(2)}) : features,
                s.width())};
}

Item upsample(Sampler& s) {
  const int64_t depth = s.random.pick({1, 4, 9});
  const Value x = s.input(F32, {s.batch, s.random.between(1, 5), depth}).value;
  const ops::Window window{
      .strides = {s.random.between(1, 3)}, .before = {s.random.between(0, 1)}, .after = {0}};
  return {ops::transposed_convolution(x, s.weights({3, s.random.between(1, 9), depth}, 0.4), window,
                                      {x.dim(1) * window.strides[0]})};
}

/// A product of two activations, in any layout and over an axis of any size.
Item product_of_activations(Sampler& s) {
  const Value a = s.any_rows();
  const bool transpose_a = s.random.one_in(2);
  const bool transpose_b = s.random.one_in(2);
  const Expr depth = a.dim(transpose_a ? -2 : -1);
  const Expr columns = s.random.one_in(4) ? symbol("T") : Expr(s.width());
  Shape shape = a.shape();
  shape.resize(s.random.one_in(2) ? 0 : a.rank() - 2);
  shape.insert(shape.end(), {transpose_b ? columns : depth, transpose_b ? depth : columns});
  const DType dtype = s.random.pick({F32, F32, F32, F64});
  const Value sums =
      ops::matmul(ops::cast(dtype, a), s.input(dtype, shape).value, transpose_a, transpose_b);
  return {ops::map(sums, [&](Expr sum) { return sum / sqrt(cast(dtype, depth * 4 + 1)); })};
}

}  // namespace

std::vector<Step> layer_steps() {
  return {dense_layer, dense_layer, attention,  image_layer, towers,
          recurrence,  image_block, candidates, upsample,    product_of_activations};
}

}  // namespace tw::test
