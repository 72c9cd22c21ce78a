#include "ops/normalization.h"

#include "expr/index.h"
#include "import/onnx/operators/common.h"
#include "ops/gather.h"
#include "ops/quantization.h"
#include "ops/reduction.h"

namespace tw::onnx {
namespace {

constexpr double kUsualEpsilon = 1e-5;
constexpr double kTransformerEpsilon = 1e-12;

Values batch_normalization(Call& call) {
  const Value given = call.floats(0);
  ops::expect_min_rank(given, 2, "the input");
  const double epsilon = call.real("epsilon", kUsualEpsilon);
  const double momentum = call.real("momentum", 0.9);
  call.ignore({"is_test"});
  // Without `spatial`, every element of a sample has its own parameters.
  const bool per_element = !call.flag("spatial", true) && call.input(1).rank() > 1;
  const Value x = per_element
                      ? ops::reshape(given, {given.dim(0), product(ops::sublist(given.shape(), 1))})
                      : given;
  const auto parameter = [&](int position) {
    return per_element ? ops::reshape(call.input(position), {x.dim(1)}) : call.input(position);
  };
  const auto normalized = [&](Value mean, Value variance) {
    return ops::reshape(ops::batch_norm(x, 1, parameter(1), parameter(2), mean, variance, epsilon),
                        given.shape());
  };
  if (!call.flag("training_mode")) return {normalized(parameter(3), parameter(4))};

  std::vector<int> axes = {0};
  for (int axis = 2; axis < x.rank(); ++axis) axes.push_back(axis);
  const ops::Moments batch = ops::moments(x, axes);
  const auto running = [&](Value old, Value current) {
    return ops::map(old, ops::cast(old.dtype(), current),
                    [&](Expr a, Expr b) { return a * momentum + b * (1 - momentum); });
  };
  return {normalized(batch.mean, batch.variance), running(call.floats(3), batch.mean),
          running(call.floats(4), batch.variance)};
}

Value instance_normalization(Call& call) {
  const Value x = call.input(0);
  ops::expect_min_rank(x, 3, "the input");
  return ops::group_norm(x, 1, x.dim(1), call.input(1), call.input(2),
                         call.real("epsilon", kUsualEpsilon));
}

/// Statistics are always taken in float32 or wider, which is all that `stash_type` can ask for.
Value stashed(Call& call) {
  const bool in_double = call.dtype("stash_type", DType::F32) == DType::F64;
  return in_double ? ops::cast(DType::F64, call.floats(0)) : call.floats(0);
}

Value group_normalization(Call& call) {
  const Value x = stashed(call);
  ops::expect_min_rank(x, 2, "the input");
  const int64_t groups = call.integer("num_groups");
  const auto per_channel = [&](Value parameter) {
    // Before opset 21 there is one element a group.
    if (call.opset() >= 21 || parameter.shape() != Shape{groups}) return parameter;
    return call.builder().compute(
        {x.dim(1)}, [&](const Indices& c) { return parameter(c[0] * groups / x.dim(1)); });
  };
  return ops::cast(call.input(0).dtype(), ops::group_norm(x, 1, groups, per_channel(call.input(1)),
                                                          per_channel(call.input(2)),
                                                          call.real("epsilon", kUsualEpsilon)));
}

Value group_norm_with_activation(Call& call) {
  const Value x = call.input(0);
  ops::expect_rank(x, 4, "the input");
  const Value y =
      ops::group_norm(x, call.flag("channels_last", true) ? 3 : 1, call.integer("groups"),
                      call.input(1), call.input(2), call.real("epsilon", kUsualEpsilon));
  return call.flag("activation") ? map_floats(y, [](Expr v) { return v * ops::sigmoid(v); }) : y;
}

Values layer_normalization(Call& call) {
  const Value x = stashed(call);
  const int first = ops::axis_of(x, call.integer("axis", -1));
  const double epsilon = call.real("epsilon", kUsualEpsilon);
  const Value y =
      ops::cast(call.input(0).dtype(),
                ops::layer_norm(x, first, call.input(1), call.optional_input(2), epsilon));
  if (!call.wants_output(1) && !call.wants_output(2)) return {y};

  std::vector<int> axes;
  for (int axis = first; axis < x.rank(); ++axis) axes.push_back(axis);
  const ops::Moments statistics = ops::moments(x, axes);
  const auto as_output = [&](Value statistic) {
    return ops::cast(call.dtype("stash_type", DType::F32),
                     ops::unsqueeze(statistic, {axes.begin(), axes.end()}));
  };
  return {
      y, as_output(statistics.mean),
      as_output(ops::map(statistics.variance, [&](Expr v) { return 1.0 / sqrt(v + epsilon); }))};
}

Value rms_normalization(Call& call) {
  const Value x = stashed(call);
  const Value y = ops::rms_norm(x, ops::axis_of(x, call.integer("axis", -1)), call.input(1),
                                call.real("epsilon", kUsualEpsilon));
  return ops::cast(call.input(1).dtype(), y);
}

Value lp_normalization(Call& call) {
  const Value x = ops::in_working_type(call.floats(0));
  const int64_t order = call.integer("p", 2);
  if (order != 1 && order != 2) call.unsupported(cat("p=", order));
  const Value terms = ops::map(x, [&](Expr v) { return order == 1 ? abs(v) : v * v; });
  const Value sums = ops::reduce(Reducer::Sum, terms, {call.integer("axis", -1)}, true);
  return ops::map(x, sums, [&](Expr v, Expr sum) {
    const Expr scaled = v / (order == 1 ? sum : sqrt(sum));
    return cast(call.input(0).dtype(), select(eq(sum, 0), ops::zero_of(v.dtype()), scaled));
  });
}

Value mean_variance_normalization(Call& call) {
  const Value x = ops::in_working_type(call.floats(0));
  ops::Axes axes = call.has("axes") ? call.ints("axes") : ops::Axes{0, 2, 3};
  if (axes.empty()) axes = ops::all_axes(x.rank());
  const double epsilon = call.real("epsilon", 1e-9);
  const Value centred = ops::subtract(x, ops::mean(x, axes, true));
  const Value variance = ops::mean(ops::multiply(centred, centred), axes, true);
  return ops::map(centred, variance, [&](Expr v, Expr spread) {
    return cast(call.input(0).dtype(), v / (sqrt(spread) + epsilon));
  });
}

Value local_response_normalization(Call& call) {
  ops::expect_min_rank(call.input(0), 2, "the input");
  const int64_t size = call.integer("size");
  if (size < 1) call.reject("the size must be positive");
  return ops::local_response_norm(call.input(0), 1, (size - 1) / 2, size / 2, call.real("bias", 1),
                                  call.real("alpha", 1e-4) / static_cast<double>(size),
                                  call.real("beta", 0.75));
}

/// A residual sum and its normalisation. The sum is output 3.
template <bool kRootMeanSquare>
Values skip_layer_normalization(Call& call) {
  const DType dtype = call.floats(0).dtype();
  const auto wide = [&](int position) { return ops::in_working_type(call.input(position)); };
  constexpr int kBias = kRootMeanSquare ? 3 : 4;
  const Value sum =
      add_if_given(ops::add(wide(0), wide(1)), call.has_input(kBias) ? wide(kBias) : Value());
  const int last = ops::axis_of(sum, -1);
  const double epsilon = call.real("epsilon", kTransformerEpsilon);
  const Value y = kRootMeanSquare
                      ? ops::rms_norm(sum, last, call.input(2), epsilon)
                      : ops::layer_norm(sum, last, call.input(2), call.optional_input(3), epsilon);
  return {ops::cast(dtype, y), {}, {}, ops::cast(dtype, sum)};
}

/// If `kQuantized`, inputs 2 to 6 are integers, with scales from input 8 and zero points from 13.
template <bool kQuantized>
Values embed_layer_normalization(Call& call) {
  Builder& builder = call.builder();
  const auto real = [&](int position, Value x) {
    if (!kQuantized) return ops::in_working_type(x);
    const Value scale = ops::reshape(call.input(position + 6), {});
    return ops::times_scale(ops::centered(x, ops::reshape(call.input(position + 11), {})), scale);
  };
  const Value ids = call.input(0);
  ops::expect_rank(ids, 2, "the input ids");
  const auto rows = [&](int table, Value indices) {
    ops::expect_rank(call.input(table), 2, "an embedding table");
    return real(table, ops::gather(call.input(table), indices, 0, ops::NegativeIndices::Refuse));
  };
  const Value positions =
      !kQuantized && call.has_input(8)
          ? call.input(8)
          : builder.compute({ids.dim(1)}, [](const Indices& i) { return cast(DType::I32, i[0]); });
  Value sum = ops::add(rows(2, ids), rows(3, positions));
  if (call.has_input(1) || call.has_input(4)) sum = ops::add(sum, rows(4, call.input(1)));
  const Value y = ops::layer_norm(sum, 2, real(5, call.input(5)), real(6, call.input(6)),
                                  call.real("epsilon", kTransformerEpsilon));

  call.ignore({"mask_index_type"});
  const Value mask = input_or_zeros(call, 7, DType::I32, ids.shape());
  const Value lengths = ops::reduce(
      Reducer::Sum, ops::map(mask, [](Expr m) { return cast(DType::I32, eq(m, 1)); }), {1}, false);
  const DType dtype = kQuantized ? DType::F32 : call.input(2).dtype();
  return {ops::cast(dtype, y), lengths, ops::cast(dtype, sum)};
}

}  // namespace

OperatorTable normalization_operators() {
  return {
      {"BatchNormalization", batch_normalization},
      {"GroupNormalization", group_normalization},
      {"InstanceNormalization", instance_normalization},
      {"LRN", local_response_normalization},
      {"LayerNormalization", layer_normalization},
      {"LpNormalization", lp_normalization},
      {"MeanVarianceNormalization", mean_variance_normalization},
      {"RMSNormalization", rms_normalization},
      {"SimplifiedLayerNormalization", rms_normalization},
      {"com.microsoft.EmbedLayerNormalization", embed_layer_normalization<false>},
      {"com.microsoft.GroupNorm", group_norm_with_activation},
      {"com.microsoft.QEmbedLayerNormalization", embed_layer_normalization<true>},
      {"com.microsoft.SkipLayerNormalization", skip_layer_normalization<false>},
      {"com.microsoft.SkipSimplifiedLayerNormalization", skip_layer_normalization<true>},
  };
}

}  // namespace tw::onnx
