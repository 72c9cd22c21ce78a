#pragma once

#include <optional>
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
/// An outer tensor at that subscript of `axis`, which is dropped, as a tensor of `inner`.
[[nodiscard]] Value step_slice(Builder& inner, Value sequence, int axis, Expr time);

/// Why an arm cannot take the shapes at hand, or nothing if `build` succeeds.
[[nodiscard]] std::optional<InvalidArguments> fault_of_arm(FunctionRef<void()> build);

// Two arms cannot be one Branch if either is invalid, or if their results differ in rank. The graph
// then holds one arm alone, and requires that `flag` takes it. These return which arm that is.

/// The arm for `flag == invalid` has this fault, which is thrown if that arm is the one taken.
[[nodiscard]] bool decide_flag(Value flag, bool invalid, const InvalidArguments& fault);
[[nodiscard]] bool decide_flag(Value flag, const TensorType& if_true, const TensorType& if_false);

/// The results of one of two bodies. A `condition` that is known picks its body at once.
[[nodiscard]] std::vector<Value> branch(Value condition,
                                        FunctionRef<std::vector<Value>(Builder& inner)> if_true,
                                        FunctionRef<std::vector<Value>(Builder& inner)> if_false);

}  // namespace tw::ops
