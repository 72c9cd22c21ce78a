#include "passes/winograd.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <numbers>
#include <unordered_map>

#include "expr/traverse.h"
#include "graph/fusion_limits.h"
#include "graph/rewriter.h"
#include "graph/shortcut.h"
#include "passes/dead_code.h"
#include "passes/discontinuities.h"
#include "passes/patterns.h"

namespace tw {
namespace {

constexpr int kTaps = 3;
/// With fewer channels, or a shorter side, the transforms cost more than they save. Both are
/// guesses.
constexpr int64_t kFewestChannels = 32;
constexpr int64_t kSmallestImage = 4;
/// Below this the larger filter of F(4x4) costs more in memory traffic than it saves. A guess.
constexpr int64_t kSmallestImageForFour = 12;

/// A result is trusted if it is at least this part of the magnitudes that were added up to give it,
/// and so has kept about half its digits. One in a thousand is not, on random data.
constexpr double kLeastTrustedPart = 0x1p-12;

// The variables of a convolution.
enum ConvolutionAxis : uint8_t {
  kBatch,
  kRow,
  kColumn,
  kOutChannel,
  kTapRow,
  kTapColumn,
  kInChannel
};

using Line = std::vector<Expr>;
using FilterRow = std::array<double, kTaps>;

/// The transforms of F(tile, 3), in one dimension: `tile` results from `tile + 2` cells.
struct Transforms {
  int tile;
  Line (*input)(const Line& d);
  Line (*output)(const Line& m);
  std::vector<FilterRow> filter;
};

Transforms two_results() {
  return {2,
          [](const Line& d) { return Line{d[0] - d[2], d[1] + d[2], d[2] - d[1], d[3] - d[1]}; },
          [](const Line& m) { return Line{m[0] + (m[1] + m[2]), m[3] + (m[1] - m[2])}; },
          {{1, 0, 0}, {0.5, 0.5, 0.5}, {0.5, -0.5, 0.5}, {0, 0, 1}}};
}

/// What the output transform of `two_results` gives if nothing cancels.
Line two_results_magnitudes(const Line& m) { return {m[0] + (m[1] + m[2]), m[3] + (m[1] + m[2])}; }

// F(4, 3) interpolates at 0, +-p, +-q and infinity. With p * q = 1 the transforms' coefficients
// stay near 1, and the error is several times below that of the textbook points 1 and 2.
constexpr double kP = std::numbers::sqrt2 / 2;
constexpr double kQ = std::numbers::sqrt2;

/// `a + b * factor`, as one instruction.
Expr plus_times(Expr a, Expr b, double factor) { return fma(b, factor, a); }

Line four_results_input(const Line& d) {
  const Expr even_p = plus_times(d[4], d[2], -2);
  const Expr odd_p = plus_times(d[3], d[1], -2);
  const Expr even_q = plus_times(d[4], d[2], -0.5);
  const Expr odd_q = plus_times(d[3], d[1], -0.5);
  return {plus_times(d[0] + d[4], d[2], -2.5), plus_times(even_p, odd_p, kP),
          plus_times(even_p, odd_p, -kP),      plus_times(even_q, odd_q, kQ),
          plus_times(even_q, odd_q, -kQ),      plus_times(d[1] + d[5], d[3], -2.5)};
}

Line four_results_output(const Line& m) {
  const Expr even_p = m[1] + m[2];
  const Expr odd_p = m[1] - m[2];
  const Expr even_q = m[3] + m[4];
  const Expr odd_q = m[3] - m[4];
  return {m[0] + even_p + even_q, plus_times(odd_p * kP, odd_q, kQ),
          plus_times(even_p * 0.5, even_q, 2),
          plus_times(plus_times(m[5], odd_p, kP / 2), odd_q, kQ * 2)};
}

Transforms four_results() {
  // The filter's value at a point, over the product of that point's distances to the others.
  const auto at = [](double point, double distances) {
    return FilterRow{1 / distances, point / distances, point * point / distances};
  };
  return {4,
          four_results_input,
          four_results_output,
          {at(0, 1), at(kP, -1.5), at(-kP, -1.5), at(kQ, 6), at(-kQ, 6), {0, 0, 1}}};
}

/// Transforms a square of `cell(row, column)` along both axes, and picks element (row, column).
Expr transform_square(Line (*transform_line)(const Line&), int side,
                      FunctionRef<Expr(int, int)> cell, Expr row, Expr column) {
  std::vector<Line> columns;
  for (int x = 0; x < side; ++x) {
    Line cells;
    for (int y = 0; y < side; ++y) cells.push_back(cell(y, x));
    columns.push_back(transform_line(cells));
  }
  Line rows;
  for (size_t y = 0; y < columns[0].size(); ++y) {
    Line cells;
    for (const Line& transformed : columns) cells.push_back(transformed[y]);
    rows.push_back(piecewise(column, transform_line(cells)));
  }
  return piecewise(row, rows);
}

/// From [3, 3, ci, co] to [side, side, ci, co]. Not a tensor expression, as there are tens of
/// millions of elements to compute in a fraction of a second.
Tensor transform_filter(const Transforms& transforms, const Tensor& filter) {
  const int64_t side = std::ssize(transforms.filter);
  const int64_t width = filter.dims()[3];
  const int64_t plane = filter.dims()[2] * width;
  const auto combine = [width](const FilterRow& weights, const float* in, int64_t stride,
                               float* out) {
    const auto [first, second, third] = weights;
    for (int64_t i = 0; i < width; ++i) {
      out[i] =
          static_cast<float>(first * in[i] + second * in[i + stride] + third * in[i + 2 * stride]);
    }
  };
  Tensor result(DType::F32, {side, side, filter.dims()[2], width});
  std::vector<float> taps(width * kTaps * kTaps);
  std::vector<float> row(width * kTaps);
  for (int64_t first = 0; first < plane; first += width) {
    for (int tap = 0; tap < kTaps * kTaps; ++tap) {
      std::memcpy(&taps[tap * width], filter.data() + (tap * plane + first) * sizeof(float),
                  width * sizeof(float));
    }
    for (int a = 0; a < side; ++a) {
      for (int x = 0; x < kTaps; ++x)
        combine(transforms.filter[a], &taps[x * width], kTaps * width, &row[x * width]);
      for (int b = 0; b < side; ++b) {
        combine(transforms.filter[b], row.data(), width,
                &result.as<float>()[(a * side + b) * plane + first]);
      }
    }
  }
  return result;
}

/// From [3, 3, ci, co] to [co, 3, 3, ci], so that the weights of one result lie together.
Tensor by_output_channel(const Tensor& filter) {
  constexpr int64_t kCacheLine = 16;  // In floats.
  const int64_t width = filter.dims()[3];
  const int64_t terms = filter.size() / width;
  Tensor result(DType::F32, {width, kTaps, kTaps, filter.dims()[2]});
  float* const out = result.as<float>().data();
  for (int64_t first = 0; first < terms; first += kCacheLine) {
    for (int64_t channel = 0; channel < width; ++channel) {
      for (int64_t term = first; term < std::min(first + kCacheLine, terms); ++term) {
        std::memcpy(out + channel * terms + term,
                    filter.data() + (term * width + channel) * sizeof(float), sizeof(float));
      }
    }
  }
  return result;
}

struct Convolution {
  Shape shape;
  Expr depth;
  Expr weights;
  Expr cell;  ///< The padded image, at kBatch, kRow, kColumn and kInChannel.
};

std::optional<Convolution> recognize_convolution(const Graph& graph, const Node& node) {
  if (!may_restructure(node.origins)) return std::nullopt;
  const std::optional<WeightedSum> sum = weighted_sum(graph, node);
  if (!sum || sum->weights.dtype() != DType::F32 || sum->activation.has_check())
    return std::nullopt;
  const Shape& shape = graph.type(node.outputs[0]).shape;
  const Shape& summed = node.as<Compute>()->reduce_extents;
  if (shape.size() != 4 || summed.size() != 3 || summed[0] != kTaps || summed[1] != kTaps)
    return std::nullopt;
  const auto at_least = [](Expr size, int64_t limit) {
    return size.as_int().value_or(limit) >= limit;
  };
  constexpr uint64_t kFilterVars =
      1 << kTapRow | 1 << kTapColumn | 1 << kInChannel | 1 << kOutChannel;
  if (sum->weights.vars() != kFilterVars || !at_least(summed[2], kFewestChannels) ||
      !at_least(shape[kOutChannel], kFewestChannels) || !at_least(shape[kRow], kSmallestImage) ||
      !at_least(shape[kColumn], kSmallestImage)) {
    return std::nullopt;
  }
  // The stride is 1 if the activation depends on a position and a tap only through their sum.
  Indices shifted(kColumn + 1);
  shifted[kRow] = var(kRow, shape[kRow] + 2) - var(kTapRow, kTaps);
  shifted[kColumn] = var(kColumn, shape[kColumn] + 2) - var(kTapColumn, kTaps);
  const Expr cell = substitute(sum->activation, shifted);
  if (cell.uses_var(kTapRow) || cell.uses_var(kTapColumn) || cell.uses_var(kOutChannel))
    return std::nullopt;
  return Convolution{shape, summed[2], sum->weights, cell};
}

/// `cell` where `inside` holds and 0 elsewhere. A padding node that `cell` reads is looked through.
Expr zero_padded(const Graph& graph, Expr inside, Expr cell) {
  const Expr zero = constant(DType::F32, 0);
  const auto pads = [&](Expr body) {
    return body.op() == Op::Guard && !body.arg(0).has_load() && !body.has_check() &&
           body.arg(1).op() == Op::Load && body.arg(2) == zero;
  };
  if (cell.op() == Op::Load) {
    const Node& source = graph.producer(cell.id());
    if (is_map(source) && pads(source.as<Compute>()->body))
      cell = substitute(body_over_values(source), cell.args());
  }
  return pads(cell) ? guard(inside & cell.arg(0), cell.arg(1), zero) : guard(inside, cell, zero);
}

class WinogradRewriter {
 public:
  WinogradRewriter(const Graph& graph, WinogradForm form, bool is_subgraph)
      : graph_(graph),
        guarded_(form == WinogradForm::Guarded),
        decides_(feeds_discontinuity(graph, is_subgraph)),
        rewriter_(graph,
                  [form](const Graph& body) { return WinogradRewriter(body, form, true).run(); }),
        target_(rewriter_.target()) {}

