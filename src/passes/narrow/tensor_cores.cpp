#include "passes/narrow/tensor_cores.h"

#include <algorithm>
#include <map>
#include <unordered_map>

#include "expr/index.h"
#include "expr/traverse.h"
#include "graph/access.h"
#include "graph/dependencies.h"
#include "graph/fusion_limits.h"
#include "graph/online_softmax.h"
#include "graph/rewriter.h"
#include "passes/narrow/operands.h"
#include "passes/patterns.h"

namespace tw {
namespace {

/// A factor on its way to tensor cores. Loads name the source graph's values.
struct MmaOperand {
  enum class Form : uint8_t {
    Table,    ///< Computed now.
    InPlace,  ///< Read at the same subscripts, from a rounded copy if its type differs.
    Copy,
  };

  Expr element;  ///< A direct Load, unless it is constant.
  DType dtype = DType::F32;
  Form form = Form::Copy;
};

struct MmaOperands {
  MmaOperand a;
  MmaOperand b;
  Expr inside;  ///< Elsewhere A is zero.
  Expr term;    ///< The innermost summed variable.
  Expr padded;  ///< Its extent, in whole vectors.
};

bool is_half_float(DType dtype) { return dtype == DType::F16 || dtype == DType::BF16; }

/// The same number, read from before the maps that only move or widen it.
Expr before_copies(const Graph& graph, Expr read) {
  for (;;) {
    const Node& producer = graph.producer(read.id());
    if (!is_map(producer) || is_scheduled(producer) || must_be_copied(producer.origins))
      return read;
    Expr body = body_over_values(producer);
    if (body.op() == Op::Cast && body.dtype() == DType::F32 && is_half_float(body.arg(0).dtype()))
      body = body.arg(0);
    // Arithmetic on arithmetic could be too deep to repeat for every term.
    const auto has_arithmetic = [](Expr load) {
      return std::ranges::any_of(load.args(), [](Expr index) { return index.args().size() > 1; });
    };
    if (!is_direct_load(body) || (has_arithmetic(body) && has_arithmetic(read))) return read;
    read = substitute(body, read.args());
  }
}

/// Decides how the factors of one node reach tensor cores.
class MmaOperandChooser {
 public:
  MmaOperandChooser(const Graph& graph, const Node& node, ProductPrecision precision)
      : graph_(graph), node_(node), precision_(precision) {}

  /// Nothing if the node is not bound for them.
  std::optional<MmaOperands> choose() {
    if (node_.as<Compute>() == nullptr || node_.as<Compute>()->reducer != Reducer::Sum)
      return std::nullopt;
    Node bare = node_;
    Expr& body = std::get<Compute>(bare.operation).body;
    const std::optional<PaddedTerm> padding = as_padded_term(body);
    if (padding) body = padding->product;
    const std::optional<Factors> factors = match_contraction(graph_, bare);
    if (!factors || factors->scale.defined()) return std::nullopt;
    const Expr inside = padding ? padding->inside : boolean(true);
    if (padding && (factors->a.value != body.arg(0) || inside.uses_var(factors->column_axis)))
      return std::nullopt;

    space_ = iteration_space(graph_, node_);
    Expr rows = 1;
    for (int axis = 0; axis < factors->column_axis; ++axis) {
      if (!factors->b.value.uses_var(axis)) rows = rows * space_[axis];
    }
    if (is_too_small_to_tile(rows, product(space_)) == boolean(true)) return std::nullopt;
    MmaOperands chosen{operand_of(factors->a), operand_of(factors->b), inside};
    if (!choose_types(chosen, *factors)) return std::nullopt;
    choose_forms(chosen, factors->column_axis);
    return chosen;
  }

 private:
  [[nodiscard]] MmaOperand operand_of(const Factor& factor) const {
    const Expr element =
        replace_loads(factor.is_bare() ? factor.element : factor.value,
                      [&](Expr read) { return with_tensor(read, node_.inputs[read.id()]); });
    const bool is_known = !element.has_symbol() && static_dims(extents_of(vars_in(element))) &&
                          std::ranges::all_of(loads_in(element), [&](Expr read) {
                            return graph_.producer(read.id()).as<Constant>() != nullptr;
                          });
    if (is_known && space_[innermost_axis(space_, static_cast<int>(space_.size()))].is_const())
      return {.element = element, .form = MmaOperand::Form::Table};
    return {element.op() == Op::Load ? before_copies(graph_, element) : element};
  }

