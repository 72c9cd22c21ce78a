#pragma once

#include <optional>

#include "graph/graph.h"

namespace tw {

// Six consecutive nodes that a back end may compute in one pass over the keys, carrying a running
// (sum, maximum, total) for each row, and never storing the first, second and fourth:
//
//     products[row, key] = sum over d of query * key
//     scores[row, key]   = some function of that product
//     maximum[row]       = max over keys of scores
//     powers[row, key]   = exp(scores - softmax_shift(maximum)) * kPowerScale
//     total[row]         = sum over keys of powers
//     sum[row, column]   = sum over keys of powers * value
//
// The last two axes of a row are its query, and its head among those that share keys and values.
// They are ordinary nodes, so the interpreter says what they mean.

inline constexpr int kOnlineSoftmaxNodes = 6;
/// It cancels in `sum / total`. Without it the sum of up to a million finite values could overflow,
/// where their weighted mean does not.
inline constexpr double kPowerScale = 0x1p-20;
/// Up to so many queries are computed one at a time, and their keys cut into runs. A guess.
inline constexpr int64_t kMostDecodedQueries = 2;

/// Expressions over the axes of a row, then the key, and then the depth or the column.
struct OnlineSoftmax {
  Shape rows;
  Expr keys;
  Expr depth;
  Expr columns;
  Expr term;   ///< The query's element times the key's.
  Expr score;  ///< Reads the product as `score_product()`.
  Expr value;
  bool drops_nan = false;  ///< A power that is NaN counts as 0 in the sum, but not in the total.
};

/// Stands for the product in a score.
[[nodiscard]] inline Expr score_product() { return load(-1, DType::F32, {}); }

/// The maximum, or 0 while every score is -inf, so that those give powers of 0.
[[nodiscard]] Expr softmax_shift(Expr maximum);

struct SoftmaxResults {
  ValueId sum;
  ValueId maximum;
  ValueId total;
};

/// Loads name ValueIds.
[[nodiscard]] SoftmaxResults add_online_softmax(Graph& graph, const OnlineSoftmax& softmax,
                                                const Origins& origins);

/// If such nodes start at `first`: whether they drop NaN. Whether anything else reads the three
/// large ones is for the caller to ask.
[[nodiscard]] std::optional<bool> match_online_softmax(const Graph& graph, int first);

}  // namespace tw
