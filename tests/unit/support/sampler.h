#pragma once

#include <vector>

#include "graph/builder.h"
#include "support/random.h"

namespace tw::test {

struct Item {
  Value value;
  bool exact = false;  ///< Every implementation gives the same bits.
};

/// A random graph under construction, and the source of operands for its next step.
/// Its inputs' symbolic sizes are N and T.
struct Sampler {
  explicit Sampler(uint64_t seed);

  int64_t width();
  Shape random_shape();
  /// A kind for `activate`.
  int activation() { return random.below(10); }

  Item input(DType dtype, const Shape& shape);
  Value weights(const Dims& dims, double scale);

  /// Mostly the latest value, so that chains form.
  Item any();
  Item any_exact();
  Item any_with_axes();
  /// A float32 tensor of rank 2 or more, whose last size is static.
  Value any_rows();
  /// Something of the same type that broadcasts to `x`.
  Item partner(Value x, bool exact);

  Random random;
  bool with_nans;
  bool large;  ///< Tensors may be large enough for several tiles of the usual size.
  Expr batch;
  Builder builder;
  std::vector<Item> pool;
};

/// `x` as a float32 or float64 of moderate size.
[[nodiscard]] Value tame(Value x);
[[nodiscard]] Value activate(Value x, int kind);

/// Adds a few nodes, and returns their result. A step that is listed twice is twice as likely.
using Step = Item (*)(Sampler&);
[[nodiscard]] std::vector<Step> operator_steps();
[[nodiscard]] std::vector<Step> layer_steps();
[[nodiscard]] std::vector<Step> irregular_steps();

}  // namespace tw::test
