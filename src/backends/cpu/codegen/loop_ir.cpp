#include "backends/cpu/codegen/loop_ir.h"

#include "base/text.h"
#include "expr/traverse.h"

namespace tw {
namespace {

struct LoopPrinter {
  std::string& out;
  std::string indent;

  void print(const Block& block) const {
    for (const Stmt& stmt : block) std::visit(LoopPrinter{out, indent + "  "}, stmt.what);
  }
  void operator()(const For& loop) const {
    out += cat(indent, "for i", loop.var, " from ", loop.begin, " to ", loop.end, " by ", loop.step,
               '\n');
    print(loop.body);
  }
  void operator()(const If& branch) const {
    out += cat(indent, "if ", branch.condition, '\n');
    print(branch.if_true);
    if (!branch.if_false.empty()) out += cat(indent, "else\n");
    print(branch.if_false);
  }
  void operator()(const Let& let) const {
    out += cat(indent, "let i", let.var, " = ", let.value, '\n');
  }
  void operator()(const Assign& assign) const {
    const auto& [store, lanes] = assign;
    out += cat(indent, '$', store.buffer, '[', store.offset, "] = ", store.value);
    out += lanes.count > 1 ? cat("  on ", lanes.active, " of ", lanes.count, " lanes\n") : "\n";
  }
  void operator()(const FoldLanes& fold) const {
    out +=
        cat(indent, '$', fold.to, " = ", name_of(fold.op), " of the lanes of $", fold.from, '\n');
  }
  void operator()(const Prefetch& prefetch) const {
    out += cat(indent, "prefetch $", prefetch.buffer, '[', prefetch.offset, "]\n");
  }
  void operator()(const Transpose& copy) const {
    out += cat(indent, '$', copy.to.buffer, '[', copy.to.offset, "] = transposed ", copy.side,
               " of $", copy.from.buffer, '[', copy.from.offset, "]\n");
  }
  void operator()(const Dot& dot) const {
    out +=
        cat(indent, '$', dot.sums, " += ", dot.instruction->name, '(', dot.a, ", ", dot.b, ")\n");
  }
  void operator()(const MatrixDot& dot) const {
    out += cat(indent, '$', dot.c.buffer, " = ", dot.instruction->name, "($", dot.a.buffer, '[',
               dot.a.offset, "], $", dot.b.buffer, '[', dot.b.offset, "]) over ", dot.words,
               " words\n");
  }
  void operator()(const WithMatrixUnit& unit) const {
    out += cat(indent, "with the matrix unit\n");
    print(unit.body);
  }
  void operator()(const ExternalCall& call) const {
    out += cat(indent, call.function, '(');
    for (const auto& [buffer, offset] : call.addresses)
      out += cat("&$", buffer, '[', offset, "], ");
    out += cat(call.sizes, ")\n");
  }
};

}  // namespace

Expr at_lane(Expr expr, int lane) {
  Indices values(kMaxVars);
  values[kLaneVar] = lane;
  return substitute(expr, values);
}

void append(std::string& out, const LoopNest& nest) {
  out += cat("  scalars: ", nest.scalars, '\n');
  for (size_t i = 0; i < nest.buffers.size(); ++i) {
    if (nest.buffers[i].scope != Scope::Register) out += cat("  $", i, ": ", nest.buffers[i], '\n');
  }
  LoopPrinter{out, ""}.print(nest.body);
}

}  // namespace tw
