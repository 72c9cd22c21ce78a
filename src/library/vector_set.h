#pragma once

#include <cstdint>

namespace tw::library {

/// The instructions that a library function's inner loop uses. Results never depend on them.
enum class VectorSet : uint8_t { Portable, Avx2, Avx512 };

/// This machine runs it, and every one before it.
[[nodiscard]] inline VectorSet widest_vector_set() {
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx512f")) return VectorSet::Avx512;
  if (__builtin_cpu_supports("avx2")) return VectorSet::Avx2;
#endif
  return VectorSet::Portable;
}

}  // namespace tw::library
