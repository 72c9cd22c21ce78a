#include "base/scalar.h"

#include <cmath>
#include <cstring>
#include <limits>

#include "base/error.h"

namespace tw {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

template <typename T>
T read(const void* address) {
  T value;
  std::memcpy(&value, address, sizeof value);
  return value;
}

template <typename T>
void write(void* address, T value) {
  std::memcpy(address, &value, sizeof value);
}

double decode_half(uint16_t bits) {
  const int exponent = (bits >> 10) & 31;
  const int fraction = bits & 1023;
  double magnitude =
      std::ldexp(exponent == 0 ? fraction : fraction + 1024, std::max(exponent, 1) - 25);
  if (exponent == 31) magnitude = fraction == 0 ? kInfinity : std::nan("");
  return (bits & 0x8000) != 0 ? -magnitude : magnitude;
}

uint16_t encode_half(float value) {
  const int sign = std::signbit(value) ? 0x8000 : 0;
  const float magnitude = std::fabs(value);
  if (std::isnan(value)) return sign | 0x7e00;
  if (magnitude >= 65520.0F) return sign | 0x7c00;
  const int exponent = magnitude < 0x1p-14F ? -14 : std::ilogb(magnitude);
  const int significand = static_cast<int>(std::nearbyint(std::ldexp(magnitude, 10 - exponent)));
  return sign | (((exponent + 14) << 10) + significand);
}

double decode_bfloat(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }

uint16_t encode_bfloat(float value) {
  if (std::isnan(value)) return 0x7fc0;
  const auto bits = std::bit_cast<uint32_t>(value);
  return (bits + 0x7fff + ((bits >> 16) & 1)) >> 16;
}

int64_t truncate(double value, DType to) {
  if (to == DType::U64 && value >= 0x1p63 && value < 0x1p64) {
    return static_cast<int64_t>(static_cast<uint64_t>(value));
  }
  if (byte_size(to) == 8 || to == DType::U32) {
    return std::fabs(value) < 0x1p63 ? static_cast<int64_t>(value) : INT64_MIN;
  }
  return std::fabs(value) < 0x1p31 ? static_cast<int64_t>(value) : INT32_MIN;
}

}  // namespace

Scalar load_scalar(DType dtype, const void* address) {
  switch (dtype) {
    case DType::F16: return Scalar::of_float(decode_half(read<uint16_t>(address)));
    case DType::BF16: return Scalar::of_float(decode_bfloat(read<uint16_t>(address)));
    case DType::F32: return Scalar::of_float(read<float>(address));
    case DType::Bool: return Scalar::of_int(read<uint8_t>(address) != 0 ? 1 : 0);
    case DType::I8: return Scalar::of_int(read<int8_t>(address));
    case DType::U8: return Scalar::of_int(read<uint8_t>(address));
    case DType::I16: return Scalar::of_int(read<int16_t>(address));
    case DType::U16: return Scalar::of_int(read<uint16_t>(address));
    case DType::I32: return Scalar::of_int(read<int32_t>(address));
    case DType::U32: return Scalar::of_int(read<uint32_t>(address));
    case DType::C128: TW_UNREACHABLE("complex128 does not fit a Scalar");
    default: return Scalar::of_int(read<int64_t>(address));
  }
}

void store_scalar(DType dtype, Scalar value, void* address) {
  switch (dtype) {
    case DType::F16: write(address, encode_half(static_cast<float>(value.as_float()))); break;
    case DType::BF16: write(address, encode_bfloat(static_cast<float>(value.as_float()))); break;
    case DType::F32: write(address, static_cast<float>(value.as_float())); break;
    case DType::C128: TW_UNREACHABLE("complex128 does not fit a Scalar");
    default:
      static_assert(std::endian::native == std::endian::little);
      std::memcpy(address, &value, byte_size(dtype));
  }
}

double round_to(DType dtype, double value) {
  switch (dtype) {
    case DType::F16: return decode_half(encode_half(static_cast<float>(value)));
    case DType::BF16: return decode_bfloat(encode_bfloat(static_cast<float>(value)));
    case DType::F32: return static_cast<float>(value);
    default: return value;
  }
}

int64_t wrap_to(DType dtype, int64_t value) {
  switch (dtype) {
    case DType::Bool: return value & 1;
    case DType::I8: return static_cast<int8_t>(value);
    case DType::U8: return static_cast<uint8_t>(value);
    case DType::I16: return static_cast<int16_t>(value);
    case DType::U16: return static_cast<uint16_t>(value);
    case DType::I32: return static_cast<int32_t>(value);
    case DType::U32: return static_cast<uint32_t>(value);
    default: return value;
  }
}

Scalar convert(Scalar value, DType from, DType to) {
  if (is_float(from)) {
    if (is_float(to)) return Scalar::of_float(round_to(to, value.as_float()));
    if (to == DType::Bool) return Scalar::of_int(value.as_float() != 0 ? 1 : 0);
    return Scalar::of_int(wrap_to(to, truncate(value.as_float(), to)));
  }
  const int64_t number = value.as_int();
  if (to == DType::Bool) return Scalar::of_int(number != 0 ? 1 : 0);
  if (!is_float(to)) return Scalar::of_int(wrap_to(to, number));
  const auto bits = static_cast<uint64_t>(number);
  if (to == DType::F64) {
    return Scalar::of_float(from == DType::U64 ? static_cast<double>(bits)
                                               : static_cast<double>(number));
  }
  return Scalar::of_float(
      round_to(to, from == DType::U64 ? static_cast<float>(bits) : static_cast<float>(number)));
}

Scalar lowest(DType dtype) {
  if (is_float(dtype)) return Scalar::of_float(-kInfinity);
  return Scalar::of_int(is_unsigned(dtype) ? 0 : ~highest(dtype).as_int());
}

Scalar highest(DType dtype) {
  if (is_float(dtype)) return Scalar::of_float(kInfinity);
  if (is_unsigned(dtype)) return Scalar::of_int(wrap_to(dtype, -1));
  return Scalar::of_int(INT64_MAX >> (64 - 8 * byte_size(dtype)));
}

}  // namespace tw
