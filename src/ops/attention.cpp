#include "ops/attention.h"

#include <limits>

#include "ops/arguments.h"
#include "ops/elementwise.h"
#include "ops/matmul.h"
#include "ops/precision.h"
#include "ops/reduction.h"
#include "ops/scalar_math.h"
#include "ops/shape.h"
#include "ops/slicing.h"

namespace tw::ops {

Value split_heads(Value x, Expr heads) {
  expect_rank(x, 3, "a tensor of packed heads");
  const Expr width = x.dim(2) / max(heads, 1);
  x.builder().require(lt(0, heads) & eq(width * heads, x.dim(2)),
                      cat(x.dim(2), " features do not divide into ", heads, " heads"));
  return x.builder().compute({x.dim(0), heads, x.dim(1), width},
                             [&](const Indices& i) { return x(i[0], i[2], i[1] * width + i[3]); });
}

Value merge_heads(Value x) {
  const Expr width = x.dim(3);
  return x.builder().compute({x.dim(0), x.dim(2), x.dim(1) * width}, [&](const Indices& i) {
    return x(i[0], i[2] / width, i[1], i[2] % width);
  });
}

Value repeat_heads(Value x, Expr heads) {
  if (x.dim(1) == heads) return x;
  const Expr copies = heads / max(x.dim(1), 1);
  x.builder().require(eq(copies * x.dim(1), heads),
                      cat(heads, " heads are not a multiple of ", x.dim(1)));
  return x.builder().compute(replaced(x.shape(), 1, heads),
                             [&](const Indices& i) { return x(replaced(i, 1, i[1] / copies)); });
}

Attention attend(Value query, Value key, Value value, const AttentionOptions& options) {
  for (const Value operand : {query, key, value}) {
    expect_rank(operand, 4, "each of query, key and value");
    expect_float(operand, "each of query, key and value");
  }
  const DType dtype = working_type(query.dtype());
  const auto per_query_head = [&](Value x) { return repeat_heads(cast(dtype, x), query.dim(1)); };
  const Expr scale =
      options.scale ? constant(dtype, *options.scale) : 1.0 / sqrt(cast(dtype, query.dim(3)));

  Attention result;
  const Value products = matmul(cast(dtype, query), per_query_head(key), false, true);
  result.scaled = map(products, [&](Expr s) { return s * scale; });
  result.capped = result.scaled;
  if (options.softcap > 0) {
    result.capped =
        map(result.scaled, [&](Expr s) { return tanh(s / options.softcap) * options.softcap; });
  }
  result.biased = result.capped;
  if (options.bias.defined()) {
    result.biased = add(result.capped, broadcast_to(cast(dtype, options.bias), products.shape()));
  }
  result.weights = softmax(result.biased, {3});
  if (options.zero_masked_rows && options.bias.defined()) {
    const Value largest = reduce(Reducer::Max, result.biased, {3}, true);
    result.weights = map(result.weights, largest, [&](Expr weight, Expr top) {
      return select(eq(top, -std::numeric_limits<double>::infinity()), zero_of(dtype), weight);
    });
  }
  result.output = matmul(result.weights, per_query_head(value));
  return result;
}

Value rotate_pairs(Value x, Value cosines, Value sines, bool interleaved) {
  expect_rank(x, 4, "the rotated tensor");
  expect_float(x, "the rotated tensor");
  expect_rank(cosines, 3, "the table of cosines");
  const Expr pairs = cosines.dim(2);
  const Shape angles = {x.dim(0), x.dim(2), pairs};
  const DType wide = working_type(x.dtype());
  const Value cosine = broadcast_to(cast(wide, cosines), angles);
  const Value sine = broadcast_to(cast(wide, sines), angles);
  const Value front = cast(wide, slice_axis(x, 3, 0, pairs * 2));

  const Value rotated = x.builder().compute(front.shape(), [&](const Indices& i) {
    const Expr pair = interleaved ? i[3] / 2 : i[3] % pairs;
    const Expr side = interleaved ? i[3] % 2 : i[3] / pairs;
    const Expr partner = interleaved ? pair * 2 + 1 - side : (1 - side) * pairs + pair;
    const Expr cross = front(replaced(i, 3, partner)) * sine(i[0], i[2], pair);
    return cast(x.dtype(),
                front(i) * cosine(i[0], i[2], pair) + select(eq(side, 0), -cross, cross));
  });
  if (pairs * 2 == x.dim(3)) return rotated;
  return concat({rotated, slice_axis(x, 3, pairs * 2, x.dim(3) - pairs * 2)}, 3);
}

}  // namespace tw::ops
