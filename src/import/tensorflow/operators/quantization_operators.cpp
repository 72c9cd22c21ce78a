#include <limits>

#include "import/tensorflow/operators/families.h"
#include "ops/elementwise.h"
#include "ops/reduction.h"
#include "ops/shape.h"

namespace tw::tf {
namespace {

/// The whole numbers that quantised values take.
struct Levels {
  double first;
  double last;
};

Levels levels_of(OpContext& op, int64_t bits, bool is_signed) {
  if (bits < 2 || bits > 32) ops::reject(op.builder(), cat("num_bits is ", bits, ", not 2 to 32"));
  const auto count = static_cast<double>(int64_t{1} << bits);
  const double first = is_signed ? -count / 2 : 0;
  return {first, first + count - 1};
}

/// The nearest of the levels from about `low` to about `high`, moved to make 0 a level.
Expr fake_quantized(Expr x, Expr low, Expr high, Levels levels) {
  const Expr step = (high - low) / (levels.last - levels.first);
  const Expr inverse_step = (levels.last - levels.first) / (high - low);
  const Expr zero_level = floor(clamp(levels.first - low / step, levels.first, levels.last) + 0.5);
  const Expr lowest = (levels.first - zero_level) * step;
  const Expr highest = (levels.last - zero_level) * step;
  const Expr level = floor((clamp(x, lowest, highest) - lowest) * inverse_step + 0.5);
  return select(eq(low, 0) & eq(high, 0), 0, (level + levels.first - zero_level) * step);
}

Value fake_quant(OpContext& op) {
  Levels levels = levels_of(op, op.int_attr("num_bits", 8), false);
  if (op.bool_attr("narrow_range", false)) ++levels.first;
  const Value x = op.input(0);
  ops::expect_dtype(x, DType::F32, "the input");
  const auto bound = [&](int input, std::string_view attribute, double fallback) {
    if (op.op() != "FakeQuantWithMinMaxArgs") return op.input(input);
    return ops::scalar(op.builder(), DType::F32, op.float_attr(attribute, fallback));
  };
  const Value low = bound(1, "min", -6);
  const Value high = bound(2, "max", 6);
  return ops::map(x, low, high, [&](Expr element, Expr a, Expr b) {
    return fake_quantized(element, a, b, levels);
  });
}

/// An end of the range: one number, or one for each position on the node's `axis`.
Value range_end(OpContext& op, int input) {
  const int64_t axis = op.int_attr("axis", -1);
  if (axis == -1) return ops::reshape(op.input(input), {});
  return ops::along_axis(op.input(input), axis, op.input(0).rank());
}

Value observed_end(OpContext& op, Reducer reducer) {
  ops::Axes axes = ops::all_axes(op.input(0).rank());
  std::erase(axes, op.int_attr("axis", -1));
  return ops::reduce(reducer, op.input(0), axes, true);
}

/// Scales symmetrically, as far as both ends of the range allow.
Value quantize_and_dequantize(OpContext& op) {
  const bool is_v3 = op.op().ends_with("V3");
  const bool is_signed = op.bool_attr("signed_input", true);
  const int64_t bits = is_v3 ? static_int(op, 3, "num_bits") : op.int_attr("num_bits", 8);
  Levels levels = levels_of(op, bits, is_signed);
  if (op.bool_attr("narrow_range", false) && is_signed) ++levels.first;
  const bool half_up = op.choice_attr("round_mode", {"HALF_TO_EVEN", "HALF_UP"}) == "HALF_UP";
  const bool given = op.bool_attr("range_given", is_v3);
  ops::expect_float(op.input(0), "the input");
  const Value low = given ? range_end(op, 1) : observed_end(op, Reducer::Min);
  const Value high = given ? range_end(op, 2) : observed_end(op, Reducer::Max);

  return ops::map(op.input(0), low, high, [&](Expr x, Expr a, Expr b) {
    constexpr double kUnlimited = std::numeric_limits<float>::max();
    const Expr by_low = select(gt(a * levels.first, 0), levels.first / a, kUnlimited);
    const Expr by_high = select(gt(b * levels.last, 0), levels.last / b, kUnlimited);
    const Expr step = select(lt(by_low, by_high), a / levels.first, b / levels.last);
    const Expr level = clamp(x * min(by_low, by_high), levels.first, levels.last);
    return (half_up ? floor(level + 0.5) : unary(Op::Round, level)) * step;
  });
}

Value dequantize(OpContext& op) {
  const Value codes = op.input(0);
  ops::expect_integer(codes, "the input");
  const Levels levels =
      levels_of(op, 8 * int64_t{byte_size(codes.dtype())}, !is_unsigned(codes.dtype()));
  const std::string mode = op.choice_attr("mode", {"MIN_COMBINED", "MIN_FIRST", "SCALED"});
  const double narrowing = op.bool_attr("narrow_range", false) ? 1 : 0;
  const auto restored = [&](Expr code, Expr low, Expr high) {
    if (mode == "SCALED") {
      const Expr step = high / levels.last;
      return code * (levels.first == 0 ? step : max(low / (levels.first + narrowing), step));
    }
    const Expr step = (high - low) / (levels.last - levels.first);
    const Expr on_grid = ops::sign(low) * floor(abs(low / step) + 0.5) * step;
    const Expr start = mode == "MIN_FIRST" ? select(eq(low, high), low, on_grid) : low;
    return (code - levels.first) * step + start;
  };
  const Value low = range_end(op, 1);
  const Value high = range_end(op, 2);
  return ops::cast(op.type_attr("dtype", DType::F32),
                   ops::map(ops::cast(DType::F32, codes), low, high, restored));
}

}  // namespace

void add_quantization_operators(Registry& registry) {
  static constexpr auto kRows = std::to_array<Simple>({
      {"Dequantize", dequantize},
      {"FakeQuantWithMinMaxArgs", fake_quant},
      {"FakeQuantWithMinMaxVars", fake_quant},
      {"FakeQuantWithMinMaxVarsPerChannel", fake_quant},
      {"QuantizeAndDequantizeV2", quantize_and_dequantize},
      {"QuantizeAndDequantizeV3", quantize_and_dequantize},
      {"QuantizeAndDequantizeV4", quantize_and_dequantize},
  });
  add_rows(registry, kRows);
}

}  // namespace tw::tf
