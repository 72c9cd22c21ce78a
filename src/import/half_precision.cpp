#include "import/half_precision.h"

#include <algorithm>
#include <unordered_map>

#include "expr/traverse.h"
#include "graph/dependencies.h"
#include "graph/rewriter.h"
#include "ops/precision.h"

namespace tw {
namespace {

bool is_half(DType dtype) { return ops::working_type(dtype) != dtype; }

bool holds_halves(const Graph& graph) {
  for (ValueId value = 0; value < graph.value_count(); ++value) {
    if (is_half(graph.type(value).dtype)) return true;
  }
  return std::ranges::any_of(graph.nodes(), [](const Node& node) {
    return std::ranges::any_of(subgraphs_of(node),
                               [](const Graph* body) { return holds_halves(*body); });
  });
}

bool is_choice(Expr expr) { return expr.op() == Op::Select || expr.op() == Op::Guard; }

bool widens_half(Expr expr) {
  return expr.op() == Op::Cast && is_half(expr.arg(0).dtype()) && is_float(expr.dtype()) &&
         !is_half(expr.dtype());
}

/// Whether the last bit of an operand can change the result by much more than that.
bool jumps(Expr expr) {
  const Op op = expr.op();
  return is_comparison(op) || op == Op::Mod || (op >= Op::Floor && op <= Op::Trunc) ||
         op == Op::Bitcast || (op == Op::Cast && !is_float(expr.dtype()));
}

/// Translates one body, whose Loads name the source's values. `wide` has the float32 value that
/// stands for each of those, or -1.
class HalfBody {
 public:
  HalfBody(const Rewriter& rewriter, const std::vector<ValueId>& wide)
      : rewriter_(rewriter), wide_(wide) {}

  /// `expr` in its own type, so rounded if that is a half.
  Expr declared(Expr expr) {
    if (expr.is_const() || expr.op() == Op::Symbol || expr.op() == Op::Var) return expr;
    if (const auto found = declared_.find(expr); found != declared_.end()) return found->second;
    const Expr result = build_declared(expr);
    return declared_[expr] = result;
  }

  /// `expr`, a half, in float32 and not rounded.
  Expr widened(Expr expr) {
    if (const auto found = widened_.find(expr); found != widened_.end()) return found->second;
    const Expr result = build_widened(expr);
    return widened_[expr] = result;
  }

  /// `expr` for an operation that jumps: also rounded if it is a half that was made wider.
  Expr rounded(Expr expr) {
    return widens_half(expr) ? cast(expr.dtype(), declared(expr.arg(0))) : declared(expr);
  }

 private:
  static std::vector<Expr> operands(Expr expr, FunctionRef<Expr(Expr)> translate) {
    std::vector<Expr> args;
    for (const Expr arg : expr.args()) args.push_back(translate(arg));
    return args;
  }

  std::vector<Expr> declared_operands(Expr expr) {
    return operands(expr, [&](Expr arg) { return jumps(expr) ? rounded(arg) : declared(arg); });
  }

  /// Whether a half is had without arithmetic, or a float32 value, on the way.
  [[nodiscard]] bool is_born_half(Expr expr) const {
    if (expr.op() == Op::Load) return wide_[expr.id()] < 0;
    return expr.is_const() || expr.op() == Op::Cast || expr.op() == Op::Bitcast;
  }

  Expr build_declared(Expr expr) {
    const bool is_stored = expr.op() == Op::Load && rewriter_.has(expr.id());
    if (is_half(expr.dtype()) && !is_stored && !is_born_half(expr) && !is_choice(expr))
      return cast(expr.dtype(), widened(expr));
    if (widens_half(expr)) return cast(expr.dtype(), widened(expr.arg(0)));
    const std::vector<Expr> args = declared_operands(expr);
    return expr.op() == Op::Load ? load(rewriter_[expr.id()], expr.dtype(), args)
                                 : with_args(expr, args);
  }

  Expr build_widened(Expr expr) {
    if (is_born_half(expr)) return cast(DType::F32, declared(expr));
    if (expr.op() == Op::Load) return load(wide_[expr.id()], DType::F32, declared_operands(expr));
    return with_args(expr, operands(expr, [&](Expr arg) {
                       if (!is_half(arg.dtype())) return declared(arg);
                       return jumps(expr) ? cast(DType::F32, declared(arg)) : widened(arg);
                     }));
  }

