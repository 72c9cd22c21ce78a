#include "ops/random.h"

#include <bit>

#include "import/onnx/operators/common.h"
#include "import/onnx/scope.h"

namespace tw::onnx {
namespace {

Value stream_of(Call& call) {
  if (!call.has("seed")) return call.scope().random_stream({});
  return call.scope().random_stream({std::bit_cast<int64_t>(call.real("seed"))});
}

/// The type that a node's attributes give, or its input's for the operators that end in Like.
template <bool kLike>
TensorType drawn_type(Call& call) {
  if (kLike) return {call.dtype("dtype", call.input(0).dtype()), call.input(0).shape()};
  if (!call.has("shape")) call.reject("it has no shape");
  const Dims dims = call.ints("shape");
  return {call.dtype("dtype", DType::F32), {dims.begin(), dims.end()}};
}

template <bool kLike>
Value random_normal(Call& call) {
  const auto [dtype, shape] = drawn_type<kLike>(call);
  const double mean = call.real("mean", 0);
  const double scale = call.real("scale", 1);
  return ops::map(ops::random_reals(stream_of(call), ops::Distribution::Normal, dtype, shape),
                  [&](Expr x) { return x * scale + mean; });
}

template <bool kLike>
Value random_uniform(Call& call) {
  const auto [dtype, shape] = drawn_type<kLike>(call);
  const double low = call.real("low", 0);
  const double range = call.real("high", 1) - low;
  return ops::map(ops::random_reals(stream_of(call), ops::Distribution::Uniform, dtype, shape),
                  [&](Expr x) { return x * range + low; });
}

/// True with the probability `chance`, which broadcasts to `shape`.
Value coin_flips(Value stream, Value chance, const Shape& shape) {
  return ops::binary(Op::Lt,
                     ops::random_reals(stream, ops::Distribution::Uniform, DType::F64, shape),
                     ops::cast(DType::F64, chance));
}

Value bernoulli(Call& call) {
  const Value chances = call.floats(0);
  return ops::cast(call.dtype("dtype", chances.dtype()),
                   coin_flips(stream_of(call), chances, chances.shape()));
}

Value multinomial(Call& call) {
  return ops::random_classes(stream_of(call), call.input(0), call.integer("sample_size", 1),
                             call.dtype("dtype", DType::I32));
}

Values dropout(Call& call) {
  call.ignore({"ratio", "seed", "is_test"});
  Builder& builder = call.builder();
  const Value x = call.input(0);
  const Value ratio = call.optional_input(1);
  const bool drops = call.has_input(2) &&
                     builder.static_tensor(call.input(2), "training_mode").to_ints() != Dims{0};
  if (!drops) {
    if (!call.wants_output(1)) return {x};
    const DType mask_type = call.opset() < 10 ? x.dtype() : DType::Bool;
    return {x, ops::fill(builder, x.shape(), constant(mask_type, 1))};
  }
  ops::expect_float(x, "the data");
  const Expr dropped = ratio.defined() ? ops::only_element(ratio, "the ratio") : Expr(0.5);
  const Value share = ops::fill(builder, {}, 1.0 - cast(DType::F64, dropped));
  const Value stream =
      call.scope().random_stream(call.has("seed") ? Dims{call.integer("seed")} : Dims());
  const Value mask = coin_flips(stream, share, x.shape());
  const Value scaled = ops::divide(x, ops::cast(x.dtype(), share));
  return {ops::where(mask, scaled, ops::scalar(builder, x.dtype(), 0)), mask};
}

}  // namespace

OperatorTable random_operators() {
  return {
      {"Bernoulli", bernoulli},
      {"Dropout", dropout},
      {"Multinomial", multinomial},
      {"RandomNormal", &random_normal<false>},
      {"RandomNormalLike", &random_normal<true>},
      {"RandomUniform", &random_uniform<false>},
      {"RandomUniformLike", &random_uniform<true>},
  };
}

}  // namespace tw::onnx
