#include "ops/normalization.h"

#include <numeric>

#include "expr/index.h"
#include "ops/arguments.h"
#include "ops/broadcast.h"
#include "ops/precision.h"

namespace tw::ops {
namespace {

/// Divides a tensor's axes into those that statistics run over and the rest.
class StatisticAxes {
 public:
  StatisticAxes(Value x, const std::vector<int>& axes) : x_(x), over_(x.rank()) {
    check_floating(x);
    for (const int axis : axes) {
      TW_ASSERT(axis >= 0 && axis < x.rank());
      over_[axis] = true;
    }
  }

  /// The entries of `list` for the axes that statistics have.
  [[nodiscard]] std::vector<Expr> kept(const std::vector<Expr>& list) const {
    return pick(list, false);
  }

  /// The mean of `term`, which gets the subscripts of an element.
  [[nodiscard]] Value mean_of(FunctionRef<Expr(const Indices&)> term) const {
    const Shape extents = pick(x_.shape(), true);
    const auto merged = [&](const Indices& i, const Indices& k) {
      Indices at;
      auto next_kept = i.begin();
      auto next_summed = k.begin();
      for (const bool summed : over_) at.push_back(summed ? *next_summed++ : *next_kept++);
      return term(at);
    };
    const Value sums = x_.builder().reduce(Reducer::Sum, kept(x_.shape()), extents, merged);
    return map(sums, [&](Expr sum) { return sum / cast(sum.dtype(), product(extents)); });
  }

 private:
  [[nodiscard]] std::vector<Expr> pick(const std::vector<Expr>& list, bool summed) const {
    std::vector<Expr> picked;
    for (size_t axis = 0; axis < list.size(); ++axis) {
      if (over_[axis] == summed) picked.push_back(list[axis]);
    }
    return picked;
  }