  const Rewriter& rewriter_;
  const std::vector<ValueId>& wide_;
  std::unordered_map<Expr, Expr> declared_;
  std::unordered_map<Expr, Expr> widened_;
};

class HalfWidener {
 public:
  explicit HalfWidener(const Graph& graph)
      : graph_(graph),
        rewriter_(graph, compute_halves_in_float32),
        wide_(graph.value_count(), -1),
        is_constant_(graph.value_count()) {}

  Graph run() {
    for (const Node& node : graph_.nodes()) {
      if (node.as<Compute>() != nullptr) {
        rewrite_compute(node);
        continue;
      }
      if (node.as<Constant>() != nullptr) is_constant_[node.outputs[0]] = true;
      for (const ValueId input : node.inputs) provide_declared(input);
      rewriter_.copy(node);
    }
    for (const Output& output : graph_.outputs()) provide_declared(output.value);
    return rewriter_.finish();
  }

 private:
  void provide_declared(ValueId value) {
    if (rewriter_.has(value)) return;
    const TensorType& type = graph_.type(value);
    Graph& target = rewriter_.target();
    const Expr body = cast(type.dtype, target.element(wide_[value], vars_over(type.shape)));
    rewriter_.replace(value,
                      target.add_compute(type.shape, {body}, graph_.producer(value).origins));
  }

  /// Whether `body` is a cast that the model asks for, and not one by which an operator enters or
  /// leaves its working type. The cast that leaves it reads that operator's own result.
  [[nodiscard]] bool is_models_cast(const Node& node, Expr body) const {
    if (body.op() != Op::Cast || node.origins.empty()) return false;
    if (node.origins[0]->op == "Cast" || node.origins[0]->op == "CastLike") return true;
    return is_half(body.dtype()) && body.arg(0).op() == Op::Load &&
           graph_.producer(body.arg(0).id()).origins != node.origins;
  }

  /// Whether a half `body` only moves elements, and need not widen them. One with float32 parts
  /// still stays narrow if another part, such as a KV cache, is narrow and comes with the request.
  [[nodiscard]] bool stays_half(Expr body) const {
    bool computes = false;
    bool has_wide_part = false;
    bool has_narrow_data = false;
    visit(body, [&](Expr part) {
      if (!is_half(part.dtype())) return false;
      if (part.op() == Op::Load) {
        has_wide_part |= wide_[part.id()] >= 0;
        has_narrow_data |= wide_[part.id()] < 0 && !is_constant_[part.id()];
      } else {
        computes |= !is_choice(part) && !part.is_const() && part.op() != Op::Bitcast;
      }
      return is_choice(part);
    });
    return !computes && (has_narrow_data || !has_wide_part);
  }

  void rewrite_compute(const Node& node) {
    const ValueId result = node.outputs[0];
    is_constant_[result] =
        std::ranges::all_of(node.inputs, [&](ValueId input) { return is_constant_[input]; });
    const Expr body = body_over_values(node);
    const bool is_map = node.as<Compute>()->reducer == Reducer::None;
    HalfBody translator(rewriter_, wide_);
    if (is_map && is_models_cast(node, body)) {
      rewriter_.replace(result, emit(node, translator.rounded(body)));
    } else if (!is_half(body.dtype())) {
      rewriter_.replace(result, emit(node, translator.declared(body)));
    } else if (is_map && stays_half(body)) {
      for (const ValueId input : node.inputs) provide_declared(input);
      rewriter_.replace(result, emit(node, translator.declared(body)));
    } else if (is_map && body.op() == Op::Cast) {
      wide_[result] = emit(node, cast(DType::F32, translator.declared(body.arg(0))));
    } else {
      wide_[result] = emit(node, translator.widened(body));
    }
  }

  /// Adds `node` with another body, unless it was a cast and has nothing left to do.
  ValueId emit(const Node& node, Expr body) {
    Graph& target = rewriter_.target();
    const Shape& shape = graph_.type(node.outputs[0]).shape;
    Compute compute = *node.as<Compute>();
    if (compute.body.op() == Op::Cast && compute.reducer == Reducer::None && !is_scheduled(node) &&
        body.op() == Op::Load && target.type(body.id()).shape == shape &&
        body == target.element(body.id(), vars_over(shape))) {
      return body.id();
    }
    compute.body = body;
    return target.add_compute(shape, std::move(compute), node.origins);
  }

  const Graph& graph_;
  Rewriter rewriter_;  ///< Has the values of the declared types.
  std::vector<ValueId> wide_;
  std::vector<bool> is_constant_;  ///< Whether a value's elements come from no input.
};

}  // namespace

Graph compute_halves_in_float32(Graph graph) {
  if (!holds_halves(graph)) return graph;
  return HalfWidener(graph).run();
}

}  // namespace tw
