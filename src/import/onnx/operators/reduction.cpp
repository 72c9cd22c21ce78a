#include "ops/reduction.h"

#include "expr/index.h"
#include "import/onnx/operators/common.h"
#include "ops/control_flow.h"
#include "ops/gather.h"

namespace tw::onnx {
namespace {

using Reduction = Value (*)(Value x, const ops::Axes& axes, bool keep_dims);

template <Reduction kReduction>
Value reduce_op(Call& call) {
  const Value x = call.input(0);
  ops::Axes axes = axes_argument(call);
  if (!call.flag("noop_with_empty_axes") && axes.empty()) axes = ops::all_axes(x.rank());
  return kReduction(x, axes, call.flag("keepdims", true));
}

template <Reducer kReducer>
Value plain(Value x, const ops::Axes& axes, bool keep_dims) {
  return ops::reduce(kReducer, x, axes, keep_dims);
}

Expr unchanged(Expr x) { return x; }
Expr squared(Expr x) { return x * x; }

/// `kOuter(sum(kInner(x)))`. The outer function of an integer sum is taken in float64.
template <Expr (*kInner)(Expr), Expr (*kOuter)(Expr)>
Value mapped_sum(Value x, const ops::Axes& axes, bool keep_dims) {
  ops::expect_number(x, "the input");
  const Value sum =
      ops::reduce(Reducer::Sum, ops::map(ops::in_working_type(x), kInner), axes, keep_dims);
  const DType real = is_float(sum.dtype()) || kOuter == unchanged ? sum.dtype() : DType::F64;
  return ops::map(sum, [&](Expr total) { return cast(x.dtype(), kOuter(cast(real, total))); });
}

Value log_sum_exp(Value x, const ops::Axes& axes, bool keep_dims) {
  const Value real = is_integer(x.dtype()) ? ops::cast(DType::F64, x) : x;
  return ops::cast(x.dtype(), ops::log_sum_exp(real, axes, keep_dims));
}

template <Reducer kReducer>
Value arg_extreme(Call& call) {
  return ops::arg_extreme(
      kReducer, call.input(0), call.integer("axis", 0),
      {.keep_dims = call.flag("keepdims", true), .last_of_ties = call.flag("select_last_index")});
}

/// Before opset 13, all axes from `axis` on are normalised together.
ops::Axes softmax_axes(Call& call) {
  if (call.opset() >= 13) return {call.integer("axis", -1)};
  const ops::Axes all = ops::all_axes(call.input(0).rank());
  return {all.begin() + ops::axis_of(call.input(0), call.integer("axis", 1)), all.end()};
}

Value hardmax(Call& call) {
  const Value x = call.floats(0);
  const int axis = ops::axis_of(x, softmax_axes(call)[0]);
  const Shape rows =
      ops::joined(ops::sublist(x.shape(), 0, axis), {product(ops::sublist(x.shape(), axis))});
  const Value grouped = call.opset() >= 13 ? x : ops::reshape(x, rows);
  const Value marks =
      ops::one_hot(ops::arg_extreme(Reducer::Max, grouped, axis, {}), grouped.dim(axis), axis,
                   constant(x.dtype(), 1), constant(x.dtype(), 0), ops::NegativeIndices::Refuse);
  return ops::reshape(marks, x.shape());
}

template <Reducer kReducer>
Value cumulative(Call& call) {
  return ops::cumulative(kReducer, call.input(0), call.static_int(1, "the axis"),
                         call.flag("exclusive"), call.flag("reverse"));
}

Value log_cum_sum_exp(Call& call) {
  const int axis = ops::axis_of(call.floats(0), call.integer("axis", 0));
  const Value x = ops::in_working_type(call.input(0));
  const Shape row = ops::erased(x.shape(), axis);
  const Value nothing = ops::fill(call.builder(), row, identity_of(Reducer::Max, x.dtype()));
  const auto accumulate = [&](Builder& inner, Value step, const Values& carried) {
    const Value source = inner.capture(x);
    const Value total = inner.compute(row, [&](const Indices& i) {
      const Expr next = source(ops::inserted(i, axis, ops::step_subscript(step, x.dim(axis))));
      const Expr high = max(next, carried[0](i));
      return select(ops::is_finite(high),
                    high + unary(Op::Log1p, exp(min(next, carried[0](i)) - high)), high);
    });
    return ops::Iteration{{total}, {total}};
  };
  const Value totals = ops::repeat(call.builder(), x.dim(axis), {nothing}, accumulate)[1];
  return ops::cast(call.input(0).dtype(), ops::move_axis(totals, 0, axis));
}

/// The loss of `scores` [n, classes, ...] against the labels and class weights of `call`.
Value likelihood_loss(Call& call, Value scores) {
  Builder& builder = call.builder();
  ops::expect_min_rank(scores, 2, "the scores");
  const Value labels = ops::cast(DType::I64, call.integers(1));
  const Value weights = call.has_input(2) ? call.floats(2) : Value();
  const Shape shape = ops::same_shape(builder, labels.shape(), ops::erased(scores.shape(), 1));
  if (weights.defined()) ops::same_shape(builder, weights.shape(), {scores.dim(1)});
  const auto ignored = [&](Expr label) {
    return call.has("ignore_index") ? eq(label, call.integer("ignore_index")) : boolean(false);
  };
  const Value usable = ops::map(
      labels, [&](Expr label) { return select(ignored(label), ops::zero_of(DType::I64), label); });
  const DType wide = ops::working_type(scores.dtype());
  const auto weighted = [&](FunctionRef<Expr(const Indices&, Expr)> term) {
    return builder.compute(shape, [&](const Indices& i) {
      const Expr label = ops::read_index(usable, i, scores.dim(1), ops::NegativeIndices::Refuse);
      const Expr weight = weights.defined() ? cast(wide, weights(label)) : constant(wide, 1);
      return select(ignored(labels(i)), ops::zero_of(wide), term(i, label) * weight);
    });
  };
  const auto total = [](Value x) {
    return ops::reduce(Reducer::Sum, x, ops::all_axes(x.rank()), false);
  };

  enum class Kind : uint8_t { Mean, Sum, None };
  const auto kind = call.choice<Kind>(
      "reduction", {{"mean", Kind::Mean}, {"sum", Kind::Sum}, {"none", Kind::None}});
  Value loss = weighted([&](const Indices& i, Expr label) {
    return -cast(wide, scores(ops::inserted(i, 1, label)));
  });
  if (kind != Kind::None) loss = total(loss);
  if (kind == Kind::Mean)
    loss =
        ops::divide(loss, total(weighted([&](const Indices&, Expr) { return constant(wide, 1); })));
  return ops::cast(call.input(0).dtype(), loss);
}

Values cross_entropy_loss(Call& call) {
  const Value log_probabilities = ops::log_softmax(ops::in_working_type(call.floats(0)), {1});
  return {likelihood_loss(call, log_probabilities),
          ops::cast(call.input(0).dtype(), log_probabilities)};
}

}  // namespace

OperatorTable reduction_operators() {
  return {
      {"ArgMax", arg_extreme<Reducer::Max>},
      {"ArgMin", arg_extreme<Reducer::Min>},
      {"CumProd", cumulative<Reducer::Product>},
      {"CumSum", cumulative<Reducer::Sum>},
      {"Hardmax", hardmax},
      {"LogCumSumExp", log_cum_sum_exp},
      {"LogSoftmax", [](Call& c) { return ops::log_softmax(c.input(0), softmax_axes(c)); }},
      {"NegativeLogLikelihoodLoss", [](Call& c) { return likelihood_loss(c, c.floats(0)); }},
      {"ReduceL1", reduce_op<mapped_sum<abs, unchanged>>},
      {"ReduceL2", reduce_op<mapped_sum<squared, sqrt>>},
      {"ReduceLogSum", reduce_op<mapped_sum<unchanged, log>>},
      {"ReduceLogSumExp", reduce_op<log_sum_exp>},
      {"ReduceMax", reduce_op<plain<Reducer::Max>>},
      {"ReduceMean", reduce_op<ops::mean>},
      {"ReduceMin", reduce_op<plain<Reducer::Min>>},
      {"ReduceProd", reduce_op<plain<Reducer::Product>>},
      {"ReduceSum", reduce_op<plain<Reducer::Sum>>},
      {"ReduceSumSquare", reduce_op<mapped_sum<squared, unchanged>>},
      {"Softmax", [](Call& c) { return ops::softmax(c.input(0), softmax_axes(c)); }},
      {"SoftmaxCrossEntropyLoss", cross_entropy_loss},
  };
}

}  // namespace tw::onnx
