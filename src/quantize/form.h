#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace tw::quantize {

/// How a product or a table is stored and computed.
enum class Form : uint8_t {
  Float32,
  Float16Weights,
  Int8Weights,  ///< A scale for each of a product's channels, or of a table's rows.
  Int8Blocks,   ///< Both factors, each with a scale for every block of the summed axis.
  Int8,         ///< Both factors: weights by channel, and activations by row at run time.
};

inline constexpr std::array kNarrowForms = {Form::Float16Weights, Form::Int8Weights,
                                            Form::Int8Blocks, Form::Int8};

[[nodiscard]] constexpr bool rounds_activations(Form form) { return form >= Form::Int8Blocks; }

[[nodiscard]] constexpr std::string_view name_of(Form form) {
  constexpr std::array kNames = {"float32", "float16 weights", "int8 weights", "int8 blocks",
                                 "int8"};
  return kNames[static_cast<size_t>(form)];
}

/// The terms of a sum that share a scale in `Int8Blocks`: the fewest that the kernels take.
inline constexpr int64_t kBlockTerms = 32;

[[nodiscard]] constexpr int64_t padded_to_blocks(int64_t terms) {
  return (terms + kBlockTerms - 1) / kBlockTerms * kBlockTerms;
}

}  // namespace tw::quantize
