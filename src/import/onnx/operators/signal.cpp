#include <numbers>

#include "import/onnx/operators/common.h"
#include "ops/complex.h"

namespace tw::onnx {
namespace {

constexpr double kTwoPi = 2 * std::numbers::pi;

/// `a0 - a1 cos(x) + a2 cos(2x)`, over one period.
Value cosine_window(Call& call, double a0, double a1, double a2) {
  const Expr size = call.size(0);
  const Expr period = cast(DType::F64, call.flag("periodic", true) ? size : size - 1);
  const Value window = call.builder().compute({size}, [&](const Indices& i) {
    const Expr angle = cast(DType::F64, i[0]) * kTwoPi / period;
    return a0 - unary(Op::Cos, angle) * a1 + unary(Op::Cos, angle * 2.0) * a2;
  });
  return ops::cast(call.dtype("output_datatype", DType::F32), window);
}

Value hamming_window(Call& call) {
  if (call.opset() < 29) return cosine_window(call, 25.0 / 46, 21.0 / 46, 0);
  return cosine_window(call, call.real("alpha", 0.54), call.real("beta", 0.46), 0);
}

/// `x` cut or filled with zeros to `length` along `axis`.
Value with_length(Value x, int axis, Expr length) {
  const Shape none(x.rank(), 0);
  return ops::pad(x, none, ops::replaced(none, axis, length - x.dim(axis)));
}

/// The Fourier transform of `length` terms along `axis`. The last axis of `x` holds a real part and
/// perhaps an imaginary one. A `one_sided` spectrum leaves out what a real signal's repeats.
Value transform(Value x, int axis, Expr length, bool one_sided, bool inverse) {
  x.builder().require(le(1, x.dim(-1)) & le(x.dim(-1), 2) & lt(0, length),
                      cat("cannot transform ", length, " terms of ", x.shape()));
  const Value pairs = with_length(ops::in_working_type(x), x.rank() - 1, 2);
  const Expr half = length / 2 + 1;
  if (one_sided && inverse) {
    const Value spectrum = ops::full_spectrum(with_length(pairs, axis, half), axis, length);
    return ops::cast(x.dtype(), ops::slice_axis(ops::fourier(spectrum, axis, true), -1, 0, 1));
  }
  const Value result = ops::fourier(with_length(pairs, axis, length), axis, inverse);
  return ops::cast(x.dtype(), one_sided ? ops::slice_axis(result, axis, 0, half) : result);
}

Value dft(Call& call) {
  const Value x = call.floats(0);
  int64_t given_axis = call.opset() < 20 ? call.integer("axis", 1) : -2;
  if (call.has_input(2)) given_axis = call.static_int(2, "the axis");
  const int axis = ops::axis_of(x, given_axis);
  if (axis == x.rank() - 1) call.reject("the last axis cannot be transformed");
  const bool inverse = call.flag("inverse");
  const bool one_sided = call.flag("onesided");
  const Expr natural = inverse && one_sided ? (x.dim(axis) - 1) * 2 : x.dim(axis);
  const Expr length = call.has_input(1) ? call.size(1) : natural;
  return transform(x, axis, length, one_sided, inverse);
}

Value stft(Call& call) {
  Builder& builder = call.builder();
  const Value signal =
      call.floats(0).rank() == 2 ? ops::unsqueeze(call.input(0), {2}) : call.input(0);
  ops::expect_rank(signal, 3, "the signal");
  const int64_t step = call.static_int(1, "the frame step");
  const Value window = call.optional_input(2);
  Expr length = signal.dim(1);
  if (window.defined()) {
    ops::expect_rank(window, 1, "the window");
    ops::expect_same_dtype(signal, window);
    length = window.dim(0);
  }
  if (call.has_input(3)) length = call.static_int(3, "the frame length");
  if (window.defined()) ops::same_shape(builder, window.shape(), {length});
  builder.require(boolean(step > 0 && step <= INT32_MAX) & le(length, signal.dim(1)),
                  "the frames do not fit the signal");
  const Shape shape = {signal.dim(0), (signal.dim(1) - length) / step + 1, length, signal.dim(2)};
  const Value frames = builder.compute(shape, [&](const Indices& i) {
    const Expr sample = signal(i[0], i[1] * step + i[2], i[3]);
    return window.defined() ? sample * window(i[2]) : sample;
  });
  return transform(frames, 2, length, call.flag("onesided", true), false);
}

Value mel_weight_matrix(Call& call) {
  const Expr bands = call.size(0);
  const Expr length = call.size(1);
  const auto real = [&](int position) {
    return cast(DType::F64, ops::only_element(call.numbers(position), "an argument"));
  };
  // The mel scale, up to a factor that cancels.
  const auto mel = [](Expr hertz) { return unary(Op::Log1p, hertz / 700.0); };
  const Value edges = call.builder().compute({bands + 2}, [&](const Indices& i) {
    const Expr step = (mel(real(4)) - mel(real(3))) / cast(DType::F64, bands + 2);
    const Expr hertz = unary(Op::Expm1, mel(real(3)) + cast(DType::F64, i[0]) * step) * 700.0;
    return floor(hertz * cast(DType::F64, length + 1) / real(2));
  });
  const Value weights = call.builder().compute({length / 2 + 1, bands}, [&](const Indices& i) {
    const Expr bin = cast(DType::F64, i[0]);
    const Expr peak = edges(i[1] + 1);
    const Expr foot = select(lt(bin, peak), edges(i[1]), edges(i[1] + 2));
    return select(eq(bin, peak), 1.0, max(1.0 - abs(bin - peak) / abs(foot - peak), 0.0));
  });
  return ops::cast(call.dtype("output_datatype", DType::F32), weights);
}

}  // namespace

OperatorTable signal_operators() {
  return {
      {"BlackmanWindow", [](Call& c) { return cosine_window(c, 0.42, 0.5, 0.08); }},
      {"DFT", dft},
      {"HammingWindow", hamming_window},
      {"HannWindow", [](Call& c) { return cosine_window(c, 0.5, 0.5, 0); }},
      {"MelWeightMatrix", mel_weight_matrix},
      {"STFT", stft},
  };
}

}  // namespace tw::onnx
