#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace tw {

/// The type of a tensor's elements, or of a scalar expression.
enum class DType : uint8_t {
  Bool,  ///< One byte, 0 or 1.
  I8,
  U8,
  I16,
  U16,
  I32,
  U32,
  I64,
  U64,
  F16,
  BF16,
  F32,
  F64,
  C64,     ///< A pair of F32. Kernels only move it; Bitcast to U64 reaches its parts.
  C128,    ///< A pair of F64. Kernels only move it.
  String,  ///< An 8-byte handle. Kernels only move it; library calls reach the text.
  Index,   ///< Sizes and subscripts: 64 bits, assumed never to overflow. No tensor holds it.
};

[[nodiscard]] int byte_size(DType dtype);

[[nodiscard]] constexpr bool is_float(DType t) { return t >= DType::F16 && t <= DType::F64; }
[[nodiscard]] constexpr bool is_integer(DType t) {
  return (t >= DType::I8 && t <= DType::U64) || t == DType::Index;
}
/// Bool counts as unsigned.
[[nodiscard]] constexpr bool is_unsigned(DType t) {
  return t == DType::Bool || t == DType::U8 || t == DType::U16 || t == DType::U32 ||
         t == DType::U64;
}

/// NumPy's name for the type, as in `float32`.
[[nodiscard]] std::string_view name_of(DType dtype);
[[nodiscard]] std::optional<DType> dtype_named(std::string_view name);
void append(std::string& out, DType dtype);

}  // namespace tw
