#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace tw {

/// What the factors of a float32 product may be rounded to, so that tensor cores can multiply
/// them. Sums stay in float32.
enum class ProductPrecision : uint8_t { F32, Tf32, F16 };
inline constexpr std::array<std::string_view, 3> kProductPrecisionNames = {"f32", "tf32", "f16"};

}  // namespace tw
