#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

#include "base/dots.h"

namespace tw {

/// The abstract CPU that tiling, scheduling and planning are written against.
struct Target {
  std::string name;  ///< As in `cpu:x86-64-v3`.
  std::string cpu;   ///< The processor, as the code generator names it.

  int vector_bytes = 16;
  int vector_registers = 16;
  bool has_fma = false;
  bool converts_float16 = false;
  DotSet dots;
  /// Dot instructions are expanded into plain ones, so that any machine can test any of them.
  bool emulates_dots = false;

  /// The memory that one worker has to itself, which tiles are cut to fit: a CPU's L2.
  int64_t private_bytes = int64_t{512} << 10;
  /// The memory that neighbouring workers share: a CPU's L3.
  int64_t cluster_bytes = int64_t{32} << 20;
  /// The pages of each panel that a GEMV prefetches from in turn. Measured: on Ice Lake four read
  /// 15% faster than no prefetch, and more crowd the L1 cache. On Zen 1 one reads 10% faster than
  /// four.
  int64_t open_pages = 4;

  // Rates of one worker, which `cpu_target` may adjust. They only rank alternatives, so only their
  // ratios need to be about right. Guesses, but for cluster and main memory, which are near an Ice
  // Lake Xeon's. Faster ones make every worker read all the weights, for a few rows each.
  double cycles_per_ns = 3;
  double private_bytes_per_ns = 70;
  double cluster_bytes_per_ns = 15;
  double main_bytes_per_ns = 11;
  /// For bytes that another worker has just written, or still holds a copy of.
  double crossing_bytes_per_ns = 8;
  double handoff_ns = 250;  ///< From one worker finishing a task to another using its result.

  [[nodiscard]] int float_lanes() const { return vector_bytes / 4; }
};

/// What the factors of a float32 product may be rounded to, so that tensor cores or dot
/// instructions can multiply them. Sums stay in float32.
enum class ProductPrecision : uint8_t { F32, Tf32, F16, Bf16 };
inline constexpr std::array<std::string_view, 4> kProductPrecisionNames = {"f32", "tf32", "f16",
                                                                           "bf16"};

}  // namespace tw
