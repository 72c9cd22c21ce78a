#pragma once

#include "import/onnx/operators.h"
#include "ops/arguments.h"
#include "ops/elementwise.h"
#include "ops/precision.h"
#include "ops/scalar_math.h"
#include "ops/shape.h"
#include "ops/slicing.h"
#include "ops/window.h"

/// What the converters of more than one file share.
namespace tw::onnx {

/// `ops::map` for a formula of several steps, which 16-bit floats carry out in float32.
[[nodiscard]] Value map_floats(Value x, FunctionRef<Expr(Expr)> formula);

/// `x + bias`, or `x` if `bias` is undefined.
[[nodiscard]] Value add_if_given(Value x, Value bias);

/// Input `position`, or zeros if it is left out. Either way it has this shape and type.
[[nodiscard]] Value input_or_zeros(Call& call, int position, DType dtype, const Shape& shape);

/// Input `position`, a scale or zero point for all of `x` or for each slice along `axis`, shaped to
/// broadcast. Undefined if it is left out.
[[nodiscard]] Value parameter_for(Call& call, int position, Value x, int64_t axis);

/// Lets `kConverter`, which only moves the elements of input 0, take a narrow type.
template <auto kConverter>
auto keeping_type(Call& call) {
  const NarrowType* type = call.narrow_type(0);
  for (int position = 1; type != nullptr && position < call.input_count(); ++position) {
    const NarrowType* other = call.narrow_type(position);
    if (other != nullptr && other != type)
      call.reject(cat("it mixes ", type->name, " and ", other->name));
  }
  call.set_result_type(type);
  return kConverter(call);
}

/// Input `position`, which may have a narrow type.
[[nodiscard]] Value input_of_any_type(Call& call, int position);

/// A Cast to or from strings, which are written as ONNX Runtime writes them.
[[nodiscard]] Value cast_text(DType to, Value x);

/// Axes that old opsets give as an attribute, and newer ones as input 1.
[[nodiscard]] ops::Axes axes_argument(Call& call);

/// An activation that another operator names in an attribute.
struct Activation {
  std::string_view name;
  double alpha = 0;
  double beta = 0;

  /// Takes the parameters that `name` needs from the fronts of the lists, or else their defaults.
  static Activation named(Call& call, std::string_view name, std::vector<double>& alphas,
                          std::vector<double>& betas);
  /// The same, where the parameters are the attributes with these names.
  static Activation from_attributes(Call& call, std::string_view name, std::string_view alpha,
                                    std::string_view beta);
  Expr operator()(Expr x) const;
};

/// From the attributes strides, dilations, pads and auto_pad.
[[nodiscard]] ops::Window window_of(Call& call);
/// The same with ceil_mode.
[[nodiscard]] ops::Window pool_window(Call& call);

/// Conv without its bias. The operands are as ONNX lays them out; the result is NHWC.
[[nodiscard]] Value convolve_to_channels_last(Call& call, Value image, Value filter);

/// AveragePool on an NHWC image.
[[nodiscard]] Value average_pool_channels_last(Call& call, Value image);

}  // namespace tw::onnx
