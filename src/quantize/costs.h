#pragma once

#include <span>
#include <vector>

#include "base/dots.h"
#include "quantize/form.h"
#include "quantize/sites.h"

namespace tw::quantize {

/// Whether the form is defined for these weights.
[[nodiscard]] bool can_take(const Weights& weights, Form form);

/// Estimates the time that one request spends on each of a survey's weights, on one core.
class Costs {
 public:
  /// `request` holds the graph's first inputs, of which only the sizes are used.
  Costs(const Graph& graph, const Survey& survey, std::span<const Tensor> request, DotSet dots);

  [[nodiscard]] double seconds(size_t weights, Form form) const;
  /// Of all the weights, in float32.
  [[nodiscard]] double total_seconds() const;

 private:
  struct Reader {
    double calls = 1;
    double rows = 0;  ///< Of a product's activations, or gathered from a table.
  };

  std::span<const Weights> weights_;
  std::vector<std::vector<Reader>> readers_;
  double dot_speed_ = 1;     ///< As `DotInstruction::speed`, for int8.
  double bytes_per_ns_ = 0;  ///< For the weights of products.
};

}  // namespace tw::quantize
