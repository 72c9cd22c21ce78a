#include "base/text.h"
#include "expr/expr.h"

namespace tw {

void append(std::string& out, Expr expr) {
  const auto operands = [&] {
    return cat(std::vector<Expr>(expr.args().begin(), expr.args().end()));
  };
  switch (expr.op()) {
    case Op::Const:
      out += is_float(expr.dtype()) ? cat(expr.value().as_float()) : cat(expr.value().as_int());
      return;
    case Op::Symbol: out += expr.name(); return;
    case Op::Var: out += cat('i', expr.id()); return;
    case Op::Load: out += cat('$', expr.id(), operands()); return;
    case Op::Add: out += cat('(', expr.arg(0), '+', expr.arg(1), ')'); return;
    case Op::Mul: out += cat(expr.arg(0), '*', expr.arg(1)); return;
    default: out += cat(name_of(expr.op()), operands());
  }
}

}  // namespace tw
