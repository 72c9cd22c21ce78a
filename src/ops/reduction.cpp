#include "ops/reduction.h"

#include "expr/index.h"
#include "ops/elementwise.h"
#include "ops/precision.h"
#include "ops/shape.h"

namespace tw::ops {
namespace {

/// Reduces `term`, which gets the subscripts of an element of `x`, over `axes`.
Value reduce_terms(Reducer reducer, Value x, const Axes& axes, bool keep_dims,
                   FunctionRef<Expr(const Indices&)> term) {
  const std::vector<bool> reduced = axis_mask(x.builder(), axes, x.rank());
  Shape shape;
  Shape extents;
  for (int k = 0; k < x.rank(); ++k) {
    (reduced[k] ? extents : shape).push_back(x.dim(k));
    if (reduced[k] && keep_dims) shape.emplace_back(1);
  }
  return x.builder().reduce(reducer, shape, extents, [&](const Indices& i, const Indices& r) {
    Indices source;
    size_t kept = 0;
    size_t summed = 0;
    for (int k = 0; k < x.rank(); ++k) {
      source.push_back(reduced[k] ? r[summed++] : i[keep_dims ? k : kept++]);
    }
    return term(source);
  });
}

Expr reduced_count(Value x, const Axes& axes) {
  const std::vector<bool> reduced = axis_mask(x.builder(), axes, x.rank());
  Expr count = 1;
  for (int k = 0; k < x.rank(); ++k) {
    if (reduced[k]) count = count * x.dim(k);
  }
  return count;
}

/// `x` less its maximum, so that no exponential overflows.
Value below_maximum(Value x, const Axes& axes) {
  expect_float(x, "the input");
  const Value wide = in_working_type(x);
  return subtract(wide, reduce(Reducer::Max, wide, axes, true));
}

Value running_totals(const char* function, Value x, int64_t axis, bool exclusive, bool reverse) {
  const Value terms = in_working_type(x);
  const LibraryCall call = {.function = function,
                            .ints = {axis_of(x, axis), exclusive ? 1 : 0, reverse ? 1 : 0}};
  return cast(x.dtype(), x.builder().add(call, {terms}, {terms.type()})[0]);
}

}  // namespace

Value reduce(Reducer reducer, Value x, const Axes& axes, bool keep_dims) {
  const bool is_ordering = reducer == Reducer::Min || reducer == Reducer::Max;
  if (!is_ordering || x.dtype() != DType::Bool) expect_number(x, "the input");
  if (axes.empty()) return x;
  const Value terms = is_ordering ? x : in_working_type(x);
  return cast(x.dtype(), reduce_terms(reducer, terms, axes, keep_dims,
                                      [&](const Indices& i) { return terms(i); }));
}

Value mean(Value x, const Axes& axes, bool keep_dims) {
  expect_number(x, "the input");
  if (axes.empty()) return x;
  const DType wide_integer = is_unsigned(x.dtype()) ? DType::U64 : DType::I64;
  const Value terms = is_float(x.dtype()) ? in_working_type(x) : cast(wide_integer, x);
  const Expr count = cast(terms.dtype(), reduced_count(x, axes));
  return cast(x.dtype(), map(reduce(Reducer::Sum, terms, axes, keep_dims),
                             [&](Expr sum) { return sum / count; }));
}

Value log_sum_exp(Value x, const Axes& axes, bool keep_dims) {
  expect_float(x, "the input");
  const Value wide = in_working_type(x);
  const Value shift = map(reduce(Reducer::Max, wide, axes, true), [](Expr greatest) {
    return select(is_finite(greatest), greatest, zero_of(greatest.dtype()));
  });
  const Value sum = reduce(Reducer::Sum, unary(Op::Exp, subtract(wide, shift)), axes, true);
  const Value result = cast(x.dtype(), add(unary(Op::Log, sum), shift));
  return keep_dims ? result : squeeze(result, axes);
}

Value arg_extreme(Reducer reducer, Value x, int64_t axis, const ArgOptions& options) {
  if (x.dtype() != DType::Bool) expect_number(x, "the input");
  if (!is_integer(options.dtype)) {
    reject(x.builder(), cat("positions cannot have the type ", options.dtype));
  }
  const int k = axis_of(x, axis);
  x.builder().require(gt(x.dim(k), 0), cat("axis ", k, " of ", x.type(), " is empty"));

  const bool has_nan = is_float(x.dtype());
  if (has_nan && !options.nan_wins) {
    x = map(x, [&](Expr e) { return select(is_nan(e), identity_of(reducer, e.dtype()), e); });
  }
  const Value best = reduce(reducer, x, {k}, true);
  const Reducer tie_break = options.last_of_ties ? Reducer::Max : Reducer::Min;
  const DType counter = provably_le(x.dim(k), INT32_MAX) ? DType::I32 : DType::I64;
  const Value position = reduce_terms(tie_break, x, {k}, options.keep_dims, [&](const Indices& i) {
    Expr matches = eq(x(i), best(replaced(i, k, 0)));
    if (has_nan && options.nan_wins) matches = matches | is_nan(x(i));
    return select(matches, cast(counter, i[k]), identity_of(tie_break, counter));
  });
  return cast(options.dtype, position);
}

Value softmax(Value x, const Axes& axes) {
  const Value powers = unary(Op::Exp, below_maximum(x, axes));
  return cast(x.dtype(), divide(powers, reduce(Reducer::Sum, powers, axes, true)));
}

Value log_softmax(Value x, const Axes& axes) {
  const Value shifted = below_maximum(x, axes);
  // The maxima's terms of 1 are counted apart, or they would swallow a tiny rest.
  const auto sum = [&](FunctionRef<Expr(Expr)> term) {
    return reduce(Reducer::Sum, map(shifted, term), axes, true);
  };
  const Value maxima = sum([](Expr v) { return cast(v.dtype(), eq(v, 0)); });
  const Value rest = sum([](Expr v) { return select(eq(v, 0), constant(v.dtype(), 0), exp(v)); });
  const Value log_sum =
      map(maxima, rest, [](Expr ones, Expr small) { return unary(Op::Log1p, ones - 1 + small); });
  return cast(x.dtype(), subtract(shifted, log_sum));
}

Value cumulative(Reducer reducer, Value x, int64_t axis, bool exclusive, bool reverse) {
  TW_ASSERT(reducer == Reducer::Sum || reducer == Reducer::Product);
  expect_number(x, "the input");
  const char* function = reducer == Reducer::Sum ? "cumulative_sum" : "cumulative_product";
  return running_totals(function, x, axis, exclusive, reverse);
}

Value cumulative_log_sum_exp(Value x, int64_t axis, bool exclusive, bool reverse) {
  expect_float(x, "the input");
  return running_totals("cumulative_log_sum", x, axis, exclusive, reverse);
}

}  // namespace tw::ops
