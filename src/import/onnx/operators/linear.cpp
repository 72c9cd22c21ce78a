#include "import/onnx/operators/common.h"
#include "ops/control_flow.h"
#include "ops/gather.h"
#include "ops/matmul.h"
#include "ops/reduction.h"

namespace tw::onnx {
namespace {

Value scaled_by(Value x, double factor) {
  if (factor == 1) return x;
  const DType real = is_float(x.dtype()) ? x.dtype() : DType::F64;
  return ops::map(x, [&](Expr element) { return cast(x.dtype(), cast(real, element) * factor); });
}

Value gemm(Call& call) {
  const auto operand = [&](int position) {
    ops::expect_same_dtype(call.input(0), call.input(position));
    return ops::in_working_type(call.numbers(position));
  };
  if (call.opset() < 29) ops::expect_rank(call.input(0), 2, "A");
  ops::expect_rank(call.input(1), 2, "B");
  call.ignore({"broadcast"});
  Value y = ops::matmul(operand(0), operand(1), call.flag("transA"), call.flag("transB"));
  y = scaled_by(y, call.real("alpha", 1));
  // As in BLAS, a beta of 0 leaves C unread.
  const double beta = call.real("beta", 1);
  if (call.optional_input(2).defined() && beta != 0) {
    const Value bias = scaled_by(operand(2), beta);
    ops::same_shape(call.builder(), ops::broadcast_shapes(call.builder(), y.shape(), bias.shape()),
                    y.shape());
    y = ops::add(y, bias);
  }
  return ops::cast(call.input(0).dtype(), y);
}

Value fused_gemm(Call& call) {
  return map_floats(gemm(call), Activation::from_attributes(call, call.text("activation"),
                                                            "activation_alpha", "activation_beta"));
}

Value fused_matmul(Call& call) {
  const auto operand = [&](int position, std::string_view rows_first) {
    return call.flag(rows_first) ? ops::move_axis(call.input(position), 0, -2)
                                 : call.input(position);
  };
  const Value product = ops::matmul(operand(0, "transBatchA"), operand(1, "transBatchB"),
                                    call.flag("transA"), call.flag("transB"));
  return scaled_by(product, call.real("alpha", 1));
}

Value gemm_fast_gelu(Call& call) {
  return map_floats(add_if_given(ops::matmul(call.input(0), call.input(1)), call.optional_input(2)),
                    &ops::gelu_tanh);
}

Value einsum(Call& call) {
  (void)call.input(0);
  return ops::einsum(call.text("equation"), call.inputs());
}

/// Multiplies each row by the weight matrices that it selects.
Value grouped_matmul(Call& call) {
  const auto selected = [&](int position) {
    return ops::in_working_type(
        ops::gather(call.input(position), call.input(2), 0, ops::NegativeIndices::Refuse));
  };
  ops::expect_rank(call.input(2), 2, "the group indices");
  ops::expect_same_dtype(call.input(0), call.input(1));
  Value y = ops::einsum(call.flag("transB") ? "mk,msnk->msn" : "mk,mskn->msn",
                        {ops::in_working_type(call.input(0)), selected(1)});
  if (call.has_input(3)) y = ops::add(y, selected(3));
  return ops::cast(call.input(0).dtype(), y);
}

/// Gaussian elimination with partial pivoting, one column an iteration.
Value determinant(Call& call) {
  const Value x = ops::in_working_type(call.floats(0));
  ops::expect_min_rank(x, 2, "the input");
  const Expr size = call.builder().same_size(x.dim(-2), x.dim(-1), "the matrices are not square");
  const Shape batch = ops::sublist(x.shape(), 0, x.rank() - 2);
  const auto eliminate = [&](Builder& inner, Value step, const Values& carried) {
    const Expr column = ops::step_subscript(step, size);
    const auto at = [&](const Indices& i, Expr r, Expr c) {
      return carried[0](ops::joined(ops::sublist(i, 0, batch.size()), {r, c}));
    };
    const Value sizes = inner.compute(ops::joined(batch, {size}), [&](const Indices& i) {
      return select(lt(i.back(), column), constant(x.dtype(), -1), abs(at(i, i.back(), column)));
    });
    const Value best = ops::arg_extreme(Reducer::Max, sizes, -1, {});
    const auto pivot_row = [&](const Indices& i) {
      return clamp(cast(DType::Index, best(ops::sublist(i, 0, batch.size()))), 0, size - 1);
    };
    // Only the rows after this one are read again. The pivot's takes over this one's elements.
    const Value reduced = inner.compute(x.shape(), [&](const Indices& i) {
      const Expr row = select(eq(i.end()[-2], pivot_row(i)), column, i.end()[-2]);
      const Expr pivot = at(i, pivot_row(i), column);
      const Expr ratio = select(eq(pivot, 0), pivot, at(i, row, column) / pivot);
      return at(i, row, i.back()) - ratio * at(i, pivot_row(i), i.back());
    });
    const Value product = inner.compute(batch, [&](const Indices& i) {
      const Expr pivot = at(i, pivot_row(i), column);
      return carried[1](i) * select(eq(pivot_row(i), column), pivot, -pivot);
    });
    return ops::Iteration{{reduced, product}};
  };
  const Value ones = ops::fill(call.builder(), batch, constant(x.dtype(), 1));
  return ops::cast(call.input(0).dtype(),
                   ops::repeat(call.builder(), size, {x, ones}, eliminate)[1]);
}

}  // namespace

OperatorTable linear_operators() {
  return {
      {"Det", determinant},
      {"Einsum", einsum},
      {"Gemm", gemm},
      {"GroupedMatMul", grouped_matmul},
      {"MatMul", [](Call& c) { return ops::matmul(c.input(0), c.input(1)); }},
      {"com.microsoft.FusedGemm", fused_gemm},
      {"com.microsoft.FusedMatMul", fused_matmul},
      {"com.microsoft.GemmFastGelu", gemm_fast_gelu},
  };
}

}  // namespace tw::onnx
