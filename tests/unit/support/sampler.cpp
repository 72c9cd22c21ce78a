#include "support/sampler.h"

#include "expr/index.h"
#include "ops/elementwise.h"
#include "ops/scalar_math.h"
#include "ops/shape.h"

namespace tw::test {

using enum DType;

Sampler::Sampler(uint64_t seed)
    : random(seed),
      with_nans(random.one_in(8)),
      large(random.one_in(6)),
      batch(random.one_in(3) ? Expr(random.pick({1, 3, 16})) : symbol("N")) {}

int64_t Sampler::width() {
  if (large && random.one_in(3)) return random.pick({64, 100, 257, 1100});
  return random.pick({1, 2, 3, 5, 7, 8, 13, 16, 17, 32, 33, 48});
}

Shape Sampler::random_shape() {
  Shape shape = {batch};
  if (random.one_in(2))
    shape.push_back(random.one_in(2) ? symbol("T") : Expr(random.between(1, 9)));
  shape.emplace_back(width());
  return shape;
}

Item Sampler::input(DType dtype, const Shape& shape) {
  // A size that is derived from others cannot be fed, so the input is broadcast along it.
  Shape fed = shape;
  for (Expr& size : fed)
    size = size.is_const() || size == symbol("N") || size == symbol("T") ? size : 1;
  const Value value = builder.input(cat('x', builder.graph().inputs().size()), {dtype, fed});
  return {fed == shape ? value : ops::broadcast_to(value, shape), true};
}

Value Sampler::weights(const Dims& dims, double scale) {
  return builder.constant(random.tensor(F32, dims, scale));
}

Item Sampler::any() {
  return random.one_in(3) ? pool[random.below(std::ssize(pool))] : pool.back();
}

Item Sampler::any_exact() {
  const Item item = any();
  return item.exact ? item : input(random.pick({F32, I32, I64, U8}), item.value.shape());
}

Item Sampler::any_with_axes() {
  const Item item = any();
  return item.value.rank() > 0 ? item : input(F32, random_shape());
}

Value tame(Value x) {
  if (x.dtype() == F32 || x.dtype() == F64) return x;
  return ops::map(x, [](Expr v) { return clamp(cast(F32, v), -2, 2); });
}

Value Sampler::any_rows() {
  const Value x = ops::cast(F32, tame(any_with_axes().value));
  return x.rank() >= 2 && x.dim(-1).as_int().value_or(0) > 0 ? x : input(F32, random_shape()).value;
}

Item Sampler::partner(Value x, bool exact) {
  for (const Item& item : pool) {
    if (item.value.type() == x.type() && (item.exact || !exact) && random.one_in(2)) return item;
  }
  Shape shape = x.shape();
  shape.erase(shape.begin(), shape.begin() + random.between(0, x.rank()));
  for (Expr& size : shape) size = random.one_in(4) ? Expr(1) : size;
  const std::optional<Dims> dims = static_dims(shape);
  if (dims && !random.one_in(3)) return {builder.constant(random.tensor(x.dtype(), *dims)), true};
  return input(x.dtype(), shape);
}

Value activate(Value x, int kind) {
  return ops::map(x, [&](Expr v) {
    switch (kind) {
      case 0: return ops::relu(v);
      case 1: return ops::sigmoid(v);
      case 2: return tanh(v);
      case 3: return ops::gelu(v);
      case 4: return exp(min(v, 1));
      case 5: return log(abs(v) + 1);
      case 6: return sqrt(v * v + 0.5);
      case 7: return pow(clamp(v, -1, 1), 3);
      case 8: return unary(Op::Sin, v);
      default: return -v / 3;
    }
  });
}

}  // namespace tw::test