  Graph run() {
    Graph result = rewriter_.run(
        [&](const Node& node) { return rewrite_convolution(node) || move_before_crop(node); });
    return tiled_.empty() ? std::move(result) : dead_code(result);
  }

 private:
  struct Filters {
    ValueId transformed = -1;
    ValueId direct = -1;  ///< Only if guarded.
  };

  bool rewrite_convolution(const Node& node) {
    const std::optional<Convolution> convolution = recognize_convolution(graph_, node);
    if (!convolution || (guarded_ && decides_[node.outputs[0]])) return false;
    const Shape& shape = convolution->shape;
    const bool small = std::ranges::any_of(std::array{shape[kRow], shape[kColumn]}, [](Expr size) {
      return size.is_const() && size.value().as_int() < kSmallestImageForFour;
    });
    const Transforms transforms = guarded_ || small ? two_results() : four_results();
    const std::optional<Filters> filters = filters_for(transforms, *convolution);
    if (filters) add_convolution(node, *convolution, transforms, *filters);
    return filters.has_value();
  }

  void add_convolution(const Node& node, const Convolution& convolution,
                       const Transforms& transforms, const Filters& filters) {
    const Shape& shape = convolution.shape;
    const int tile = transforms.tile;
    const int side = tile + 2;
    const Shape tiles = {shape[kBatch], ceil_div(shape[kRow], tile),
                         ceil_div(shape[kColumn], tile)};
    const Shape patches = {tiles[0], tiles[1], tiles[2], side, side, convolution.depth};
    const ValueId spectra = target_.add_compute(
        patches, {input_transform(transforms, convolution, vars_over(patches))}, node.origins);

    const Shape products = {tiles[0], tiles[1], tiles[2], side, side, shape[kOutChannel]};
    const Indices p = vars_over(products);
    const Expr k = var(6, convolution.depth);
    const Expr term = target_.element(spectra, Indices{p[0], p[1], p[2], p[3], p[4], k}) *
                      target_.element(filters.transformed, Indices{p[3], p[4], k, p[5]});
    const ValueId sums =
        target_.add_compute(products, {term, Reducer::Sum, {convolution.depth}}, node.origins);

    const Shape results = {tiles[0], tiles[1], tile, tiles[2], tile, shape[kOutChannel]};
    const Indices r = vars_over(results);
    const auto sum_at = [&](int a, int b) {
      return target_.element(sums, Indices{r[0], r[1], r[3], a, b, r[5]});
    };
    const Expr result = transform_square(transforms.output, side, sum_at, r[2], r[4]);
    if (!guarded_) return add_cropped(node, results, {result});
    const Expr magnitude = transform_square(
        two_results_magnitudes, side, [&](int a, int b) { return abs(sum_at(a, b)); }, r[2], r[4]);
    add_cropped(node, results, guarded_sum(convolution, filters.direct, r, result, magnitude));
  }

