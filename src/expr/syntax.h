#pragma once

#include <array>
#include <string>
#include <string_view>

#include "expr/op.h"

namespace tw {

// What the printer and the parser of the text form agree on.

struct InfixOperator {
  Op op;
  std::string_view spelling;
  int level;  ///< Higher binds more tightly. All associate to the left.
};

inline constexpr auto kInfixOperators = std::to_array<InfixOperator>({
    {Op::Or, "|", 1},
    {Op::Xor, "^", 2},
    {Op::And, "&", 3},
    {Op::Eq, "==", 4},
    {Op::Lt, "<", 4},
    {Op::Le, "<=", 4},
    {Op::Add, "+", 5},
    {Op::Sub, "-", 5},
    {Op::Mul, "*", 6},
    {Op::Div, "/", 6},
    {Op::Mod, "%", 6},
});

/// A value without its type: `3`, `0.1`, `2.0`, `-inf` or `true`.
[[nodiscard]] std::string literal_text(DType dtype, Scalar value);

/// Whether a symbol's name is written without quotes, being a word that means nothing else.
[[nodiscard]] bool is_plain_symbol_name(std::string_view name);

}  // namespace tw
