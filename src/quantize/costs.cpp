#include "quantize/costs.h"

#include <algorithm>
#include <cmath>

#include "expr/index.h"
#include "expr/sizes.h"
#include "expr/traverse.h"
#include "graph/access.h"

namespace tw::quantize {
namespace {

// Measured on one core of an Ice Lake Xeon, from profiles of the float32 `ranker`.
constexpr double kMultiplyAddsPerNs = 65;
constexpr double kMemoryBytesPerNs = 13;

// Guesses. They only rank the forms: the result is timed afterwards.
constexpr double kCacheBytesPerNs = 60;
constexpr double kCacheBytes = 1 << 20;
constexpr double kNsToRoundAnActivation = 0.15;
constexpr double kNsToStartRounding = 100;
constexpr double kNsPerResult = 0.1;
constexpr double kNsPerCacheLine = 5;
constexpr double kWinogradSpeedup = 1.6;
constexpr double kIterationsOfALoop = 16;

struct FormRates {
  double bytes;  ///< Of a weight, with its share of a block's scale.
  double speed;  ///< Of multiply-adds, over that in float32.
};

/// Scaling the sums takes a share of float32's time that no instruction shortens.
FormRates rates_of(Form form, double dot_speed = 1) {
  switch (form) {
    case Form::Float32: return {4, 1};
    case Form::Float16Weights: return {2, 0.95};
    case Form::Int8Weights: return {1, 0.92};
    case Form::Int8Blocks: return {1 + 4.0 / kBlockTerms, 1 / (1 / dot_speed + 0.25)};
    case Form::Int8: return {1, 1 / (1 / dot_speed + 0.08)};
  }
  TW_UNREACHABLE();
}

double gather_ns(const Weights& table, Form form, double rows) {
  const double bytes = rates_of(form).bytes * static_cast<double>(table.terms());
  const int lines_of_scales = form == Form::Int8Weights ? 1 : 0;
  return rows * kNsPerCacheLine * (std::ceil(bytes / 64) + lines_of_scales);
}

double product_ns(const Weights& weights, Form form, double rows, double dot_speed,
                  double bytes_per_ns) {
  const auto groups = static_cast<double>(weights.groups());
  const auto columns = static_cast<double>(weights.columns());
  const auto terms = static_cast<double>(
      form == Form::Int8Blocks ? padded_to_blocks(weights.terms()) : weights.terms());
  FormRates rates = rates_of(form, dot_speed);
  // Most windows are 3x3, and only float32 weights can be transformed for Winograd's algorithm.
  const double overlap = weights.is_convolved ? 9 : 1;
  if (weights.is_convolved && form == Form::Float32) rates.speed *= kWinogradSpeedup;
  const double elements = groups * terms * columns;
  const double computing = rows * elements / (kMultiplyAddsPerNs * rates.speed);
  const double reading = elements * rates.bytes / bytes_per_ns;
  const double rounding = kNsToStartRounding +
                          rows * groups * terms / overlap * kNsToRoundAnActivation +
                          rows * groups * columns * kNsPerResult / 2;
  // At 8 rows the weights-only forms measured no faster than float32, so no overlap is assumed.
  const bool decodes = form != Form::Float32 && !rounds_activations(form);
  return (decodes && rows > 1 ? computing + reading : std::max(computing, reading)) +
         rows * groups * columns * kNsPerResult + (rounds_activations(form) ? rounding : 0);
}

}  // namespace

bool can_take(const Weights& weights, Form form) {
  // The passes widen a smaller constant when compiling, unless an integer GEMM reads it.
  constexpr int64_t kFewestDecoded = (1 << 14) + 1;
  if (!rounds_activations(form) && weights.values.size() < kFewestDecoded) return false;
  if (form == Form::Int8Blocks && (weights.is_convolved || weights.terms() <= kBlockTerms))
    return false;
  return weights.allows_int8 || !rounds_activations(form);
}

Costs::Costs(const Graph& graph, const Survey& survey, std::span<const Tensor> request, DotSet dots)
    : weights_(survey.weights), readers_(survey.weights.size()) {
  if (const DotInstruction* dot = dots.fastest(DType::I8, DType::I8, 8)) dot_speed_ = dot->speed;
  Sizes sizes;
  int64_t batch = 1;
  for (size_t i = 0; i < request.size(); ++i) {
    const Shape& shape = graph.type(graph.inputs()[i]).shape;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (shape[axis].op() != Op::Symbol) continue;
      sizes.set(shape[axis], request[i].dims()[axis]);
      if (axis == 0) batch = std::max(batch, request[i].dims()[0]);
    }
  }
  const auto value_of = [&](Expr size) {
    // A size that is found only while running is taken to be the batch.
    for (const Expr symbol : symbols_in(size)) {
      if (!sizes.has(symbol)) sizes.set(symbol, batch);
    }
    return static_cast<double>(std::max<int64_t>(sizes(size), 0));
  };
  for (const Site& site : survey.sites) {
    const Weights& weights = weights_[site.weights];
    const double rows = weights.is_table
                            ? value_of(product(iteration_space(*site.graph, *site.node))) /
                                  static_cast<double>(weights.terms())
                            : value_of(count_of(site.rows));
    readers_[site.weights].push_back({std::pow(kIterationsOfALoop, site.loop_depth), rows});
  }
  double bytes = 0;
  for (const Weights& weights : weights_)
    bytes += weights.is_table ? 0 : static_cast<double>(weights.values.bytes());
  bytes_per_ns_ = bytes <= kCacheBytes ? kCacheBytesPerNs : kMemoryBytesPerNs;
}

double Costs::seconds(size_t weights, Form form) const {
  const Weights& read = weights_[weights];
  double ns = 0;
  for (const auto [calls, rows] : readers_[weights]) {
    ns += calls * (read.is_table ? gather_ns(read, form, rows)
                                 : product_ns(read, form, rows, dot_speed_, bytes_per_ns_));
  }
  // Never zero, so that ratios are defined.
  return 1e-9 * std::max(ns, 1.0);
}

double Costs::total_seconds() const {
  double total = 0;
  for (size_t i = 0; i < weights_.size(); ++i) total += seconds(i, Form::Float32);
  return total;
}

}  // namespace tw::quantize