  /// Whether a read is of a float32 constant whose every element is also a number of `dtype`.
  [[nodiscard]] bool was_widened(Expr read, DType dtype) const {
    if (read.op() != Op::Load || read.dtype() != DType::F32) return false;
    const auto* weights = graph_.producer(read.id()).as<Constant>();
    for (int64_t i = 0; weights != nullptr && i < weights->tensor.size(); ++i) {
      const Scalar value = weights->tensor.at(i);
      if (convert(value, DType::F32, dtype).as_float() != value.as_float()) return false;
    }
    return weights != nullptr;
  }

  bool choose_types(MmaOperands& chosen, const Factors& factors) const {
    if (factors.a.value.dtype() == DType::I32) {
      chosen.a.dtype = factors.a.load.dtype();
      chosen.b.dtype = factors.b.load.dtype();
      const auto is_byte = [](DType dtype) { return dtype == DType::I8 || dtype == DType::U8; };
      return is_byte(chosen.a.dtype) && is_byte(chosen.b.dtype) && factors.b.is_bare();
    }
    const DType stored = chosen.a.element.dtype();
    const bool is_exact = is_half_float(stored) && (stored == chosen.b.element.dtype() ||
                                                    was_widened(chosen.b.element, stored));
    chosen.a.dtype = chosen.b.dtype = is_exact                               ? stored
                                      : precision_ == ProductPrecision::F16  ? DType::F16
                                      : precision_ == ProductPrecision::Bf16 ? DType::BF16
                                                                             : DType::F32;
    return is_exact || precision_ != ProductPrecision::F32;
  }

  void choose_forms(MmaOperands& chosen, int column_axis) const {
    const int lanes = kCopiedBytes / byte_size(chosen.a.dtype);
    const int depth = innermost_axis(space_, static_cast<int>(space_.size()));
    chosen.term = var(depth, space_[depth]);
    chosen.padded =
        space_[depth] % lanes == 0 ? space_[depth] : ceil_div(space_[depth], lanes) * lanes;
    if (chosen.padded != space_[depth]) return;
    const auto keep_if_in_vectors = [&](MmaOperand& operand, int axis) {
      const Expr read = operand.element;
      if (operand.form == MmaOperand::Form::Copy && read.op() == Op::Load &&
          lies_in_vectors(linearize(read.args(), graph_.type(read.id()).shape), axis, space_[axis],
                          lanes))
        operand.form = MmaOperand::Form::InPlace;
    };
    if (!chosen.inside.uses_var(depth)) keep_if_in_vectors(chosen.a, depth);
    keep_if_in_vectors(chosen.b, depth);
    if (is_half_float(chosen.b.dtype)) keep_if_in_vectors(chosen.b, column_axis);
  }

  const Graph& graph_;
  const Node& node_;
  ProductPrecision precision_;
  Shape space_;
};

Expr converted_to(DType dtype, Expr value) {
  if (value.dtype() == dtype) return value;
  return cast(dtype,
              is_float(dtype) && value.dtype() != DType::F32 ? cast(DType::F32, value) : value);
}

class TensorCoreFeeder {
 public:
  TensorCoreFeeder(const Graph& graph, ProductPrecision precision)
      : graph_(graph),
        uses_(graph),
        rewriter_(graph, [=](const Graph& body) { return feed_tensor_cores(body, precision); }) {
    for (int index = 0; index < std::ssize(graph.nodes()); ++index) {
      if (match_online_softmax(graph, index)) {
        index += kOnlineSoftmaxNodes - 1;
      } else if (auto chosen = MmaOperandChooser(graph, graph.nodes()[index], precision).choose()) {
        for (const MmaOperand& operand : {chosen->a, chosen->b}) {
          if (operand.form == MmaOperand::Form::InPlace && operand.element.dtype() != operand.dtype)
            rounded_[operand.element.id()][operand.dtype] = -1;
        }
        gemms_.emplace(index, *chosen);
      }
    }
  }

