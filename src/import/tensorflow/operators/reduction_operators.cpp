#include "import/tensorflow/operators/families.h"
#include "ops/elementwise.h"
#include "ops/gather.h"
#include "ops/precision.h"
#include "ops/reduction.h"
#include "ops/search.h"
#include "ops/shape.h"
#include "ops/slicing.h"

namespace tw::tf {
namespace {

ops::Axes reduced_axes(OpContext& op) { return static_ints(op, 1, "the axes"); }

template <Reducer kReducer>
Value reduce_row(OpContext& op) {
  return ops::reduce(kReducer, op.input(0), reduced_axes(op), op.bool_attr("keep_dims", false));
}

Value reduce_mean(OpContext& op) {
  return ops::mean(op.input(0), reduced_axes(op), op.bool_attr("keep_dims", false));
}

Value sum_of_squares(Value x, const ops::Axes& axes, bool keep_dims) {
  return ops::reduce(Reducer::Sum, ops::multiply(x, x), axes, keep_dims);
}

Value euclidean_norm(OpContext& op) {
  const Value x = op.input(0);
  const Value sum =
      sum_of_squares(ops::in_working_type(x), reduced_axes(op), op.bool_attr("keep_dims", false));
  return ops::cast(x.dtype(), ops::unary(Op::Sqrt, sum));
}

Value l2_loss(OpContext& op) {
  const Value x = op.input(0);
  return ops::map(sum_of_squares(x, ops::all_axes(x.rank()), false),
                  [](Expr sum) { return sum / 2; });
}

template <Reducer kReducer>
Value arg_row(OpContext& op) {
  return ops::arg_extreme(kReducer, op.input(0), static_int(op, 1, "the axis"),
                          {.nan_wins = false, .dtype = op.type_attr("output_type", DType::I64)});
}

template <Reducer kReducer>
Value cumulative_row(OpContext& op) {
  return ops::cumulative(kReducer, op.input(0), static_int(op, 1, "the axis"),
                         op.bool_attr("exclusive", false), op.bool_attr("reverse", false));
}

Value cumulative_logsumexp(OpContext& op) {
  return ops::cumulative_log_sum_exp(op.input(0), static_int(op, 1, "the axis"),
                                     op.bool_attr("exclusive", false),
                                     op.bool_attr("reverse", false));
}

/// Sets the loss and its gradient, for `labels` that are probabilities.
void set_cross_entropy(OpContext& op, Value labels, FunctionRef<Value(Value log_chances)> picked) {
  const Value log_chances = ops::log_softmax(op.input(0), {-1});
  op.set_output(0, ops::unary(Op::Neg, picked(log_chances)));
  op.set_output(1, ops::subtract(ops::unary(Op::Exp, log_chances), labels));
}

void cross_entropy(OpContext& op) {
  set_cross_entropy(op, op.input(1), [&](Value log_chances) {
    return ops::reduce(Reducer::Sum, ops::multiply(op.input(1), log_chances), {-1}, false);
  });
}

void sparse_cross_entropy(OpContext& op) {
  const Value logits = op.input(0);
  ops::expect_rank(logits, 2, "the logits");
  ops::expect_float(logits, "the logits");
  const Value labels = ops::one_hot(op.input(1), logits.dim(1), -1, constant(logits.dtype(), 1),
                                    constant(logits.dtype(), 0), ops::NegativeIndices::Refuse);
  set_cross_entropy(op, labels, [&](Value log_chances) {
    return ops::gather(log_chances, op.input(1), 1, ops::NegativeIndices::Refuse, 1);
  });
}

void convert_top_k(OpContext& op) {
  op.ignore_attrs({"sorted"});  // Sorted is one of the orders that `false` allows.
  const Expr k = op.op() == "TopK" ? Expr(op.int_attr("k")) : size_input(op, 1);
  const ops::Ranked best = ops::top_k(op.input(0), k, -1, true);
  op.set_outputs({best.values, ops::cast(op.type_attr("index_type", DType::I32), best.positions)});
}

/// The exact answer meets any target of recall, and is what TensorFlow gives on a CPU.
void approximate_top_k(OpContext& op) {
  op.ignore_attrs({"recall_target", "reduction_input_size_override"});
  if (!op.bool_attr("aggregate_to_topk", true)) op.unsupported("aggregate_to_topk=False");
  const ops::Ranked best =
      ops::top_k(op.input(0), op.int_attr("k"), op.int_attr("reduction_dimension", -1),
                 op.bool_attr("is_max_k", true));
  op.set_outputs({best.values, ops::cast(DType::I32, best.positions)});
}

Value nth_element(OpContext& op) {
  const Expr n = size_input(op, 1);
  const bool greatest = op.bool_attr("reverse", false);
  return ops::take(ops::top_k(op.input(0), n + 1, -1, greatest).values, -1, n);
}

/// A target that is out of range, or whose row is not finite, is not among the best.
Value in_top_k(OpContext& op) {
  Builder& builder = op.builder();
  const Value scores = op.input(0);
  const Value targets = op.input(1);
  ops::expect_rank(scores, 2, "the predictions");
  ops::expect_float(scores, "the predictions");
  ops::expect_integer(targets, "the targets");
  const Shape rows = ops::same_shape(builder, targets.shape(), {scores.dim(0)});
  const Expr k = op.op() == "InTopK" ? Expr(op.int_attr("k")) : size_input(op, 2, true);
  const Expr classes = scores.dim(1);
  const Value better =
      builder.reduce(Reducer::Sum, rows, {classes}, [&](const Indices& i, const Indices& c) {
        const Expr target = clamp(cast(DType::Index, targets(i)), 0, classes - 1);
        const Expr score = scores(i[0], c[0]);
        return select(ops::is_finite(score), cast(DType::I64, gt(score, scores(i[0], target))),
                      cast(DType::I64, max(k, 0)));
      });
  return builder.compute(rows, [&](const Indices& i) {
    const Expr target = cast(DType::Index, targets(i));
    return le(0, target) & lt(target, classes) & lt(better(i), cast(DType::I64, k));
  });
}

Value bucketize(OpContext& op) {
  const Value x = op.input(0);
  ops::expect_number(x, "the input");
  const std::vector<double> listed = op.floats_attr("boundaries");
  const DType compared = x.dtype() == DType::F64 ? DType::F64 : DType::F32;
  const Value boundaries =
      op.builder().constant(Tensor::of_floats(compared, {std::ssize(listed)}, listed));
  return op.builder().reduce(Reducer::Sum, x.shape(), boundaries.shape(),
                             [&](const Indices& i, const Indices& k) {
                               return cast(DType::I32, ~lt(cast(compared, x(i)), boundaries(k)));
                             });
}

/// Where each value would go in its sorted row: before its equals, or after them.
template <bool kAfterEquals>
Value search_sorted(OpContext& op) {
  const Value sorted = op.input(0);
  const Value values = op.input(1);
  ops::expect_rank(sorted, 2, "the sorted rows");
  ops::expect_rank(values, 2, "the values");
  ops::expect_number(values, "the values");
  ops::expect_same_dtype(sorted, values);
  op.builder().same_size(sorted.dim(0), values.dim(0), "the numbers of rows differ");
  const Value count = op.builder().reduce(
      Reducer::Sum, values.shape(), {sorted.dim(1)}, [&](const Indices& i, const Indices& k) {
        const Expr entry = sorted(i[0], k[0]);
        return cast(DType::I64, kAfterEquals ? ~lt(values(i), entry) : lt(entry, values(i)));
      });
  return ops::cast(op.type_attr("out_type", DType::I32), count);
}

void convert_unique(OpContext& op) {
  const bool has_axis = op.op().ends_with("V2");
  const Dims axes = has_axis ? static_ints(op, 1, "the axis") : Dims{};
  if (axes.size() > 1) op.unsupported("more than one axis");
  if (axes.empty()) ops::expect_rank(op.input(0), 1, "the input");
  const ops::Distinct found = ops::unique(op.input(0), axes.empty() ? 0 : axes[0], false);
  const DType dtype = op.type_attr("out_idx", DType::I32);
  op.set_outputs({found.values, ops::cast(dtype, found.inverse)});
  if (op.op().starts_with("UniqueWithCounts")) op.set_output(2, ops::cast(dtype, found.counts));
}

void list_diff(OpContext& op) {
  const Value x = op.input(0);
  const Value y = op.input(1);
  ops::expect_rank(x, 1, "the first list");
  ops::expect_rank(y, 1, "the second list");
  const Value pairs = ops::equal(ops::unsqueeze(x, {1}), y);
  const Value absent = ops::unary(Op::Not, ops::reduce(Reducer::Max, pairs, {1}, false));
  const Value positions = ops::squeeze(ops::nonzero(absent), {1});
  op.set_output(0, ops::gather(x, positions, 0, ops::NegativeIndices::Refuse));
  op.set_output(1, ops::cast(op.type_attr("out_idx", DType::I32), positions));
}

}  // namespace

void add_reduction_operators(Registry& registry) {
  static constexpr auto kRows = std::to_array<Simple>({
      {"All", reduce_row<Reducer::Min>},
      {"Any", reduce_row<Reducer::Max>},
      {"ArgMax", arg_row<Reducer::Max>},
      {"ArgMin", arg_row<Reducer::Min>},
      {"Bucketize", bucketize},
      {"Cumprod", cumulative_row<Reducer::Product>},
      {"Cumsum", cumulative_row<Reducer::Sum>},
      {"CumulativeLogsumexp", cumulative_logsumexp},
      {"EuclideanNorm", euclidean_norm},
      {"InTopK", in_top_k},
      {"InTopKV2", in_top_k},
      {"L2Loss", l2_loss},
      {"LogSoftmax", [](OpContext& op) { return ops::log_softmax(op.input(0), {-1}); }},
      {"LowerBound", search_sorted<false>},
      {"Max", reduce_row<Reducer::Max>},
      {"Mean", reduce_mean},
      {"Min", reduce_row<Reducer::Min>},
      {"NthElement", nth_element},
      {"Prod", reduce_row<Reducer::Product>},
      {"Softmax", [](OpContext& op) { return ops::softmax(op.input(0), {-1}); }},
      {"Sum", reduce_row<Reducer::Sum>},
      {"UpperBound", search_sorted<true>},
      {"Where", [](OpContext& op) { return ops::nonzero(op.input(0)); }},
  });
  add_rows(registry, kRows);
  registry.add("ApproxTopK", approximate_top_k, {"values", "indices"});
  registry.add("ListDiff", list_diff, {"out", "idx"});
  registry.add("SoftmaxCrossEntropyWithLogits", cross_entropy, {"loss", "backprop"});
  registry.add("SparseSoftmaxCrossEntropyWithLogits", sparse_cross_entropy, {"loss", "backprop"});
  registry.add({"TopK", "TopKV2"}, convert_top_k, {"values", "indices"});
  registry.add({"Unique", "UniqueV2", "UniqueWithCounts", "UniqueWithCountsV2"}, convert_unique,
               {"y", "idx", "count"});
}

}  // namespace tw::tf