  /// The direct convolution at `r`, a position in whole tiles, with `result` as its shortcut.
  [[nodiscard]] Compute guarded_sum(const Convolution& convolution, ValueId filter,
                                    const Indices& r, Expr result, Expr magnitude) const {
    const Expr row = r[1] * 2 + r[2];
    const Expr column = r[3] * 2 + r[4];
    const Expr inside = lt(row, convolution.shape[kRow]) & lt(column, convolution.shape[kColumn]);
    // As a difference, the test also fails for an infinite result.
    const Expr trusted = le(magnitude * kLeastTrustedPart - abs(result), 0);

    const Shape summed = {kTaps, kTaps, convolution.depth};
    const int first_summed = static_cast<int>(r.size());
    const Indices k = vars_over(summed, first_summed);
    Indices at(kInChannel + 1);
    at[kRow] = row + k[0];
    at[kColumn] = column + k[1];
    at[kInChannel] = k[2];
    const Expr cell = zero_padded(graph_, inside, substitute(convolution.cell, at));
    const Expr term =
        rewriter_.translate(cell) * target_.element(filter, Indices{r[5], k[0], k[1], k[2]});
    return {body_of({trusted | ~inside, result, term}, summed, first_summed), Reducer::Sum, summed};
  }

  std::optional<Filters> filters_for(const Transforms& transforms, const Convolution& convolution) {
    std::unordered_map<Expr, Filters>& made = filters_[transforms.tile];
    if (!made.contains(convolution.weights)) {
      const Tensor filter =
          tabulate(graph_, convolution.weights,
                   {var(kTapRow, kTaps), var(kTapColumn, kTaps), var(kInChannel, convolution.depth),
                    var(kOutChannel, convolution.shape[kOutChannel])});
      if (!all_finite(filter)) return std::nullopt;
      const Origins& origins = graph_.producer(convolution.weights.id()).origins;
      made[convolution.weights] = {
          target_.add_constant(transform_filter(transforms, filter), origins),
          guarded_ ? target_.add_constant(by_output_channel(filter), origins) : -1};
    }
    return made[convolution.weights];
  }

