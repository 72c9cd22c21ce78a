// The text form of expressions, which graph/parse.cpp reads back:
//
//     (t0 = $0[i0,i1*2+1] - 0.5; select(t0 < 0.0, exp(t0), float32(i1)))
//
// `$0[...]` is a Load, `i0` a variable and a type's name a cast. A large subexpression that occurs
// more than once is bound to a name, so the text grows no faster than the expression.

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <unordered_map>

#include "base/text.h"
#include "expr/expr.h"
#include "expr/syntax.h"
#include "expr/traverse.h"

namespace tw {
namespace {

/// Shared subexpressions of more operations and operands than this get a name.
constexpr int kMaxRepeatedSize = 7;

constexpr int kPrefixLevel = 7;

std::span<const Expr> printed_operands(Expr expr) {
  return expr.op() == Op::Var ? std::span<const Expr>() : expr.args();
}

/// `-term`, if `term` is a term of a polynomial with a negative coefficient.
Expr negated_term(Expr term) {
  const Expr coefficient = term.op() == Op::Mul ? term.arg(1) : term;
  const int64_t value = coefficient.as_int().value_or(0);
  return term.dtype() == DType::Index && value < 0 && value != INT64_MIN ? -term : Expr();
}

class ExprPrinter {
 public:
  explicit ExprPrinter(std::string& out) : out_(out) {}

  void print_root(Expr root) {
    visit(root, [&](Expr expr) {
      for (const Expr operand : printed_operands(expr)) ++uses_[operand];
      return expr.op() != Op::Var;
    });
    bind_shared(root);
    print(root, 0);
    if (!names_.empty()) out_ += ')';
  }

 private:
  /// Prints the bindings that `expr` needs, and returns the size that it is then printed at.
  int bind_shared(Expr expr) {
    if (const auto found = sizes_.find(expr); found != sizes_.end()) return found->second;
    int size = 1;
    for (const Expr operand : printed_operands(expr)) size += bind_shared(operand);
    if (size > kMaxRepeatedSize && uses_[expr] > 1) {
      const int name = static_cast<int>(names_.size());
      out_ += cat(name == 0 ? "(t" : "t", name, " = ");
      print(expr, 0);
      out_ += "; ";
      names_[expr] = name;
      size = 1;
    }
    return sizes_[expr] = size;
  }

  /// Adds parentheses around an operator that binds less tightly than `level`.
  void print(Expr expr, int level) {
    const auto* infix = std::ranges::find(kInfixOperators, expr.op(), &InfixOperator::op);
    if (const auto found = names_.find(expr); found != names_.end()) {
      out_ += cat('t', found->second);
    } else if (infix == kInfixOperators.end()) {
      print_prefix(expr);
    } else if (infix->level < level) {
      out_ += '(';
      print_infix(expr, *infix);
      out_ += ')';
    } else {
      print_infix(expr, *infix);
    }
  }

  void print_infix(Expr expr, const InfixOperator& infix) {
    const Expr subtracted = expr.op() == Op::Add ? negated_term(expr.arg(1)) : Expr();
    const std::string_view gap = expr.dtype() == DType::Index ? "" : " ";
    print_operand(expr.arg(0), expr.arg(1), infix.level);
    out_ += cat(gap, subtracted.defined() ? "-" : infix.spelling, gap);
    print_operand(subtracted.defined() ? subtracted : expr.arg(1), expr.arg(0), infix.level + 1);
  }

  /// A constant takes its type from the other operand, so it needs none of its own.
  void print_operand(Expr operand, Expr other, int level) {
    if (operand.is_const() && !other.is_const()) {
      out_ += literal_text(operand.dtype(), operand.value());
    } else {
      print(operand, level);
    }
  }

  void print_prefix(Expr expr) {
    const DType dtype = expr.dtype();
    switch (expr.op()) {
      case Op::Const: {
        const std::string text = literal_text(dtype, expr.value());
        out_ += dtype == DType::Index || dtype == DType::Bool ? text : cat(dtype, '(', text, ')');
        return;
      }
      case Op::Symbol:
        out_ += is_plain_symbol_name(expr.name()) ? cat(expr.name()) : quote(expr.name());
        return;
      case Op::Var: out_ += cat('i', expr.id()); return;
      case Op::Load: return print_list(cat('$', expr.id(), '['), expr, ",", "]");
      case Op::Neg:
      case Op::Not:
        out_ += expr.op() == Op::Neg ? '-' : '~';
        return print(expr.arg(0), kPrefixLevel);
      case Op::Cast: return print_list(cat(dtype, '('), expr, "", ")");
      case Op::Bitcast: return print_list(cat("bitcast(", dtype, ", "), expr, "", ")");
      case Op::CheckedIndex:
      case Op::CheckedDivisor:
        return print_list(cat(name_of(expr.op()), '(', quote(expr.name()), ", "), expr, ", ", ")");
      default: return print_list(cat(name_of(expr.op()), '('), expr, ", ", ")");
    }
  }

  void print_list(std::string_view open, Expr expr, std::string_view separator,
                  std::string_view close) {
    out_ += open;
    for (int i = 0; i < std::ssize(expr.args()); ++i) {
      if (i > 0) out_ += separator;
      print_operand(expr.arg(i), expr.arg(is_binary(expr.op()) ? 1 - i : i), 0);
    }
    out_ += close;
  }

  std::string& out_;
  std::unordered_map<Expr, int> uses_;
  std::unordered_map<Expr, int> sizes_;
  std::unordered_map<Expr, int> names_;
};

}  // namespace

std::string literal_text(DType dtype, Scalar value) {
  if (dtype == DType::Bool) return value.as_int() != 0 ? "true" : "false";
  if (!is_float(dtype)) return cat(value.as_int());
  // Single precision's shortest digits will do if they survive being read as a double.
  std::array<char, 32> digits{};
  char* end = std::to_chars(digits.begin(), digits.end(),
                            static_cast<float>(round_to(DType::F32, value.as_float())))
                  .ptr;
  double read = 0;
  std::from_chars(digits.data(), end, read);
  const bool survives = dtype != DType::F64 && round_to(dtype, read) == value.as_float();
  const std::string text = survives ? std::string(digits.data(), end) : cat(value.as_float());
  return text.find_first_of(".en") == std::string::npos ? text + ".0" : text;
}

bool is_plain_symbol_name(std::string_view name) {
  const auto is_digit = [](unsigned char letter) { return std::isdigit(letter) != 0; };
  const auto is_word = [](unsigned char letter) {
    return std::isalnum(letter) != 0 || letter == '_';
  };
  if (name.empty() || is_digit(name[0]) || !std::ranges::all_of(name, is_word)) return false;
  const bool numbered = name.size() > 1 && std::ranges::all_of(name.substr(1), is_digit);
  if (numbered && (name[0] == 'i' || name[0] == 't')) return false;
  return name != "true" && name != "false" && name != "inf" && name != "nan";
}

void append(std::string& out, Expr expr) {
  if (expr.defined()) {
    ExprPrinter(out).print_root(expr);
  } else {
    out += '?';
  }
}

}  // namespace tw
