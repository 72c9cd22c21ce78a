#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

#include "base/dtype.h"

namespace tw {

/// An instruction that multiplies narrow numbers, and adds several products to each sum.
///
/// Operands come in 32-bit *words* of `interleave` consecutive terms. An element narrower than its
/// share of the word sits in the top bits of that share. A vector instruction takes one word of A
/// and one of B in each lane. A matrix instruction multiplies a tile of `rows` by `words` words of
/// A with one of `words` by `columns` words of B. Integer sums are exact: none saturates.
struct DotInstruction {
  std::string_view name;
  /// The extension that has it, as LLVM spells it, or the oldest base target that does.
  std::string_view feature;
  DType a;
  DType b;
  int interleave;
  /// Multiply-adds in the time that float32 FMA takes for one.
  double speed;
  /// The most bits of B's elements, where with more it could saturate.
  int exact_bits = 16;
  int rows = 0;
  int columns = 0;
  int words = 0;
  /// A micro-kernel is this many tiles high, and as many wide.
  int tiles = 0;

  [[nodiscard]] constexpr bool is_matrix() const { return rows > 0; }
  [[nodiscard]] constexpr DType accumulator() const {
    return is_float(a) ? DType::F32 : DType::I32;
  }
  /// Whether B can be weights of this type, or unsigned fields of `bits` bits if those are fewer.
  [[nodiscard]] bool takes_weights(DType type, int bits) const;
};

// Speeds follow from the vendors' issue rates. Those of vpmaddwd and vpmaddubsw were measured on
// Zen 3.
// clang-format off
inline constexpr auto kDots = std::to_array<DotInstruction>({
    {"vpdpbusd",   "avx512vnni", DType::U8,   DType::I8,   4, 4},
    {"vpdpbusd",   "avx512vnni", DType::I8,   DType::U8,   4, 4},
    {"vpdpbusd",   "avxvnni",    DType::U8,   DType::I8,   4, 4},
    {"vpdpbusd",   "avxvnni",    DType::I8,   DType::U8,   4, 4},
    {"sdot",       "dotprod",    DType::I8,   DType::I8,   4, 4},
    {"udot",       "dotprod",    DType::U8,   DType::U8,   4, 4},
    {"vpmaddubsw", "x86-64-v2",  DType::I8,   DType::U8,   4, 1.9, 4},
    {"vpmaddwd",   "x86-64",     DType::I16,  DType::I16,  2, 1.6},
    {"vpmaddwd",   "x86-64",     DType::I16,  DType::I8,   2, 1.6},
    {"smull",      "aarch64",    DType::I16,  DType::I16,  2, 1},
    {"smull",      "aarch64",    DType::I16,  DType::I8,   2, 1},
    {"vdpbf16ps",  "avx512bf16", DType::BF16, DType::BF16, 2, 2},
    {"tdpbusd",    "amx-int8",   DType::U8,   DType::I8,   4, 32, 16, 16, 16, 16, 2},
    {"tdpbsud",    "amx-int8",   DType::I8,   DType::U8,   4, 32, 16, 16, 16, 16, 2},
    {"tdpbf16ps",  "amx-bf16",   DType::BF16, DType::BF16, 2, 16, 16, 16, 16, 16, 2},
    {"smmla",      "i8mm",       DType::I8,   DType::I8,   4, 8,  16, 2,  2,  2,  4},
    {"ummla",      "i8mm",       DType::U8,   DType::U8,   4, 8,  16, 2,  2,  2,  4},
});
// clang-format on

/// Some rows of `kDots`. Where several would do, the first is chosen.
struct DotSet {
  uint32_t mask = 0;

  [[nodiscard]] static DotSet of_feature(std::string_view feature);
  bool operator==(const DotSet&) const = default;
  [[nodiscard]] bool has(const DotInstruction& dot) const { return (mask & bit(dot)) != 0; }
  void add(const DotInstruction& dot) { mask |= bit(dot); }

  /// A vector instruction for activations of type `a`, or null.
  [[nodiscard]] const DotInstruction* find(DType a, DType weights, int bits) const;
  /// The fastest for these weights, whatever type it wants of A, though `a` is preferred.
  [[nodiscard]] const DotInstruction* fastest(DType a, DType weights, int bits) const;
  [[nodiscard]] const DotInstruction* find_matrix(DType a, DType b) const;

 private:
  static uint32_t bit(const DotInstruction& dot) { return uint32_t{1} << (&dot - kDots.data()); }
};

}  // namespace tw