  [[nodiscard]] Expr input_transform(const Transforms& transforms, const Convolution& convolution,
                                     const Indices& v) const {
    const auto cell_at = [&](int y, int x) {
      Indices at(kInChannel + 1);
      at[kRow] = v[1] * transforms.tile + y;
      at[kColumn] = v[2] * transforms.tile + x;
      at[kInChannel] = v[5];
      // The last tiles may overhang the padded image.
      const Expr inside = lt(at[kRow], convolution.shape[kRow] + 2) &
                          lt(at[kColumn], convolution.shape[kColumn] + 2);
      return zero_padded(graph_, inside, substitute(convolution.cell, at));
    };
    return rewriter_.translate(
        transform_square(transforms.input, transforms.tile + 2, cell_at, v[3], v[4]));
  }

  /// Adds a node over whole tiles, and the view of it that stands for `node`.
  void add_cropped(const Node& node, const Shape& tiled_shape, const Compute& compute) {
    const ValueId value = node.outputs[0];
    const ValueId tiled = tiled_[value] = target_.add_compute(tiled_shape, compute, node.origins);
    const Shape& shape = graph_.type(value).shape;
    const Indices i = vars_over(shape);
    const Expr tile = tiled_shape[2];
    const Indices at = {i[kBatch],         i[kRow] / tile,    i[kRow] % tile,
                        i[kColumn] / tile, i[kColumn] % tile, i[kOutChannel]};
    rewriter_.set_compute(node, {target_.element(tiled, at)});
  }

  bool move_before_crop(const Node& node) {
    const auto is_tiled = [&](ValueId input) { return tiled_.contains(input); };
    // A check could fail on the cells that the crop discards.
    if (!is_map(node) || std::ranges::none_of(node.inputs, is_tiled) ||
        node.as<Compute>()->body.has_check())
      return false;
    const Shape& shape = graph_.type(node.outputs[0]).shape;
    const ValueId first = *std::ranges::find_if(node.inputs, is_tiled);
    if (graph_.type(first).shape != shape) return false;

    // Reads of tiled values lose their subscripts for now, to see whether the position is needed.
    const Expr body = replace_loads(body_over_values(node), [&](Expr read) {
      const bool aligned = is_tiled(read.id()) && graph_.type(read.id()).shape == shape &&
                           std::ranges::equal(read.args(), vars_over(shape));
      return aligned ? load(read.id(), read.dtype(), {}) : read;
    });
    if (body.uses_var(kRow) || body.uses_var(kColumn)) return false;
    const auto is_aligned = [&](Expr read) { return read.args().empty() && is_tiled(read.id()); };
    if (std::ranges::none_of(loads_in(body), is_aligned)) return false;

    const Shape tiled_shape = target_.type(tiled_[first]).shape;
    const Indices r = vars_over(tiled_shape);
    add_cropped(node, tiled_shape,
                {replace_loads(substitute(body, Indices{r[0], {}, {}, r[5]}), [&](Expr read) {
                  return is_aligned(read) ? target_.element(tiled_[read.id()], r)
                                          : with_tensor(read, rewriter_[read.id()]);
                })});
    return true;
  }

  const Graph& graph_;
  bool guarded_;
  std::vector<bool> decides_;
  Rewriter rewriter_;
  Graph& target_;
  std::unordered_map<int, std::unordered_map<Expr, Filters>> filters_;  ///< By tile and weights.
  std::unordered_map<ValueId, ValueId> tiled_;  ///< The uncropped forms of the source's values.
};

}  // namespace

Graph winograd(const Graph& graph, WinogradForm form) {
  return WinogradRewriter(graph, form, false).run();
}

}  // namespace tw
