#include "support/random_attention.h"

#include <algorithm>
#include <cmath>

#include "ops/attention.h"
#include "ops/elementwise.h"
#include "ops/matmul.h"
#include "ops/slicing.h"
#include "support/check_model.h"
#include "support/compare.h"

namespace tw::test {

RandomAttention::RandomAttention(Random& random)
    : groups(random.pick({1, 2})),
      heads(groups * random.pick({1, 1, 3})),
      depth(random.pick({4, 20, 32, 64})),
      columns(random.pick({depth, depth, int64_t{7}})),
      mask(static_cast<Mask>(random.below(static_cast<int>(Mask::Count)))) {
  Builder builder;
  const Expr batch = symbol("N");
  const Expr steps = symbol("S");
  const Expr past = symbol("P");
  const auto input = [&](const char* name, Shape shape) {
    return builder.input(name, {DType::F32, std::move(shape)});
  };
  const auto with_past = [&](const char* name, const char* old_name, int64_t width) {
    const Value now = input(name, {batch, groups, steps, width});
    return ops::concat({input(old_name, {batch, groups, past, width}), now}, 2);
  };
  const Value query = input("q", {batch, heads, steps, depth});
  const Value key = with_past("k", "past_k", depth);
  const Value value = with_past("v", "past_v", columns);
  const Value lengths = builder.input("lengths", {DType::I64, {batch}});
  const Value given = input("bias", {batch, 1, steps, past + steps});

  const double penalty = random.pick({-1e4, -3.4028235e38, double{-INFINITY}, double{-INFINITY}});
  const Value rule = builder.compute(given.shape(), [&](const Indices& i) {
    const Expr behind = i[2] + past - i[3];
    const Expr is_seen = mask == Mask::Lengths  ? lt(cast(DType::I64, i[3]), lengths(i[0]))
                         : mask == Mask::Causal ? le(0, behind)
                                                : le(0, behind) & lt(behind, 9);
    return select(is_seen, constant(DType::F32, 0), penalty);
  });
  const int zeros = random.below(3);
  const ops::Attention attention = ops::attend(query, key, value,
                                               {.softcap = random.one_in(4) ? 3.0 : 0.0,
                                                .bias = mask == Mask::None    ? Value()
                                                        : mask == Mask::Given ? given
                                                                              : rule,
                                                .zero_masked_rows = zeros == 1});
  const Value numbers =
      ops::map(attention.weights, [](Expr w) { return select(ne(w, w), 0.0, w); });
  builder.output("y",
                 ops::merge_heads(zeros == 2 ? ops::matmul(numbers, ops::repeat_heads(value, heads))
                                             : attention.output));
  graph = builder.finish();
}

Tensors RandomAttention::request(Random& random, int64_t steps, int64_t past) const {
  const int64_t batch = random.pick({1, 2});
  const auto floats = [&](Dims dims) { return random.tensor(DType::F32, std::move(dims), 2); };
  // A sample may have no key at all.
  Dims lengths(batch);
  for (int64_t& length : lengths) length = random.one_in(4) ? 0 : random.between(0, past + steps);
  Tensors tensors = {
      floats({batch, heads, steps, depth}),   floats({batch, groups, steps, depth}),
      floats({batch, groups, past, depth}),   floats({batch, groups, steps, columns}),
      floats({batch, groups, past, columns}), ints({batch}, lengths),
      floats({batch, 1, steps, past + steps})};
  for (float& bias : tensors.back().as<float>()) bias = bias > 0 ? -INFINITY : bias;
  if (random.one_in(2)) {
    Tensor& spoilt = tensors[random.below(5)];
    if (spoilt.size() > 0)
      spoilt.as<float>()[spoilt.size() - 1 - random.below(std::min<int64_t>(spoilt.size(), 200))] =
          NAN;
  }
  return tensors;
}

}  // namespace tw::test
