#include "backends/source/scalar_writer.h"

#include <algorithm>

#include "base/error.h"
#include "expr/index.h"
#include "expr/traverse.h"

namespace tw {
namespace {

/// The key of a buffer's address in `known_`.
Expr pointer_key(int buffer) { return load(buffer, DType::Index, {}); }

}  // namespace

void ScalarWriter::close(size_t scopes) {
  for (; scopes > 0; --scopes) {
    for (const Expr expr : scopes_.back().known) known_.erase(expr);
    variables_ -= scopes_.back().variables;
    const size_t start = scopes_.back().start;
    const bool is_empty = text_.find('\n', start) + 1 == text_.size();
    scopes_.pop_back();
    is_empty ? text_.resize(start) : line('}');
  }
}

void ScalarWriter::remember(Expr expr, std::string text) {
  if (!expr.is_const() && known_.emplace(expr, std::move(text)).second)
    scopes_.back().known.push_back(expr);
}

std::string ScalarWriter::define(const std::string& type, const std::string& text) {
  std::string name = cat('v', names_++);
  line("const ", type, ' ', name, " = ", text, ';');
  return name;
}

Expr ScalarWriter::index(const std::string& text, Expr extent) {
  const Expr variable = var(variables_++, extent);
  ++scopes_.back().variables;
  remember(variable, text);
  return variable;
}

Expr ScalarWriter::named(const std::string& text, DType dtype) {
  const Expr expr = load(kAccumulator - 1 - variables_++, dtype, {});
  ++scopes_.back().variables;
  remember(expr, text);
  return expr;
}

std::string ScalarWriter::count(Expr size) {
  if (!size.is_const() || *size.as_int() > kLargestNarrow) narrow_.push_back(size);
  return value(size);
}

/// A size that the absolute value of `index` never exceeds. Undefined if it depends on data.
Expr ScalarWriter::magnitude(Expr index) {
  if (const auto found = magnitudes_.find(index); found != magnitudes_.end()) return found->second;
  const auto of_operands = [&](Op op, int first, int second) {
    const Expr a = magnitude(index.arg(first));
    const Expr b = magnitude(index.arg(second));
    return a.defined() && b.defined() ? binary(op, a, b) : Expr();
  };
  Expr bound;
  switch (index.op()) {
    case Op::Const: bound = *index.as_int() == INT64_MIN ? Expr() : abs(index); break;
    case Op::Symbol: bound = index; break;
    case Op::Var: bound = index.arg(0); break;
    case Op::Add:
    case Op::Mul: bound = of_operands(index.op(), 0, 1); break;
    case Op::Div:
      bound = magnitude(index.arg(0));
      if (const Expr by = index.arg(1);
          bound.defined() && by.vars() == 0 && !by.has_load() && !by.has_check())
        bound = bound / max(by, 1) + 1;
      break;
    case Op::Mod: bound = magnitude(index.arg(1)); break;
    case Op::Min: {
      const bool is_natural = provably_le(0, index.arg(0)) && provably_le(0, index.arg(1));
      bound = of_operands(is_natural ? Op::Min : Op::Max, 0, 1);
      break;
    }
    case Op::Max: bound = of_operands(Op::Max, 0, 1); break;
    case Op::Select:
    case Op::Guard:
    case Op::CheckedIndex: bound = of_operands(Op::Max, 1, 2); break;
    default: break;
  }
  // A bound that does not fit even for small sizes is of no use, and products of such may overflow.
  if (bound.defined() && size_at(bound, 2) > kLargestNarrow) bound = {};
  return magnitudes_[index] = bound;
}

/// Whether to compute a subscript in 32 bits, which is faster on a GPU. Notes what that assumes.
bool ScalarWriter::is_narrow(Expr index) {
  const Expr bound = magnitude(index);
  if (bound.defined() && !bound.is_const() && std::ranges::count(narrow_, bound) == 0)
    narrow_.push_back(bound);
  return bound.defined();
}

std::string ScalarWriter::type_of(Expr expr) {
  return expr.dtype() == DType::Index && is_narrow(expr) ? "int" : spell_type(expr.dtype());
}

std::string ScalarWriter::pointer(int buffer) {
  if (const auto found = known_.find(pointer_key(buffer)); found != known_.end())
    return found->second;
  const Placement& place = context_.places[buffer];
  const Buffer& held = context_.buffers[buffer];
  const std::string type =
      cat(place.shared ? "SHARED " : "GLOBAL ", held.scope <= Scope::Weights ? "const " : "",
          stored_type(held.dtype), '*');
  const std::string name = cat('b', buffer);
  line(type, ' ', name, " = (", type, ")(", place.address, ");");
  remember(pointer_key(buffer), name);
  return name;
}

std::string ScalarWriter::value(Expr expr) {
  if (const auto found = known_.find(expr); found != known_.end()) return found->second;
  if (expr.dtype() == DType::F64 && !context_.has_float64) {
    throw UserError("the model computes in float64, which this device cannot",
                    "use --device cpu, or export the model in float32");
  }
  if (expr.is_const()) {
    if (expr.dtype() != DType::Index || !is_narrow(expr)) return spell_constant(expr);
    return *expr.as_int() < 0 ? cat('(', *expr.as_int(), ')') : cat(*expr.as_int());
  }
  std::string name = compute(expr);
  remember(expr, name);
  return name;
}

std::string ScalarWriter::compute(Expr expr) {
  const Op op = expr.op();
  TW_ASSERT(op != Op::Var && op != Op::Symbol, expr, " is not in scope");
  if (op == Op::Select || op == Op::Guard) return choose(expr);
  if (op == Op::CheckedIndex || op == Op::CheckedDivisor) return check(expr);
  if (op == Op::Load) {
    const std::string offset = value(expr.arg(0));
    // After a failed check there may be no element at all that is safe to read.
    const std::string unless_failed =
        expr.has_check() ? cat("failed ? ", spell_constant(Expr(expr.dtype(), {})), " : ") : "";
    return define(type_of(expr), cat(unless_failed, pointer(expr.id()), '[', offset, ']'));
  }
  std::vector<std::string> operands;
  bool narrow = expr.dtype() != DType::Index || is_narrow(expr);
  for (const Expr arg : expr.args()) {
    operands.push_back(value(arg));
    narrow = narrow && (arg.dtype() != DType::Index || is_narrow(arg));
  }
  for (size_t i = 0; i < operands.size() && !narrow; ++i) {
    if (expr.args()[i].dtype() == DType::Index) operands[i].insert(0, "(i64)");
  }
  return define(type_of(expr), spell_operation(expr, operands, narrow ? "int" : "i64"));
}

std::string ScalarWriter::choose(Expr expr) {
  const std::string condition = value(expr.arg(0));
  const bool is_safe = std::ranges::all_of(expr.args().subspan(1), [&](Expr arm) {
    return known_.contains(arm) || (!arm.has_load() && !arm.has_check());
  });
  if (expr.op() == Op::Select || is_safe) {
    const std::string if_true = value(expr.arg(1));
    return define(type_of(expr), cat(condition, " ? ", if_true, " : ", value(expr.arg(2))));
  }
  std::string name = cat('v', names_++);
  line(type_of(expr), ' ', name, ';');
  for (const int arm : {1, 2}) {
    open(arm == 1 ? cat("if (", condition, ')') : "else");
    line(name, " = ", value(expr.arg(arm)), ';');
    close();
  }
  return name;
}

/// A thread cannot stop, since others wait for it at barriers. It reports, and goes on with 0.
std::string ScalarWriter::check(Expr expr) {
  std::vector<Expr>& checks = *context_.checks;
  const auto number = std::ranges::find(checks, expr) - checks.begin();
  if (number == std::ssize(checks)) checks.push_back(expr);
  may_fail_ = true;

  const bool is_index = expr.op() == Op::CheckedIndex;
  const std::string operand = value(expr.arg(0));
  const std::string lowest = is_index ? value(expr.arg(1)) : "0";
  const std::string extent = is_index ? value(expr.arg(2)) : "0";
  const std::string fails =
      define("bool", is_index ? cat(operand, " < ", lowest, " || ", operand, " >= ", extent)
                              : cat(operand, " == 0"));
  open("if (", fails, ')');
  line("report(", context_.fault_record, ", ", number + 1, ", ", operand, ", ", lowest, ", ",
       extent, ", ", value(expr.args().back()), ");");
  line("failed = true;");
  close();
  return define(type_of(expr), cat(fails, " ? 0 : ", operand));
}

int64_t size_at(Expr size, int64_t value) {
  return replace_symbols(size, [&](Expr) { return Expr(value); }).as_int().value_or(value);
}

Expr combine(Reducer reducer, Expr sum, Expr term) {
  if (reducer == Reducer::Sum && term.op() == Op::Mul && is_float(term.dtype()))
    return fma(term.arg(0), term.arg(1), sum);
  return binary(combiner_of(reducer), sum, term);
}

std::vector<Store> stores_at(const Stage& stage, const Indices& point, Expr reduced) {
  std::vector<Store> stores;
  for (const Store& store : stage.stores) {
    const Expr value = replace_loads(substitute(store.value, point), [&](Expr read) {
      return read.id() == kAccumulator ? reduced : read;
    });
    stores.push_back({store.buffer, substitute(store.offset, point), value});
  }
  return stores;
}

}  // namespace tw