  Graph run() {
    for (int index = 0; index < std::ssize(graph_.nodes()); ++index) {
      const Node& node = graph_.nodes()[index];
      const auto gemm = gemms_.find(index);
      gemm != gemms_.end() ? rewrite(node, gemm->second) : rewriter_.copy(node);
      if (node.as<Compute>() != nullptr) add_rounded(node.outputs[0]);
    }
    return rewriter_.finish();
  }

 private:
  /// Adds the copies of `value` in other types that GEMMs want, unless that has been done.
  void add_rounded(ValueId value) {
    const auto wanted = rounded_.find(value);
    if (wanted == rounded_.end() || wanted->second.begin()->second >= 0) return;
    const Node& producer = graph_.producer(value);
    const Shape& shape = graph_.type(value).shape;
    // A concatenation takes no epilogue, so it is computed in the narrow type instead.
    const bool takes_over = is_map(producer) && !is_scheduled(producer) &&
                            producer.as<Compute>()->body.has_guard() && uses_.count(value) == 1;
    const Expr element = rewriter_.translate(takes_over ? body_over_values(producer)
                                                        : graph_.element(value, vars_over(shape)));
    for (auto& [dtype, copy] : wanted->second)
      copy =
          rewriter_.target().add_compute(shape, {converted_to(dtype, element)}, producer.origins);
  }

  void rewrite(const Node& node, const MmaOperands& chosen) {
    Compute compute = *node.as<Compute>();
    const DType sum = compute.body.dtype();
    // A guard that changes within a vector goes into the copy.
    const bool copies_guard = chosen.inside.uses_var(chosen.term.id());
    const auto guarded = [&](Expr value) {
      return guard(chosen.inside, value, constant(value.dtype(), 0));
    };
    MmaOperand left = chosen.a;
    const bool is_flattened = chosen.inside != boolean(true) &&
                              (copies_guard || (left.form != MmaOperand::Form::InPlace &&
                                                !copies_whole_tensor(left, chosen.term)));
    if (is_flattened) {
      left.element = guarded(left.element);
      left.form = MmaOperand::Form::Copy;
    }
    const Expr a = converted_to(sum, read_of(left, chosen, node.origins));
    const Expr b = converted_to(sum, read_of(chosen.b, chosen, node.origins));
    Indices longer(chosen.term.id() + 1);
    longer.back() = var(chosen.term.id(), chosen.padded);
    compute.body = substitute((is_flattened ? a : guarded(a)) * b, longer);
    compute.reduce_extents[chosen.term.id() - graph_.type(node.outputs[0]).shape.size()] =
        chosen.padded;
    rewriter_.set_compute(node, compute);
  }

  /// Otherwise a copy has an axis for each variable, which for a window is im2col.
  [[nodiscard]] bool copies_whole_tensor(const MmaOperand& operand, Expr term) const {
    const Expr read = operand.element;
    return operand.form == MmaOperand::Form::Copy && read.op() == Op::Load &&
           NarrowOperands::can_pad(graph_.type(read.id()).shape, read.args(), term);
  }

  /// The operand's element in the target graph.
  Expr read_of(const MmaOperand& operand, const MmaOperands& chosen, const Origins& origins) {
    Graph& target = rewriter_.target();
    Expr element = operand.element;
    if (operand.form == MmaOperand::Form::InPlace) {
      if (element.dtype() == operand.dtype) return rewriter_.translate(element);
      add_rounded(element.id());
      return target.element(rounded_.at(element.id()).at(operand.dtype), element.args());
    }
    Indices axes = vars_in(element);
    std::ranges::sort(axes, {}, &Expr::id);
    std::erase(axes, chosen.term);
    axes.push_back(chosen.term);
    Indices subscripts = axes;
    if (copies_whole_tensor(operand, chosen.term)) {
      subscripts.assign(element.args().begin(), element.args().end());
      axes = vars_over(graph_.type(element.id()).shape);
      element = graph_.element(element.id(), axes);
      const auto axis = std::ranges::find(subscripts, chosen.term) - subscripts.begin();
      for (Indices* list : {&subscripts, &axes})
        std::rotate(list->begin() + axis, list->begin() + axis + 1, list->end());
    }
    const Expr body = with_axes(converted_to(operand.dtype, element), axes);
    Shape shape = extents_of(axes);
    const Expr terms = std::exchange(shape.back(), chosen.padded);
    const Indices all = vars_over(shape);
    const Expr filled =
        guard(lt(all.back(), terms), substitute(body, all), constant(operand.dtype, 0));
    return target.element(stored(filled, shape, operand.form, origins), subscripts);
  }

