#include "passes/rules.h"

#include <array>
#include <cmath>
#include <set>

#include "base/expr_scope.h"
#include "base/text.h"

namespace tw {
namespace {

using enum Fidelity;

constexpr int kRuleTypes = static_cast<int>(DType::F64) + 1;

struct Wildcards {
  explicit Wildcards(DType dtype)
      : x(load(0, dtype, {})),
        y(load(1, dtype, {})),
        p(load(2, DType::Bool, {})),
        c(load(kFirstConstantWildcard, dtype, {})),
        d(load(kFirstConstantWildcard + 1, dtype, {})) {}

  Expr x, y;  ///< Anything.
  Expr p;     ///< Any condition.
  Expr c, d;  ///< Any constants.
};

bool has_normal_reciprocal(Expr c) {
  const double limit = c.dtype() == DType::F16 ? 0x1p13 : 0x1p100;
  const double magnitude = std::fabs(c.value().as_float());
  return magnitude >= 1 / limit && magnitude <= limit;
}

bool has_exact_reciprocal(Expr c) {
  int exponent = 0;
  return has_normal_reciprocal(c) && std::fabs(std::frexp(c.value().as_float(), &exponent)) == 0.5;
}

bool is_half_float(DType dtype) { return dtype == DType::F16 || dtype == DType::BF16; }

/// The steps that stand for one operation on 16-bit floats are taken in float32, and round once.
Expr widened(Expr x) { return is_half_float(x.dtype()) ? cast(DType::F32, x) : x; }

std::vector<Rule> number_rules(DType dtype) {
  const auto [x, y, p, c, d] = Wildcards(dtype);
  const Expr w = widened(x);
  // clang-format off
  return {
      {"mul-one",        x * 1,               x},
      {"div-one",        x / 1,               x},
      {"sub-zero",       x - 0,               x},
      {"neg-neg",        -(-x),               x},
      {"add-neg",        x + (-y),            x - y},
      {"sub-neg",        x - (-y),            x + y},
      {"mul-neg-neg",    (-x) * (-y),         x * y},
      {"mul-neg-const",  (-x) * c,            x * (-c)},
      {"abs-abs",        abs(abs(x)),         abs(x)},
      {"min-self",       min(x, x),           x},
      {"max-self",       max(x, x),           x},
      {"min-min",        min(min(x, c), d),   min(x, min(c, d))},
      {"max-max",        max(max(x, c), d),   max(x, max(c, d))},
      {"min-highest",    min(x, Expr(dtype, highest(dtype))), x},
      {"max-lowest",     max(x, Expr(dtype, lowest(dtype))),  x},
      {"pow-zero",       pow(x, 0),           constant(dtype, 1)},
      {"pow-one",        pow(x, 1),           x},
      {"pow-two",        pow(x, 2),           x * x,                  Rounding},
      {"pow-three",      pow(x, 3),           cast(dtype, w * w * w), Rounding},
      {"select-in-then", select(p, select(p, x, c), y),  select(p, x, y)},
      {"select-in-else", select(p, x, select(p, c, y)),  select(p, x, y)},
  };
  // clang-format on
}

std::vector<Rule> integer_rules(DType dtype) {
  const auto [x, y, p, c, d] = Wildcards(dtype);
  const Expr zero = constant(dtype, 0);
  // clang-format off
  return {
      {"add-zero",  x + 0,        x},
      {"mul-zero",  x * 0,        zero},
      {"sub-self",  x - x,        zero},
      {"mod-one",   x % 1,        zero},
      {"add-add",   (x + c) + d,  x + (c + d)},
      {"mul-mul",   (x * c) * d,  x * (c * d)},
      {"or-zero",   x | 0,        x},
      {"xor-zero",  x ^ 0,        x},
  };
  // clang-format on
}

// x / c becomes a product only where that is exact or goes straight into a smooth, bounded
// function whose own error is larger. Elsewhere the last bit could change what floor(x / c) is.
std::vector<Rule> float_rules(DType dtype) {
  const auto [x, y, p, c, d] = Wildcards(dtype);
  const Expr zero = constant(dtype, 0);
  const Expr infinity(dtype, highest(dtype));
  const Expr w = widened(x);
  const Expr root = select(eq(x, -infinity), widened(infinity), abs(sqrt(w)));
  const Expr fourth_power = cast(dtype, (w * w) * (w * w));
  const Fidelity in_approximation = is_half_float(dtype) ? Relaxed : Rounding;
  // clang-format off
  return {
      {"add-minus-zero",   x + -0.0,         x},
      {"mul-minus-one",    x * -1,           -x},
      {"abs-neg",          abs(-x),          abs(x)},
      {"floor-floor",      floor(floor(x)),  floor(x)},
      {"div-power-of-two", x / c,            x * (1 / c),        Exact,    has_exact_reciprocal},
      {"erf-div",          erf(x / c),       erf(x * (1 / c)),   in_approximation, has_normal_reciprocal},
      {"tanh-div",         tanh(x / c),      tanh(x * (1 / c)),  in_approximation, has_normal_reciprocal},
      {"pow-four",         pow(x, 4),        fourth_power,       Rounding},
      {"pow-minus-one",    pow(x, -1),       1 / x,              Rounding},
      {"pow-half",         pow(x, 0.5),      cast(dtype, root),  Rounding},
      {"pow-minus-half",   pow(x, -0.5),     cast(dtype, 1 / root), Rounding},
      {"div-const",        x / c,            x * (1 / c),        Relaxed,  has_normal_reciprocal},
      {"add-zero",         x + 0,            x,                  Relaxed},
      {"mul-zero",         x * 0,            zero,               Relaxed},
      {"sub-self",         x - x,            zero,               Relaxed},
      {"div-self",         x / x,            zero + 1,           Relaxed},
      {"add-add",          (x + c) + d,      x + (c + d),        Relaxed},
      {"mul-mul",          (x * c) * d,      x * (c * d),        Relaxed},
      {"log-exp",          log(exp(x)),      x,                  Relaxed},
      {"exp-log",          exp(log(x)),      x,                  Relaxed},
      {"log-exp-div",      log(exp(x) / y),  x - log(y),         Relaxed},
      {"mul-exp-exp",      exp(x) * exp(y),  exp(x + y),         Relaxed},
      {"mul-sqrt-sqrt",    sqrt(x) * sqrt(x), x,                 Relaxed},
  };
  // clang-format on
}

std::vector<Rule> boolean_rules() {
  const auto [x, y, p, c, d] = Wildcards(DType::Bool);
  // clang-format off
  return {
      {"select-as-is",   select(p, boolean(true), boolean(false)),  p},
      {"select-negated", select(p, boolean(false), boolean(true)),  ~p},
      {"xor-false",      x ^ boolean(false),                        x},
      {"xor-true",       x ^ boolean(true),                         ~x},
      {"eq-true",        eq(x, boolean(true)),                      x},
      {"eq-false",       eq(x, boolean(false)),                     ~x},
  };
  // clang-format on
}

/// Whether every value of type `narrow` is one of type `wide`.
bool holds_all(DType wide, DType narrow) {
  if (narrow == DType::Bool) return true;
  if (wide == DType::Bool || byte_size(wide) <= byte_size(narrow)) return false;
  return is_float(wide) || (!is_float(narrow) && (is_unsigned(narrow) || !is_unsigned(wide)));
}

/// A cast that loses nothing can be left out in front of another.
std::vector<Rule> cast_rules(DType to) {
  std::vector<Rule> rules;
  for (int pair = 0; pair < kRuleTypes * kRuleTypes; ++pair) {
    const auto from = static_cast<DType>(pair / kRuleTypes);
    const auto via = static_cast<DType>(pair % kRuleTypes);
    // A float that is too large for an integer type does not wrap as an integer does.
    const bool saturates = is_integer(from) && is_float(via) && is_integer(to) && to != from;
    if (via == from || via == to || !holds_all(via, from) || saturates) continue;
    const Expr x = load(0, from, {});
    rules.push_back({cat("cast-", from, "-via-", via), cast(to, cast(via, x)), cast(to, x)});
  }
  return rules;
}

std::vector<Rule> all_rules(DType dtype) {
  std::vector<Rule> rules = cast_rules(dtype);
  const auto add = [&](const std::vector<Rule>& more) {
    rules.insert(rules.end(), more.begin(), more.end());
  };
  if (dtype == DType::Bool) {
    add(boolean_rules());
  } else {
    add(number_rules(dtype));
    add(is_float(dtype) ? float_rules(dtype) : integer_rules(dtype));
  }
  return rules;
}

}  // namespace

const std::vector<Rule>& rules_for(DType dtype) {
  static const auto tables = [] {
    const ExprScope permanent(nullptr);
    std::array<std::vector<Rule>, static_cast<int>(DType::Index) + 1> all;
    for (int type = 0; type < kRuleTypes; ++type) all[type] = all_rules(static_cast<DType>(type));
    return all;
  }();
  return tables[static_cast<int>(dtype)];
}

std::vector<std::string> rewrite_names() {
  std::set<std::string> names;
  for (int type = 0; type < kRuleTypes; ++type) {
    for (const Rule& rule : rules_for(static_cast<DType>(type))) names.insert(rule.name);
  }
  return {names.begin(), names.end()};
}

}  // namespace tw
