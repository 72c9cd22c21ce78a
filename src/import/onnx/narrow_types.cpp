#include "import/onnx/narrow_types.h"

#include <algorithm>
#include <array>

#include "expr/index.h"
#include "expr/traverse.h"
#include "ops/precision.h"
#include "ops/quantization.h"

namespace tw::onnx {
namespace {

using NarrowKind = NarrowType::Kind;
using Specials = ops::Minifloat::Specials;

constexpr auto kNarrowTypes = std::to_array<NarrowType>({
    {17, "float8e4m3fn", 8, NarrowKind::Float, {4, 3, 7, 448, Specials::NanIsAllOnes}},
    {18, "float8e4m3fnuz", 8, NarrowKind::Float, {4, 3, 8, 240, Specials::NanIsMinusZero}},
    {19, "float8e5m2", 8, NarrowKind::Float, {5, 2, 15, 57344, Specials::Ieee}},
    {20, "float8e5m2fnuz", 8, NarrowKind::Float, {5, 2, 16, 57344, Specials::NanIsMinusZero}},
    {21, "uint4", 4, NarrowKind::Unsigned},
    {22, "int4", 4, NarrowKind::Signed},
    {23, "float4e2m1", 4, NarrowKind::Float, {2, 1, 1, 6, Specials::None}},
    {24, "float8e8m0", 8, NarrowKind::PowerOfTwo},
    {25, "uint2", 2, NarrowKind::Unsigned},
    {26, "int2", 2, NarrowKind::Signed},
});

int lowest_level(const NarrowType& type) {
  return type.kind == NarrowKind::Signed ? -(1 << (type.bits - 1)) : 0;
}

}  // namespace

const NarrowType* narrow_type_of(int64_t element_type) {
  const auto* found = std::ranges::find(kNarrowTypes, element_type, &NarrowType::number);
  return found == kNarrowTypes.end() ? nullptr : found;
}

Dims packed_dims(const NarrowType& type, Dims dims) {
  const int per_byte = 8 / type.bits;
  if (dims.empty() || dims.back() % per_byte != 0)
    return {(element_count(dims) + per_byte - 1) / per_byte};
  dims.back() /= per_byte;
  return dims;
}

Value add_stored_tensor(Builder& builder, const StoredTensor& stored) {
  const Value bytes = builder.constant(stored.tensor);
  if (stored.narrow == nullptr) return bytes;
  const NarrowType& type = *stored.narrow;
  const Shape shape = to_shape(stored.dims);
  return builder.compute(shape, [&](const Indices& i) {
    const Expr position = bytes.rank() > 1 ? i.back() : linearize(i, shape);
    const Expr field = ops::packed_field(bytes, ops::sublist(i, 0, bytes.rank() - 1), position,
                                         type.bits, type.kind == NarrowKind::Signed);
    if (type.is_integer()) return field;
    return type.kind == NarrowKind::Float ? ops::decode_minifloat(type.format, field)
                                          : ops::decode_e8m0(field);
  });
}

Expr narrow_element(Value x, const Indices& at) {
  const Graph& graph = x.builder().graph();
  const Node& node = graph.producer(x.id());
  const auto* compute = node.as<Compute>();
  const bool decodes = compute != nullptr && compute->reducer == Reducer::None &&
                       node.inputs.size() == 1 &&
                       graph.producer(node.inputs[0]).as<Constant>() != nullptr;
  return decodes ? substitute(body_over_values(node), at) : x(at);
}

Expr convert_to_narrow(const NarrowType& type, Expr x, bool saturate, ops::PowerRounding rounding) {
  if (type.is_integer()) {
    const Expr whole = cast(DType::I32, is_float(x.dtype()) ? unary(Op::Round, x) : x);
    return ((whole - lowest_level(type)) & ((1 << type.bits) - 1)) + lowest_level(type);
  }
  if (type.kind == NarrowKind::PowerOfTwo) return ops::round_to_e8m0(x, rounding, saturate);
  return ops::round_to_minifloat(type.format, x.dtype() == DType::F64 ? x : cast(DType::F32, x),
                                 saturate);
}

Expr quantize_to_narrow(const NarrowType& type, Expr ratio, Expr zero_point, bool saturate) {
  const Expr zero = cast(DType::F32, zero_point);
  if (!type.is_integer()) {
    // The bitcast rounds a half, which the division's precision asks for.
    if (ops::working_type(ratio.dtype()) != ratio.dtype())
      ratio = bitcast(ratio.dtype(), bitcast(DType::U16, ratio));
    return convert_to_narrow(type, cast(DType::F32, ratio) + zero, saturate);
  }
  const int lowest = lowest_level(type);
  const Expr level = cast(DType::F32, unary(Op::Round, ratio)) + zero;
  // Wrapping keeps what a NaN becomes within the type.
  return convert_to_narrow(
      type, cast(DType::I32, clamp(level, lowest, lowest + (1 << type.bits) - 1)), saturate);
}

}  // namespace tw::onnx
