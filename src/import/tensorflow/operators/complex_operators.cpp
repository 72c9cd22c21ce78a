#include <algorithm>

#include "import/tensorflow/operators/families.h"
#include "ops/complex.h"
#include "ops/elementwise.h"
#include "ops/matmul.h"
#include "ops/reduction.h"
#include "ops/shape.h"
#include "ops/slicing.h"

namespace tw::tf {
namespace {

/// One complex element.
struct Number {
  Expr real;
  Expr imaginary;
};

Number times(Number a, Number b) {
  return {a.real * b.real - a.imaginary * b.imaginary, a.real * b.imaginary + a.imaginary * b.real};
}

/// Scaled so that no square overflows.
Expr magnitude(Expr real, Expr imaginary) {
  const Expr large = max(abs(real), abs(imaginary));
  const Expr ratio = min(abs(real), abs(imaginary)) / large;
  return select(eq(large, 0) | ops::is_inf(large), large, large * sqrt(1 + ratio * ratio));
}

Number over(Number a, Number b) {
  const Expr length = magnitude(b.real, b.imaginary);
  const Number rotated = times(a, {b.real / length, -b.imaginary / length});
  return {rotated.real / length, rotated.imaginary / length};
}

Number polar(Expr length, Expr angle) {
  return {length * unary(Op::Cos, angle), length * unary(Op::Sin, angle)};
}

Expr angle(Expr real, Expr imaginary) { return binary(Op::Atan2, imaginary, real); }

Number exponential(Number z, Number /*unused*/) { return polar(exp(z.real), z.imaginary); }

Number logarithm(Number z, Number /*unused*/) {
  return {log(magnitude(z.real, z.imaginary)), angle(z.real, z.imaginary)};
}

Number square_root(Number z, Number /*unused*/) {
  return polar(sqrt(magnitude(z.real, z.imaginary)), angle(z.real, z.imaginary) * 0.5);
}

/// Applies a function of the first input and the last, which is the same one if there is one.
template <Number (*kFunction)(Number, Number)>
Value mapped(OpContext& op) {
  const Value last = op.input(op.input_count() - 1);
  ops::expect_same_dtype(op.input(0), last);
  const ops::ComplexParts a = ops::parts_of(op.input(0));
  const ops::ComplexParts b = op.input_count() == 1 ? a : ops::parts_of(last);
  const auto part = [&](Expr Number::* which) {
    return ops::map({a.real, a.imaginary, b.real, b.imaginary}, [&](std::span<const Expr> x) {
      return kFunction({x[0], x[1]}, {x[2], x[3]}).*which;
    });
  };
  return ops::from_parts({part(&Number::real), part(&Number::imaginary)});
}

template <Op kOp>
Value partwise(OpContext& op) {
  const Value a = ops::to_pairs(op.input(0));
  if constexpr (is_unary(kOp)) return ops::from_pairs(ops::unary(kOp, a));
  return ops::from_pairs(ops::binary(kOp, a, ops::to_pairs(op.input(1))));
}

Value real_function(OpContext& op, Expr (*function)(Expr, Expr)) {
  const ops::ComplexParts z = ops::parts_of(op.input(0));
  return ops::map(z.real, z.imaginary, function);
}

Value conjugate(Value z) {
  return ops::is_complex(z.dtype()) ? ops::from_pairs(ops::conjugate_pairs(ops::to_pairs(z))) : z;
}

Value conjugate_transpose(OpContext& op) {
  return ops::transpose(conjugate(op.input(0)), static_ints(op, 1, "the permutation"));
}

Value pairs_of_real(Value x) {
  return ops::pad(ops::unsqueeze(x, {-1}), Shape(x.rank() + 1, 0),
                  ops::joined(Shape(x.rank(), 0), {1}));
}

template <bool kMean>
Value complex_sum(OpContext& op) {
  ops::Axes axes = static_ints(op, 1, "the axes");
  for (int64_t& axis : axes) axis = ops::axis_of(op.input(0), axis);
  const Value pairs = ops::to_pairs(op.input(0));
  const bool keep_dims = op.bool_attr("keep_dims", false);
  return ops::from_pairs(kMean ? ops::mean(pairs, axes, keep_dims)
                               : ops::reduce(Reducer::Sum, pairs, axes, keep_dims));
}

Value complex_mat_mul(OpContext& op) {
  const bool adjoint_a = op.bool_attr("adj_x", false);
  const bool adjoint_b = op.bool_attr("adj_y", false);
  const ops::ComplexParts a = ops::parts_of(adjoint_a ? conjugate(op.input(0)) : op.input(0));
  const ops::ComplexParts b = ops::parts_of(adjoint_b ? conjugate(op.input(1)) : op.input(1));
  const auto product = [&](Value left, Value right) {
    return ops::matmul(left, right, adjoint_a || op.bool_attr("transpose_a", false),
                       adjoint_b || op.bool_attr("transpose_b", false));
  };
  const std::array terms = {product(a.real, b.real), product(a.imaginary, b.imaginary),
                            product(a.real, b.imaginary), product(a.imaginary, b.real)};
  return ops::from_parts({ops::subtract(terms[0], terms[1]), ops::add(terms[2], terms[3])});
}

/// Transforms `count` axes, which end `skipped` axes before the last one of the complex tensor.
Value transform_axes(Value pairs, int count, int skipped, bool inverse) {
  for (int k = 1; k <= count; ++k) pairs = ops::fourier(pairs, -k - skipped, inverse);
  return pairs;
}

template <int kAxes, bool kInverse>
Value fft(OpContext& op) {
  return ops::from_pairs(transform_axes(ops::to_pairs(op.input(0)), kAxes, 0, kInverse));
}

Shape fft_lengths(OpContext& op, int count) {
  const Shape lengths = sizes_input(op, 1);
  if (std::ssize(lengths) != count) {
    ops::reject(op.builder(), cat("fft_length ", lengths, " must have ", count, " entries"));
  }
  ops::expect_min_rank(op.input(0), count, "the input");
  return lengths;
}

/// Crops the last axes of the complex tensor that `pairs` stands for.
Value cropped(Value pairs, const Shape& sizes) {
  const Shape outer = ops::sublist(pairs.shape(), 0, pairs.rank() - 1 - sizes.size());
  return ops::slice(pairs, Indices(pairs.rank(), 0), ops::joined(outer, sizes, {2}));
}

template <int kAxes>
Value real_fft(OpContext& op) {
  const Shape lengths = fft_lengths(op, kAxes);
  const Value rows = ops::fourier(cropped(pairs_of_real(op.input(0)), lengths), -1, false);
  const Value half = cropped(rows, {lengths.back() / 2 + 1});
  return ops::from_pairs(transform_axes(half, kAxes - 1, 1, false));
}

template <int kAxes>
Value inverse_real_fft(OpContext& op) {
  const Shape lengths = fft_lengths(op, kAxes);
  const Shape kept = ops::replaced(lengths, kAxes - 1, lengths.back() / 2 + 1);
  const Value half = transform_axes(cropped(ops::to_pairs(op.input(0)), kept), kAxes - 1, 1, true);
  return ops::take(ops::fourier(ops::full_spectrum(half, -1, lengths.back()), -1, true), -1, 0);
}

}  // namespace

Value cast_complex(DType to, Value x) {
  const Value pairs = ops::is_complex(x.dtype()) ? ops::to_pairs(x) : pairs_of_real(x);
  if (ops::is_complex(to)) {
    return ops::from_pairs(ops::cast(to == DType::C64 ? DType::F32 : DType::F64, pairs));
  }
  return ops::cast(to, ops::take(pairs, -1, 0));
}

const Simple* find_complex_form(std::string_view op) {
  static constexpr auto kForms = std::to_array<Simple>({
      {"Add", partwise<Op::Add>},
      {"AddV2", partwise<Op::Add>},
      {"BatchMatMul", complex_mat_mul},
      {"BatchMatMulV2", complex_mat_mul},
      {"Div", mapped<over>},
      {"Exp", mapped<exponential>},
      {"Log", mapped<logarithm>},
      {"MatMul", complex_mat_mul},
      {"Mean", complex_sum<true>},
      {"Mul", mapped<times>},
      {"Neg", partwise<Op::Neg>},
      {"RealDiv", mapped<over>},
      {"Sqrt", mapped<square_root>},
      {"Square", mapped<times>},
      {"Sub", partwise<Op::Sub>},
      {"Sum", complex_sum<false>},
  });
  const auto* found = std::ranges::find(kForms, op, &Simple::op);
  return found == kForms.end() ? nullptr : found;
}

void add_complex_operators(Registry& registry) {
  static constexpr auto kRows = std::to_array<Simple>({
      {"Angle", [](OpContext& op) { return real_function(op, angle); }},
      {"Complex", [](OpContext& op) { return ops::from_parts({op.input(0), op.input(1)}); }},
      {"ComplexAbs", [](OpContext& op) { return real_function(op, magnitude); }},
      {"Conj", [](OpContext& op) { return conjugate(op.input(0)); }},
      {"ConjugateTranspose", conjugate_transpose},
      {"FFT", fft<1, false>},
      {"FFT2D", fft<2, false>},
      {"FFT3D", fft<3, false>},
      {"IFFT", fft<1, true>},
      {"IFFT2D", fft<2, true>},
      {"IFFT3D", fft<3, true>},
      {"IRFFT", inverse_real_fft<1>},
      {"IRFFT2D", inverse_real_fft<2>},
      {"IRFFT3D", inverse_real_fft<3>},
      {"Imag", [](OpContext& op) { return ops::parts_of(op.input(0)).imaginary; }},
      {"RFFT", real_fft<1>},
      {"RFFT2D", real_fft<2>},
      {"RFFT3D", real_fft<3>},
      {"Real", [](OpContext& op) { return ops::parts_of(op.input(0)).real; }},
  });
  add_rows(registry, kRows);
}

}  // namespace tw::tf