  /// Equal tensors are shared, as the weights of an unrolled loop are.
  ValueId stored(Expr body, const Shape& shape, MmaOperand::Form form, const Origins& origins) {
    Graph& target = rewriter_.target();
    std::vector<ValueId>& alike = stored_[body];
    for (const ValueId value : alike) {
      if (target.type(value).shape == shape) return value;
    }
    return alike.emplace_back(
        form == MmaOperand::Form::Table
            ? target.add_constant(tabulate(graph_, body, vars_over(shape)), origins)
            : target.add_compute(shape, {rewriter_.translate(body)}, origins));
  }

  const Graph& graph_;
  Uses uses_;
  Rewriter rewriter_;
  std::unordered_map<int, MmaOperands> gemms_;  ///< By the node's position.
  /// For values of the source: their copies in other types, once those have been added.
  std::unordered_map<ValueId, std::map<DType, ValueId>> rounded_;
  std::unordered_map<Expr, std::vector<ValueId>> stored_;
};

}  // namespace

bool lies_in_vectors(Expr offset, int axis, Expr extent, int lanes) {
  if (extent % lanes != 0) return false;
  const auto offset_at = [&](int lane) {
    Indices point(axis + 1);
    point[axis] = var(axis, extent / lanes) * lanes + lane;
    return substitute(offset, point);
  };
  const Expr first = offset_at(0);
  for (int lane = 1; lane < lanes; ++lane) {
    if (offset_at(lane) != first + lane) return false;
  }
  return first % lanes == 0;
}

Expr is_too_small_to_tile(Expr rows, Expr terms) {
  // Guesses. Below them, a tile would be mostly padding or not repay its staging.
  constexpr int64_t kFewestTiledRows = 8;
  constexpr int64_t kFewestTiledTerms = 1 << 20;
  const Expr has_few_rows = lt(rows, kFewestTiledRows);
  return terms.is_const() ? has_few_rows | lt(terms, kFewestTiledTerms) : has_few_rows;
}

std::optional<PaddedTerm> as_padded_term(Expr term) {
  if (term.op() != Op::Mul || term.arg(0).op() != Op::Guard) return std::nullopt;
  const Expr padded = term.arg(0);
  if (padded.arg(0).has_load() || padded.arg(2) != constant(term.dtype(), 0)) return std::nullopt;
  return PaddedTerm{padded.arg(1) * term.arg(1), padded.arg(0)};
}

Graph inline_padding(const Graph& graph, ProductPrecision precision) {
  Rewriter rewriter(graph, [=](const Graph& body) { return inline_padding(body, precision); });
  return rewriter.run([&](const Node& node) {
    const std::optional<Factors> factors = match_contraction(graph, node);
    if (!factors || !is_windowed(graph, node)) return false;
    const DType sum = factors->a.value.dtype();
    if (sum == DType::F32 && precision == ProductPrecision::F32) return false;
    const Node& pad = graph.producer(node.inputs[factors->a.load.id()]);
    if (!is_map(pad) || is_scheduled(pad) ||
        !rule_against_fusing(pad.origins, node.origins, 1).empty())
      return false;
    const Expr cell = substitute(body_over_values(pad), factors->a.load.args());
    if (cell.op() != Op::Guard || cell.arg(0).has_load() || !is_direct_load(cell.arg(1)) ||
        cell.arg(2) != constant(cell.dtype(), 0) ||
        !MmaOperandChooser(graph, node, precision).choose())
      return false;
    const Expr weights = replace_loads(
        factors->b.value, [&](Expr read) { return with_tensor(read, node.inputs[read.id()]); });
    const Expr image = guard(cell.arg(0), converted_to(sum, cell.arg(1)), constant(sum, 0));
    rewriter.set_body(node, rewriter.translate(image * weights));
    return true;
  });
}

Graph feed_tensor_cores(const Graph& graph, ProductPrecision precision) {
  return TensorCoreFeeder(graph, precision).run();
}

}  // namespace tw
