#include "expr/index.h"
#include "import/onnx/operators/common.h"
#include "ops/gather.h"
#include "ops/search.h"

namespace tw::onnx {
namespace {

constexpr auto kFromEnd = ops::NegativeIndices::FromEnd;

Reducer scatter_reducer(Call& call) {
  return call.choice<Reducer>("reduction", {{"none", Reducer::None},
                                            {"add", Reducer::Sum},
                                            {"mul", Reducer::Product},
                                            {"min", Reducer::Min},
                                            {"max", Reducer::Max}});
}

Value gather(Call& call) {
  return ops::gather(call.input(0), call.input(1), call.integer("axis", 0), kFromEnd);
}

Value gather_elements(Call& call) {
  return ops::gather_elements(call.input(0), call.input(1), call.integer("axis", 0), kFromEnd);
}

Value gather_nd(Call& call) {
  return ops::gather_nd(call.input(0), call.input(1), kFromEnd, call.integer("batch_dims", 0));
}

/// Calls `scatter(target, updates, reducer)`. A mean also counts the target's own element.
Value scatter_with_reduction(Call& call, FunctionRef<Value(Value, Value, Reducer)> scatter) {
  const Value target = call.input(0);
  const Value updates = call.input(2);
  if (call.text("reduction", "") != "mean") return scatter(target, updates, scatter_reducer(call));
  ops::expect_same_dtype(call.numbers(0), updates);
  DType wide = is_unsigned(target.dtype()) ? DType::U64 : DType::I64;
  if (is_float(target.dtype())) wide = DType::F64;
  const auto ones = [&](Value x) {
    return ops::fill(call.builder(), x.shape(), constant(wide, 1));
  };
  const Value sums = scatter(ops::cast(wide, target), ops::cast(wide, updates), Reducer::Sum);
  return ops::map(
      sums, scatter(ones(target), ones(updates), Reducer::Sum), [&](Expr sum, Expr count) {
        return cast(target.dtype(), is_float(wide) ? sum / count : ops::floor_div(sum, count));
      });
}

Value scatter_elements(Call& call) {
  return scatter_with_reduction(call, [&](Value target, Value updates, Reducer reducer) {
    return ops::scatter_elements(target, call.input(1), updates, call.integer("axis", 0), reducer,
                                 kFromEnd);
  });
}

Value scatter_nd(Call& call) {
  return scatter_with_reduction(call, [&](Value target, Value updates, Reducer reducer) {
    return ops::scatter_nd(target, call.input(1), updates, reducer, kFromEnd);
  });
}

/// Writes each sample's update into its cache, at that sample's own position.
Value tensor_scatter(Call& call) {
  Builder& builder = call.builder();
  const Value cache = call.input(0);
  const Value update = call.input(1);
  const int axis = ops::axis_of(cache, call.integer("axis", -2));
  const bool circular = call.choice<bool>("mode", {{"linear", false}, {"circular", true}});
  ops::expect_same_dtype(cache, update);
  ops::expect_rank(update, cache.rank(), "the update");
  ops::same_shape(builder, ops::erased(cache.shape(), axis), ops::erased(update.shape(), axis));
  const Expr capacity = cache.dim(axis);
  const Expr length = update.dim(axis);
  builder.require(boolean(axis > 0) & le(length, capacity), "the update does not fit the cache");
  const Value starts = input_or_zeros(call, 2, DType::I64, {cache.dim(0)});
  return builder.compute(cache.shape(), [&](const Indices& i) {
    const Expr step =
        circular
            ? (i[axis] - cast(DType::Index, starts(i[0]) % cast(DType::I64, capacity))) % capacity
            : i[axis] - ops::read_index(starts, {i[0]}, capacity - length + 1,
                                        ops::NegativeIndices::Refuse);
    return guard(le(0, step) & lt(step, length), update(ops::replaced(i, axis, step)), cache(i));
  });
}

Value one_hot(Call& call) {
  const std::vector<Expr> depth = call.builder().sizes(ops::cast(DType::I64, call.numbers(1)));
  const Value values = call.input(2);
  if (depth.size() != 1) call.reject("it takes one depth");
  ops::same_shape(call.builder(), values.shape(), {2});
  return ops::one_hot(ops::cast(DType::I64, call.numbers(0)), depth[0], call.integer("axis", -1),
                      values(1), values(0),
                      call.opset() < 11 ? ops::NegativeIndices::Refuse : kFromEnd);
}

Value reverse_sequence(Call& call) {
  return ops::reverse_sequence(call.input(0), call.input(1), call.integer("batch_axis", 1),
                               call.integer("time_axis", 0));
}

/// Input 0, flattened unless the node names an axis.
Value flat_unless_axis(Call& call) {
  const Value x = call.input(0);
  return call.has("axis") ? x : ops::reshape(x, {product(x.shape())});
}

Value compress(Call& call) {
  return ops::compress(flat_unless_axis(call), call.input(1), call.integer("axis", 0));
}

Values unique(Call& call) {
  const ops::Distinct found =
      ops::unique(flat_unless_axis(call), call.integer("axis", 0), call.flag("sorted", true));
  return {found.values, found.first_positions, found.inverse, found.counts};
}

Values top_k(Call& call) {
  call.ignore({"sorted"});
  const Expr k = call.has("k") ? Expr(call.integer("k")) : call.size(1);
  const ops::Ranked best =
      ops::top_k(call.input(0), k, call.integer("axis", -1), call.flag("largest", true));
  return {best.values, best.positions};
}

}  // namespace

OperatorTable indexing_operators() {
  return {
      {"Compress", compress},
      {"Gather", keeping_type<gather>},
      {"GatherElements", keeping_type<gather_elements>},
      {"GatherND", keeping_type<gather_nd>},
      {"NonZero", [](Call& c) { return ops::transpose(ops::nonzero(c.input(0)), {1, 0}); }},
      {"OneHot", one_hot},
      {"ReverseSequence", reverse_sequence},
      {"Scatter", scatter_elements},
      {"ScatterElements", scatter_elements},
      {"ScatterND", scatter_nd},
      {"TensorScatter", keeping_type<tensor_scatter>},
      {"TopK", top_k},
      {"Unique", unique},
  };
}

}  // namespace tw::onnx
