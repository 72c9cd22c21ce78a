#pragma once

#include <string>
#include <vector>

#include "custom/evaluator.h"

namespace tw::custom {

/// The variables of a statement: those of its result, and then those of its reduction.
struct Space {
  Shape shape;
  Shape reduced;
  std::vector<std::string> names;  ///< One a variable.
};

/// Finds the range of each index of a tensor's statement, and defines it in `evaluator`.
///
/// A range is, in order of preference: the one that is written; the size of the axes that the index
/// subscripts alone, which must agree; or the longest that keeps subscripts such as `2 * i + k` in
/// their tensors. A read with an `else` counts only for the second, and only if no other does.
/// Throws Mistake.
[[nodiscard]] Space define_indices(const Statement& statement, Evaluator& evaluator);

}  // namespace tw::custom