  Value x_;
  std::vector<bool> over_;
};

std::vector<int> axes_from(int first, int rank) {
  std::vector<int> axes(rank - first);
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

Value inverse_root(Value variance, double epsilon) {
  return map(variance, [&](Expr v) { return 1.0 / sqrt(v + epsilon); });
}

void check_channel_vectors(Value x, int channel_axis, std::initializer_list<Value> vectors) {
  for (const Value vector : vectors) {
    if (!vector.defined()) continue;
    check_floating(vector);
    const std::string cause =
        cat("a parameter of shape ", vector.shape(), " does not match the channels of ", x.shape());
    x.builder().require(boolean(vector.rank() == 1), cause);
    x.builder().same_size(vector.dim(0), x.dim(channel_axis), cause);
  }
}

/// `x * scale + bias` as `dtype`, with both parameters broadcast to `x`.
Value scale_and_shift(Value x, Value scale, Value bias, DType dtype) {
  const auto parameter_at = [&](Value parameter, const Indices& i) {
    check_floating(parameter);
    const std::string cause =
        cat("a parameter of shape ", parameter.shape(), " does not broadcast to ", x.shape());
    x.builder().require(boolean(parameter.rank() <= x.rank()), cause);
    for (int axis = -parameter.rank(); axis < 0; ++axis)
      (void)stretch_size(x.builder(), parameter.dim(axis), x.dim(axis), cause);
    return tw::cast(x.dtype(), broadcast_read(parameter, i));
  };
  return x.builder().compute(x.shape(), [&](const Indices& i) {
    Expr y = x(i);
    if (scale.defined()) y = y * parameter_at(scale, i);
    if (bias.defined()) y = y + parameter_at(bias, i);
    return tw::cast(dtype, y);
  });
}

/// `(x - mean) / sqrt(variance + epsilon)` over `axes`, in the working type.
Value standardize(Value x, const std::vector<int>& axes, double epsilon) {
  const Moments statistics = moments(x, axes);
  const StatisticAxes over(x, axes);
  const Value factor = inverse_root(statistics.variance, epsilon);
  return x.builder().compute(x.shape(), [&](const Indices& i) {
    const Indices row = over.kept(i);
    return (tw::cast(factor.dtype(), x(i)) - statistics.mean(row)) * factor(row);
  });
}

}  // namespace

Moments moments(Value x, const std::vector<int>& axes) {
  const StatisticAxes over(x, axes);
  const Value wide = in_working_type(x);
  const Value mean = over.mean_of([&](const Indices& i) { return wide(i); });
  const Value variance = over.mean_of([&](const Indices& i) {
    const Expr distance = wide(i) - mean(over.kept(i));
    return distance * distance;
  });
  return {mean, variance};
}

Value batch_norm(Value x, int channel_axis, Value scale, Value bias, Value mean, Value variance,
                 double epsilon) {
  check_floating(x);
  check_channel_vectors(x, channel_axis, {scale, bias, mean, variance});
  Builder& builder = x.builder();
  const DType wide = working_type(x.dtype());
  const auto read = [&](Value vector, const Indices& c, double absent) {
    return vector.defined() ? tw::cast(wide, vector(c)) : constant(wide, absent);
  };
  const Value factor = builder.compute(mean.shape(), [&](const Indices& c) {
    return read(scale, c, 1) / tw::sqrt(read(variance, c, 1) + epsilon);
  });
  const Value shift = builder.compute(mean.shape(), [&](const Indices& c) {
    return read(bias, c, 0) - read(mean, c, 0) * factor(c);
  });
  const Value scaled = builder.compute(
      x.shape(), [&](const Indices& i) { return tw::cast(wide, x(i)) * factor(i[channel_axis]); });
  return builder.compute(x.shape(), [&](const Indices& i) {
    return tw::cast(x.dtype(), scaled(i) + shift(i[channel_axis]));
  });
}

Value layer_norm(Value x, int first_axis, Value scale, Value bias, double epsilon) {
  const Value standardized = standardize(x, axes_from(first_axis, x.rank()), epsilon);
  return scale_and_shift(standardized, scale, bias, x.dtype());
}

Value rms_norm(Value x, int first_axis, Value scale, double epsilon) {
  const StatisticAxes over(x, axes_from(first_axis, x.rank()));
  const Value wide = in_working_type(x);
  const Value factor =
      inverse_root(over.mean_of([&](const Indices& i) { return wide(i) * wide(i); }), epsilon);
  const Value normalized = x.builder().compute(
      x.shape(), [&](const Indices& i) { return wide(i) * factor(over.kept(i)); });
  return scale_and_shift(normalized, scale, {}, x.dtype());
}

Value group_norm(Value x, int channel_axis, Expr groups, Value scale, Value bias, double epsilon) {
  check_channel_vectors(x, channel_axis, {scale, bias});
  Builder& builder = x.builder();
  const Expr channels = x.dim(channel_axis);
  const Expr width = groups == channels ? Expr(1) : channels / max(groups, 1);
  builder.require(le(0, groups) & eq(width * groups, channels),
                  cat(channels, " channels do not divide into ", groups, " groups"));

  const Shape shape = inserted(replaced(x.shape(), channel_axis, width), channel_axis, groups);
  const Value grouped = builder.compute(shape, [&](Indices at) {
    at[channel_axis] = at[channel_axis] * width + at[channel_axis + 1];
    return x(erased(at, channel_axis + 1));
  });
  std::vector<int> axes = axes_from(1, grouped.rank());
  std::erase(axes, channel_axis);
  const Value normalized = standardize(grouped, axes, epsilon);

  return builder.compute(x.shape(), [&](Indices at) {
    const Expr channel = at[channel_axis];
    at[channel_axis] = channel % width;
    Expr y = normalized(inserted(at, channel_axis, channel / width));
    if (scale.defined()) y = y * tw::cast(y.dtype(), scale(channel));
    if (bias.defined()) y = y + tw::cast(y.dtype(), bias(channel));
    return tw::cast(x.dtype(), y);
  });
}

Value local_response_norm(Value x, int channel_axis, int64_t before, int64_t after, double bias,
                          double alpha, double beta) {
  check_floating(x);
  Builder& builder = x.builder();
  builder.require(boolean(before >= 0 && after >= 0), "the window's size is negative");
  const Value wide = in_working_type(x);
  const Expr channels = x.dim(channel_axis);
  const Expr back = channels.is_const() ? min(before, channels) : Expr(before);
  const Expr ahead = channels.is_const() ? min(after, channels) : Expr(after);
  const Value sums = builder.reduce(Reducer::Sum, x.shape(), {back + 1 + ahead},
                                    [&](Indices at, const Indices& k) {
                                      const Expr channel = at[channel_axis] + k[0] - back;
                                      at[channel_axis] = channel;
                                      return guard(le(0, channel) & lt(channel, channels),
                                                   wide(at) * wide(at), constant(wide.dtype(), 0));
                                    });
  return builder.compute(x.shape(), [&](const Indices& i) {
    return tw::cast(x.dtype(), wide(i) / tw::pow(sums(i) * alpha + bias, beta));
  });
}

}  // namespace tw::ops
