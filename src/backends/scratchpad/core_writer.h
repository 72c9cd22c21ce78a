#pragma once

#include "backends/source/scalar_writer.h"

namespace tw::scratchpad {

/// Writes for a core's scalar unit, which has no C library, no float64, and no cast between a float
/// and an unsigned type. kit/device/scalar_math.h and soft_float.h stand in for those.
///
/// `value` throws UserError at a transcendental function of float64.
class CoreWriter final : public ScalarWriter {
 public:
  using ScalarWriter::ScalarWriter;

  /// What holds a type in memory and in variables.
  [[nodiscard]] static DType carrier_of(DType dtype) {
    return dtype == DType::F64 ? DType::U64 : dtype;
  }

 private:
  [[nodiscard]] std::string spell_type(DType dtype) const override;
  [[nodiscard]] std::string spell_constant(Expr constant) const override;
  [[nodiscard]] std::string spell_operation(Expr expr, std::span<const std::string> operands,
                                            const std::string& index_type) const override;
};

/// The text of polynomials.h: the functions of kernel/vector_math.h, for a scalar unit.
[[nodiscard]] std::string scalar_polynomials();

}  // namespace tw::scratchpad
