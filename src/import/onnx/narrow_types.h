#pragma once

#include <string_view>

#include "graph/builder.h"
#include "ops/minifloats.h"

namespace tw::onnx {

/// An element type of ONNX that no graph has: int4, float8 and the like.
///
/// A tensor of such a type is a node of int32 or float32 that holds exactly its values, and its
/// Binding names the type. A constant stays packed in bytes, which that node decodes.
struct NarrowType {
  enum class Kind : uint8_t { Unsigned, Signed, Float, PowerOfTwo };

  int64_t number = 0;  ///< In TensorProto.DataType.
  std::string_view name;
  int bits = 0;
  Kind kind = Kind::Unsigned;
  ops::Minifloat format;  ///< Of a Float.

  [[nodiscard]] bool is_integer() const { return kind == Kind::Unsigned || kind == Kind::Signed; }
};

/// Null for any other TensorProto.DataType.
[[nodiscard]] const NarrowType* narrow_type_of(int64_t element_type);

/// A tensor as the model file has it.
struct StoredTensor {
  /// For a narrow type, uint8 of `packed_dims`.
  Tensor tensor;
  const NarrowType* narrow = nullptr;
  Dims dims;
};

/// ONNX packs all elements in one run. The bytes have the tensor's rows, if those are whole bytes.
[[nodiscard]] Dims packed_dims(const NarrowType& type, Dims dims);

[[nodiscard]] Value add_stored_tensor(Builder& builder, const StoredTensor& stored);

/// An element of a narrow tensor. That of a constant is decoded here, so no other element is.
[[nodiscard]] Expr narrow_element(Value x, const Indices& at);

/// A number as `type`, by the rules of Cast: integers round to even and wrap.
[[nodiscard]] Expr convert_to_narrow(const NarrowType& type, Expr x, bool saturate,
                                     ops::PowerRounding rounding = ops::PowerRounding::Up);

/// `ratio + zero_point` as `type`, by the rules of QuantizeLinear: integers saturate.
[[nodiscard]] Expr quantize_to_narrow(const NarrowType& type, Expr ratio, Expr zero_point,
                                      bool saturate);

}  // namespace tw::onnx
