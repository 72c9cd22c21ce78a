#pragma once

#include <map>
#include <optional>
#include <string>

#include "ops/arguments.h"

namespace tw::ops {

// Random tensors are pure functions of a stream, which library/random.h describes. A stateless
// operator makes its stream from a seed, and a stateful one from the request's key.

/// Thrown at the first stateful operator of a graph that has no key. Import it again with one.
struct NeedsRandomKey {};

/// Adds the key, which must be the graph's last input and its last variable.
[[nodiscard]] Value add_random_key(Builder& builder);
/// Adds the next request's key as the last output, and returns the variable's first value.
[[nodiscard]] Tensor finish_random_key(Value key);
/// The key for a loop's next iteration.
[[nodiscard]] Value next_iteration_key(Value key);

/// Gives each stateful operator of one import a stream of its own.
class RandomStreams {
 public:
  /// For the node that `builder` is at. `steps` are I64 scalars that count the iterations of the
  /// loops around it, unless the key does. Nodes with equal `own_seed`s draw equal values, and the
  /// same at every load.
  [[nodiscard]] Value next(Builder& builder, Value key, const std::vector<Value>& steps,
                           const std::vector<int64_t>& own_seed);
  [[nodiscard]] int64_t count() const { return count_; }

 private:
  std::map<std::string, int64_t> copies_;  ///< Inlining and unrolling repeat a node.
  int64_t count_ = 0;
};

/// The stream of TensorFlow's stateless operators for a vector of two integers.
[[nodiscard]] Value seed_stream(Value seed);

enum class Distribution : uint8_t { Uniform, Normal, TruncatedNormal };

/// In [0, 1), or with mean 0 and deviation 1 before any truncation.
[[nodiscard]] Value random_reals(Value stream, Distribution distribution, DType dtype,
                                 const Shape& shape);
/// `bounds` are two scalars, of which the second is excluded, or none for the type's whole range.
[[nodiscard]] Value random_integers(Value stream, DType dtype, const Shape& shape,
                                    const std::vector<Value>& bounds);
/// [rows, samples] of classes, for `logits` [rows, classes].
[[nodiscard]] Value random_classes(Value stream, Value logits, Expr samples, DType dtype);
/// Along the first axis.
[[nodiscard]] Value shuffle(Value stream, Value x);

}  // namespace tw::ops
