#include "ops/convolution.h"

#include "ops/arguments.h"
#include "ops/precision.h"

namespace tw::ops {
namespace {

std::string filter_mismatch(Value image, Value filter) {
  return cat("a filter of ", filter.shape(), " does not fit an image of ", image.shape(),
             " (both with channels last)");
}

Shape taps_of(Value image, Value filter) {
  check_factors(image, filter);
  if (filter.rank() != image.rank() || filter.rank() < 3) {
    image.builder().reject(filter_mismatch(image, filter),
                           "check the shapes of the model's inputs");
  }
  return sublist(filter.shape(), 0, filter.rank() - 2);
}

/// [..., group, channel] to [..., group * channel].
Value merge_groups(Value grouped) {
  Shape shape = grouped.shape();
  const Expr width = shape.back();
  shape.pop_back();
  shape.back() = shape.back() * width;
  return grouped.builder().compute(shape, [&](Indices at) {
    const Expr channel = at.back();
    at.back() = channel / width;
    return grouped(joined(at, {channel % width}));
  });
}

/// Which channels one term of a convolution multiplies.
struct ChannelSubscripts {
  Expr image;
  Expr filter_in;
  Expr filter_out;
};

/// Sums image times filter over the taps and `depth`, giving [n, positions..., channels...].
/// `pick` gets the subscripts of `channels` and of `depth`.
Value convolve(Value image, Value filter, const Window& window, const Shape& channels,
               const Shape& depth,
               FunctionRef<ChannelSubscripts(const Indices&, const Indices&)> pick) {
  Builder& builder = image.builder();
  const Shape taps = taps_of(image, filter);
  const std::vector<WindowAxis> axes = place_window(builder, spatial_sizes(image), taps, window);
  const Value weights = in_working_type(filter);
  const Value padded = pad_for_window(in_working_type(image), axes, constant(weights.dtype(), 0));
  Shape shape = {image.dim(0)};
  for (const WindowAxis& axis : axes) shape.push_back(axis.positions);

  const auto rank = std::ssize(axes);
  const auto term = [&](const Indices& i, const Indices& k) {
    const ChannelSubscripts channel =
        pick({i.begin() + 1 + rank, i.end()}, {k.begin() + rank, k.end()});
    Indices cell = {i[0]};
    for (int a = 0; a < rank; ++a) cell.push_back(axes[a].cell(i[a + 1], k[a]));
    const Indices tap(k.begin(), k.begin() + rank);
    return padded(joined(cell, {channel.image})) *
           weights(joined(tap, {channel.filter_in, channel.filter_out}));
  };
  const Value sums =
      builder.reduce(Reducer::Sum, joined(shape, channels), joined(taps, depth), term);
  return cast(image.dtype(), channels.size() == 1 ? sums : merge_groups(sums));
}

/// What each cell of `image` adds to the result through each tap, as one GEMM:
/// [n, positions..., taps..., group, out / groups].
Value tap_contributions(Value image, Value filter, const Shape& taps, int64_t groups) {
  const Shape cells = sublist(image.shape(), 0, image.rank() - 1);
  const Expr depth = filter.dim(-1) / groups;
  const Shape shape = joined(cells, taps, {groups, filter.dim(-2)});
  return image.builder().reduce(
      Reducer::Sum, shape, {depth}, [&](const Indices& i, const Indices& k) {
        const auto first_tap = i.begin() + std::ssize(cells);
        const Expr channel = i[i.size() - 2] * depth + k[0];
        return image(joined({i.begin(), first_tap}, {channel})) *
               filter(joined({first_tap, i.end() - 2}, {i.back(), channel}));
      });
}

}  // namespace

Value convolution(Value image, Value filter, const Window& window) {
  Builder& builder = image.builder();
  (void)taps_of(image, filter);
  const Expr channels = image.dim(-1);
  const Expr depth = filter.dim(-2);
  const Expr out = filter.dim(-1);
  if (channels == depth || !channels.is_const() || !depth.is_const()) {
    builder.same_size(channels, depth, filter_mismatch(image, filter));
    return convolve(image, filter, window, {out}, {depth}, [](const Indices& c, const Indices& k) {
      return ChannelSubscripts{k[0], k[0], c[0]};
    });
  }
  const Expr groups = channels / depth;
  builder.require(eq(groups * depth, channels) & lt(0, groups) & eq(out % max(groups, 1), 0),
                  filter_mismatch(image, filter));
  if (depth == 1 && out == channels) {
    return convolve(image, filter, window, {out}, {}, [](const Indices& c, const Indices&) {
      return ChannelSubscripts{c[0], 0, c[0]};
    });
  }
  const Expr width = out / groups;
  return convolve(image, filter, window, {groups, width}, {depth},
                  [&](const Indices& c, const Indices& k) {
                    return ChannelSubscripts{c[0] * depth + k[0], k[0], c[0] * width + c[1]};
                  });
}

Value depthwise_convolution(Value image, Value filter, const Window& window) {
  (void)taps_of(image, filter);
  Shape channels = {
      image.builder().same_size(image.dim(-1), filter.dim(-2), filter_mismatch(image, filter))};
  if (filter.dim(-1) != 1) channels.push_back(filter.dim(-1));
  return convolve(image, filter, window, channels, {}, [](const Indices& c, const Indices&) {
    return ChannelSubscripts{c[0], c[0], c.size() == 1 ? Expr(0) : c[1]};
  });
}

// A GEMM and then col2im, written as a gathering sum, so that no zeros are inserted and multiplied.
Value transposed_convolution(Value image, Value filter, const Window& window, const Shape& sizes,
                             int64_t groups) {
  Builder& builder = image.builder();
  const Shape taps = taps_of(image, filter);
  builder.same_size(image.dim(-1), filter.dim(-1), filter_mismatch(image, filter));
  builder.require(groups < 1 ? boolean(false) : eq(filter.dim(-1) % groups, 0),
                  cat(filter.dim(-1), " channels do not divide into ", groups, " groups"));
  const std::vector<WindowAxis> axes = pad_window(builder, sizes, taps, window);
  const Value parts =
      tap_contributions(in_working_type(image), in_working_type(filter), taps, groups);

  // Without dilation, only every stride-th tap can reach a given cell.
  Shape candidates;
  for (const WindowAxis& axis : axes) {
    builder.require(le(0, axis.image), cat("the result's sizes ", sizes, " are negative"));
    candidates.push_back(axis.dilation == 1 ? ceil_div(axis.taps, axis.stride) : axis.taps);
  }
  const Expr width = filter.dim(-2);
  const auto term = [&](const Indices& i, const Indices& k) {
    Indices position = {i[0]};
    Indices tap;
    Expr reaches = boolean(true);
    for (size_t a = 0; a < axes.size(); ++a) {
      const WindowAxis& axis = axes[a];
      const Expr cell = i[a + 1] + axis.before;
      if (axis.dilation == 1) {
        tap.push_back(cell % axis.stride + k[a] * axis.stride);
        position.push_back(cell / axis.stride - k[a]);
        reaches = reaches & lt(tap.back(), axis.taps);
      } else {
        const Expr start = cell - k[a] * axis.dilation;
        tap.push_back(k[a]);
        position.push_back(start / axis.stride);
        reaches = reaches & eq(start % axis.stride, 0);
      }
      const Expr limit = image.dim(static_cast<int>(a) + 1);
      reaches = reaches & le(0, position.back()) & lt(position.back(), limit);
    }
    const Indices at = joined(position, tap, {i.back() / width, i.back() % width});
    return guard(reaches, parts(at), constant(parts.dtype(), 0));
  };
  const Shape shape = joined({image.dim(0)}, sizes, {width * groups});
  return cast(image.dtype(), builder.reduce(Reducer::Sum, shape, candidates, term));
}

}  // namespace tw::ops
