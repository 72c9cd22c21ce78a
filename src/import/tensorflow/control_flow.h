#pragma once

#include "base/function_ref.h"
#include "import/tensorflow/importer.h"

namespace tw::tf {

// Loops and conditionals over items, whichever way the model spells them. Both carry the scope's
// variables along. The callbacks convert a part of the model into the scope that they are given.

/// Runs the arm that `selector` picks: a Bool (false is arm 0), or an integer, where one that is
/// out of range picks the last arm. If it is known, no other arm is converted.
[[nodiscard]] Items convert_choice(Scope& scope, Value selector, int arm_count,
                                   FunctionRef<Items(Scope&, int arm)> convert_arm);

/// `while (condition(state)) state = body(state)`. The callbacks are called several times.
///
/// Only what changes is carried, and only the sizes that change become symbols. A list that is
/// written once an iteration, at a counter, becomes a stacked output.
[[nodiscard]] Items convert_loop(Scope& scope, const Items& initial,
                                 FunctionRef<Value(Scope&, const Items&)> condition,
                                 FunctionRef<Items(Scope&, const Items&)> body);

/// Appends what `inner` has for each variable of `outer`.
void append_variables(const Scope& outer, const Scope& inner, Items& items);
/// Moves the last items back into the scope's variables.
void take_variables(Scope& scope, Items& items);

/// TensorFlow's truth of a tensor, as a Bool of rank 0: a nonzero scalar, or any non-empty array.
[[nodiscard]] Value truth_of(Value value);

/// The value of an integer or Bool tensor of one element, if it is a constant.
[[nodiscard]] std::optional<int64_t> known_integer(Value value);

/// `shape`, with the sizes left undefined that mean nothing outside `graph`.
[[nodiscard]] Shape outer_sizes(const Graph& graph, Shape shape);

}  // namespace tw::tf
