#include "import/onnx/operators/common.h"

#include <algorithm>
#include <array>

#include "expr/index.h"
#include "io/encoding.h"
#include "ops/convolution.h"
#include "ops/pooling.h"

namespace tw::onnx {
namespace {

struct ActivationKind {
  std::string_view name;
  Expr (*formula)(Expr x, Expr alpha, Expr beta);
  std::optional<float> alpha;
  std::optional<float> beta;
};

constexpr auto kActivations = std::to_array<ActivationKind>({
    {"relu", [](Expr x, Expr, Expr) { return ops::relu(x); }},
    {"tanh", [](Expr x, Expr, Expr) { return tanh(x); }},
    {"sigmoid", [](Expr x, Expr, Expr) { return ops::sigmoid(x); }},
    {"softsign", [](Expr x, Expr, Expr) { return ops::softsign(x); }},
    {"softplus", [](Expr x, Expr, Expr) { return ops::softplus(x); }},
    {"elu", [](Expr x, Expr a, Expr) { return ops::elu(x, a); }, 1},
    {"leakyrelu", [](Expr x, Expr a, Expr) { return ops::leaky_relu(x, a); }, 0.01F},
    {"thresholdedrelu",
     [](Expr x, Expr a, Expr) { return select(gt(x, a), x, ops::zero_of(x.dtype())); }, 1},
    {"affine", [](Expr x, Expr a, Expr b) { return x * a + b; }, 1, 0},
    {"scaledtanh", [](Expr x, Expr a, Expr b) { return tanh(x * b) * a; }, 1, 1},
    {"hardsigmoid", [](Expr x, Expr a, Expr b) { return clamp(x * a + b, 0.0, 1.0); }, 0.2F, 0.5F},
    {"clip", [](Expr x, Expr a, Expr b) { return clamp(x, a, b); }, 0, 0},
});

/// Exporters differ in how they capitalise these names.
const ActivationKind* find_activation(std::string_view name) {
  const auto* found = std::ranges::find(kActivations, lowered(name), &ActivationKind::name);
  return found == kActivations.end() ? nullptr : found;
}

double take_parameter(std::vector<double>& given, std::optional<float> fallback) {
  if (!fallback || given.empty()) return fallback.value_or(0);
  const double first = given.front();
  given.erase(given.begin());
  return first;
}

}  // namespace

Value map_floats(Value x, FunctionRef<Expr(Expr)> formula) {
  ops::expect_float(x, "the input");
  return ops::map(x, [&](Expr element) {
    return cast(x.dtype(), formula(cast(ops::working_type(x.dtype()), element)));
  });
}

Value add_if_given(Value x, Value bias) { return bias.defined() ? ops::add(x, bias) : x; }

Value input_or_zeros(Call& call, int position, DType dtype, const Shape& shape) {
  if (!call.has_input(position)) return ops::fill(call.builder(), shape, ops::zero_of(dtype));
  const Value given = ops::cast(dtype, call.input(position));
  ops::same_shape(call.builder(), given.shape(), shape);
  if (given.shape() == shape) return given;
  return call.builder().compute(shape, [&](const Indices& i) { return given(i); });
}

Value parameter_for(Call& call, int position, Value x, int64_t axis) {
  const Value parameter = call.optional_input(position);
  if (!parameter.defined()) return {};
  if (product(parameter.shape()) == 1) return ops::reshape(parameter, {});
  if (parameter.rank() != 1) return parameter;
  ops::same_shape(call.builder(), parameter.shape(), {x.dim(ops::axis_of(x, axis))});
  return ops::along_axis(parameter, axis, x.rank());
}

Value input_of_any_type(Call& call, int position) {
  (void)call.narrow_type(position);
  return call.input(position);
}

ops::Axes axes_argument(Call& call) {
  if (call.has("axes")) return call.ints("axes");
  return call.has_input(1) ? call.static_ints(1, "the axes") : ops::Axes();
}

Activation Activation::named(Call& call, std::string_view name, std::vector<double>& alphas,
                             std::vector<double>& betas) {
  const ActivationKind* kind = find_activation(name);
  if (kind == nullptr) call.unsupported(cat("the activation ", quote(name)));
  return {name, take_parameter(alphas, kind->alpha), take_parameter(betas, kind->beta)};
}

Activation Activation::from_attributes(Call& call, std::string_view name, std::string_view alpha,
                                       std::string_view beta) {
  std::vector<double> alphas;
  std::vector<double> betas;
  if (call.has(alpha)) alphas = {call.real(alpha)};
  if (call.has(beta)) betas = {call.real(beta)};
  return named(call, name, alphas, betas);
}

Expr Activation::operator()(Expr x) const {
  return find_activation(name)->formula(x, constant(x.dtype(), alpha), constant(x.dtype(), beta));
}

ops::Window window_of(Call& call) {
  using ops::Padding;
  ops::Window window{call.ints("strides"), call.ints("dilations")};
  window.padding = call.choice<Padding>("auto_pad", {{"NOTSET", Padding::Explicit},
                                                     {"", Padding::Explicit},
                                                     {"VALID", Padding::Explicit},
                                                     {"SAME_UPPER", Padding::SameUpper},
                                                     {"SAME_LOWER", Padding::SameLower}});
  const Dims pads = call.ints("pads");
  if (pads.size() % 2 != 0) call.reject(cat("the pads ", pads, " do not come in pairs"));
  if (window.padding == Padding::Explicit && call.text("auto_pad", "") != "VALID") {
    window.before.assign(pads.begin(), pads.begin() + std::ssize(pads) / 2);
    window.after.assign(pads.begin() + std::ssize(pads) / 2, pads.end());
  }
  return window;
}

Value convolve_to_channels_last(Call& call, Value image, Value filter) {
  ops::expect_min_rank(image, 3, "the input");
  ops::expect_rank(filter, image.rank(), "the weights");
  const int64_t groups = call.integer("group", 1);
  const std::string mismatch = cat("weights of ", filter.shape(), " in ", groups,
                                   " groups do not fit an input of ", image.shape());
  if (groups < 1 || groups > INT32_MAX) call.reject(mismatch);
  if (groups > 1) (void)call.builder().static_size(filter.dim(1), "the number of channels");
  const Expr channels = call.builder().same_size(image.dim(1), filter.dim(1) * groups, mismatch);
  const Dims taps = call.ints("kernel_shape");
  if (!taps.empty()) {
    ops::same_shape(call.builder(), ops::sublist(filter.shape(), 2), {taps.begin(), taps.end()});
  }
  image = ops::slice_axis(image, 1, 0, channels);
  const Value taps_first = ops::move_axis(ops::move_axis(filter, 1, -1), 0, -1);
  return ops::convolution(ops::to_channels_last(image), taps_first, window_of(call));
}

ops::Window pool_window(Call& call) {
  ops::Window window = window_of(call);
  window.ceil_mode = call.flag("ceil_mode");
  return window;
}

Value average_pool_channels_last(Call& call, Value image) {
  const ops::Window window = pool_window(call);
  return ops::average_pool(image, call.ints("kernel_shape"), window,
                           call.flag("count_include_pad"));
}

}  // namespace tw::onnx
