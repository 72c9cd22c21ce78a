#pragma once

#include <vector>

#include "graph/builder.h"

namespace tw::ops {

// A body gets a builder of its own, and reads outer tensors through `Builder::capture`.
// A loop's body may be called more than once: each carried size that turns out to change becomes a
// symbol, and the body is built again.

/// What one pass through a loop's body gives.
struct Iteration {
  std::vector<Value> carried;
  std::vector<Value> slices;  ///< Each is stacked along a new first axis.
  Value again;                ///< A Bool of one element. `repeat` ignores it.
};

/// Runs `body` while its flag holds, starting with `enter`.
/// Returns the last carried values, and then the stacks.
[[nodiscard]] std::vector<Value> loop_while(
    Value enter, const std::vector<Value>& initial,
    FunctionRef<Iteration(Builder& inner, const std::vector<Value>& carried)> body);

/// The same for `count` iterations. `step` is an int64 scalar that counts from 0.
[[nodiscard]] std::vector<Value> repeat(
    Builder& builder, Expr count, const std::vector<Value>& initial,
    FunctionRef<Iteration(Builder& inner, Value step, const std::vector<Value>& carried)> body);

/// The `step` of `repeat` as a subscript in [0, count), from the other end if `backwards`.
[[nodiscard]] Expr step_subscript(Value step, Expr count, bool backwards = false);

/// The results of one of two bodies. A `condition` that is known picks its body at once, and one
/// whose bodies differ in rank or element type throws NeedsSpecialization.
[[nodiscard]] std::vector<Value> branch(Value condition,
                                        FunctionRef<std::vector<Value>(Builder& inner)> if_true,
                                        FunctionRef<std::vector<Value>(Builder& inner)> if_false);

}  // namespace tw::ops
