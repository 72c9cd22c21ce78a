#include "targets/gpu/routine_writer.h"

#include <algorithm>
#include <unordered_set>

#include "base/error.h"
#include "expr/index.h"
#include "expr/traverse.h"
#include "targets/gpu/scalar_text.h"

namespace tw::gpu {
namespace {

constexpr std::array kLanes = {".x", ".y", ".z", ".w"};

/// Stands for a buffer's address among the known values.
Expr pointer_key(int buffer) { return load(buffer, DType::Index, {}); }

/// The float `distance` elements after `read`.
Expr neighbour_of(Expr read, int distance) {
  return load(read.id(), read.dtype(), Indices{read.arg(0) + distance});
}

}  // namespace

RoutineWriter::RoutineWriter(KernelContext context) : context_(std::move(context)) {
  // More addresses than this would fill the registers, so each is fetched where it is used.
  constexpr size_t kMostPointersKept = 12;
  for (size_t i = 0; i < context_.sizes.size(); ++i) {
    static_cast<void>(is_narrow(context_.sizes[i]));
    remember(context_.sizes[i], define("int", cat("(int)args[", context_.first_size + i, ']')));
  }
  if (context_.places.size() > kMostPointersKept) return;
  for (int buffer = 0; buffer < std::ssize(context_.places); ++buffer) {
    if (!context_.places[buffer].address.empty()) pointer(buffer);
  }
}

void RoutineWriter::close() {
  for (const Expr expr : scopes_.back().known) known_.erase(expr);
  variables_ -= scopes_.back().variables;
  scopes_.pop_back();
  line('}');
}

void RoutineWriter::remember(Expr expr, std::string text) {
  if (known_.emplace(expr, std::move(text)).second) scopes_.back().known.push_back(expr);
}

std::string RoutineWriter::define(const std::string& type, const std::string& text) {
  std::string name = cat('v', names_++);
  line("const ", type, ' ', name, " = ", text, ';');
  return name;
}

Expr RoutineWriter::index(const std::string& text, Expr extent) {
  const Expr variable = var(variables_++, extent);
  ++scopes_.back().variables;
  if (!variable.is_const()) remember(variable, text);
  return variable;
}

Expr RoutineWriter::named(const std::string& text, DType dtype) {
  const Expr expr = load(kAccumulator - 1 - variables_++, dtype, {});
  ++scopes_.back().variables;
  remember(expr, text);
  return expr;
}

std::string RoutineWriter::count(Expr size) {
  if (!size.is_const() || *size.as_int() > kLargestNarrow) narrow_.push_back(size);
  return value(size);
}

/// A size that the absolute value of `index` never exceeds. Undefined if data has a say in that.
Expr RoutineWriter::magnitude(Expr index) {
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
      if (bound.defined() && index.arg(1).as_int().value_or(0) > 0)
        bound = bound / index.arg(1) + 1;
      break;
    case Op::Mod: bound = magnitude(index.arg(1)); break;
    case Op::Min:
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

/// Subscripts take 32 bits where they can, since a GPU does 64-bit arithmetic in pieces.
bool RoutineWriter::is_narrow(Expr index) {
  const Expr bound = magnitude(index);
  if (bound.defined() && !bound.is_const() && std::ranges::count(narrow_, bound) == 0)
    narrow_.push_back(bound);
  return bound.defined();
}

std::string RoutineWriter::type_of(Expr expr) {
  return expr.dtype() == DType::Index && is_narrow(expr) ? "int" : value_type(expr.dtype());
}

std::string RoutineWriter::pointer(int buffer) {
  if (const auto found = known_.find(pointer_key(buffer)); found != known_.end())
    return found->second;
  const Placement& place = context_.places[buffer];
  const Buffer& held = context_.kernel.buffers[buffer];
  const std::string type =
      cat(place.shared ? "SHARED " : "GLOBAL ", held.scope <= Scope::Weights ? "const " : "",
          stored_type(held.dtype), '*');
  const std::string name = cat('b', buffer);
  line(type, ' ', name, " = (", type, ")(", place.address, ");");
  remember(pointer_key(buffer), name);
  return name;
}

std::string RoutineWriter::value(Expr expr) {
  if (const auto found = known_.find(expr); found != known_.end()) return found->second;
  if (expr.dtype() == DType::F64 && !context_.target.has_float64) {
    throw UserError("the model computes in float64, which this device cannot",
                    "use --device cpu, or export the model in float32");
  }
  if (expr.is_const()) {
    if (expr.dtype() != DType::Index || !is_narrow(expr)) return literal(expr);
    return *expr.as_int() < 0 ? cat('(', *expr.as_int(), ')') : cat(*expr.as_int());
  }
  std::string name = compute(expr);
  remember(expr, name);
  return name;
}

std::string RoutineWriter::compute(Expr expr) {
  const Op op = expr.op();
  TW_ASSERT(op != Op::Var && op != Op::Symbol, expr, " is not in scope");
  if (op == Op::Select || op == Op::Guard) return choose(expr);
  if (op == Op::CheckedIndex || op == Op::CheckedDivisor) return check(expr);
  if (op == Op::Load) {
    const std::string offset = value(expr.arg(0));
    // After a failed check there may be no element at all that is safe to read.
    const std::string unless_failed =
        expr.has_check() ? cat("failed ? ", literal(Expr(expr.dtype(), {})), " : ") : "";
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
  return define(type_of(expr),
                operation_text(expr, operands, narrow ? "int" : "i64", context_.target.dialect));
}

std::string RoutineWriter::choose(Expr expr) {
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
std::string RoutineWriter::check(Expr expr) {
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
  line("report(memory + args[", context_.first_size + context_.sizes.size() + 1, "], ", number + 1,
       ", ", operand, ", ", lowest, ", ", extent, ", ", value(expr.args().back()), ");");
  line("failed = true;");
  close();
  return define(type_of(expr), cat(fails, " ? 0 : ", operand));
}

bool RoutineWriter::starts_vector(int buffer, Expr offset) const {
  return buffer >= 0 && context_.places[buffer].aligned &&
         context_.kernel.buffers[buffer].dtype == DType::F32 && offset % kVector == 0;
}

std::string RoutineWriter::vector_at(int buffer, Expr offset) {
  const std::string position = value(offset);
  return cat("*(", context_.places[buffer].shared ? "SHARED" : "GLOBAL", " float4*)(",
             pointer(buffer), " + ", position, ')');
}

void RoutineWriter::load_vectors(std::span<const Expr> exprs) {
  std::vector<Expr> reads;
  std::unordered_set<Expr> wanted;
  for (const Expr root : exprs) {
    visit(root, [&](Expr expr) {
      if (known_.contains(expr) || expr.op() == Op::Guard) return false;
      if (expr.op() == Op::Load && wanted.insert(expr).second) reads.push_back(expr);
      return expr.has_load() && expr.op() != Op::Load;
    });
  }
  for (const Expr read : reads) {
    bool whole = starts_vector(read.id(), read.arg(0));
    for (int lane = 1; lane < kVector; ++lane)
      whole = whole && wanted.contains(neighbour_of(read, lane));
    if (!whole) continue;
    const std::string vector =
        define("float4", cat(read.has_check() ? "failed ? FLOAT4(0.0f, 0.0f, 0.0f, 0.0f) : " : "",
                             vector_at(read.id(), read.arg(0))));
    for (int lane = 0; lane < kVector; ++lane)
      remember(neighbour_of(read, lane), vector + kLanes[lane]);
  }
}

void RoutineWriter::store(std::span<const std::vector<Store>> points) {
  std::vector<Expr> values;
  for (const std::vector<Store>& point : points) {
    for (const Store& one : point) values.push_back(one.value);
  }
  load_vectors(values);
  // Every load comes before the first store, which the compiler could not move it past.
  for (const Expr expr : values) static_cast<void>(value(expr));
  for (size_t i = 0; i < points[0].size(); ++i) {
    const Store& first = points[0][i];
    bool whole = points.size() == kVector && starts_vector(first.buffer, first.offset);
    for (int lane = 1; lane < kVector; ++lane)
      whole = whole && points[lane][i].offset == first.offset + lane;
    if (whole) {
      line(vector_at(first.buffer, first.offset), " = FLOAT4(", value(first.value), ", ",
           value(points[1][i].value), ", ", value(points[2][i].value), ", ",
           value(points[3][i].value), ");");
      continue;
    }
    for (const std::vector<Store>& point : points) {
      const std::string offset = value(point[i].offset);
      line(pointer(first.buffer), '[', offset, "] = ", value(point[i].value), ';');
    }
  }
}

LoweredRoutine RoutineWriter::finish(Expr blocks) {
  narrow_.push_back(blocks);
  return {{.blocks = blocks, .narrow = std::move(narrow_)},
          cat(may_fail_ ? "  bool failed = false;\n" : "", text_)};
}

bool is_consecutive(Expr read, const Stage& stage, int axis) {
  if (axis < 0 || read.args().empty() || !read.uses_var(axis)) return false;
  const auto offset_at = [&](int lane) {
    Indices point(axis + 1);
    point[axis] = var(axis, ceil_div(stage.extents[axis], kVector)) * kVector + lane;
    return substitute(read.arg(0), point);
  };
  return offset_at(1) - offset_at(0) == 1;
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

}  // namespace tw::gpu
