#pragma once

#include "ops/arguments.h"

namespace tw::ops {

// Operators whose subscripts come from a tensor. One that is out of range fails the request.

/// Whether an index of -1 means the last element, or is out of range.
enum class NegativeIndices : uint8_t { Refuse, FromEnd };

/// Element `at` of `indices`, as a subscript in [0, extent).
[[nodiscard]] Expr read_index(Value indices, const Indices& at, Expr extent,
                              NegativeIndices negative);

/// The least extent that all of `indices` are below: a size that depends on data.
[[nodiscard]] Expr index_bound(Value indices);

/// Replaces `axis` of `table` by the axes of `indices`. Both share their first `batch_axes` axes.
[[nodiscard]] Value gather(Value table, Value indices, int64_t axis, NegativeIndices negative,
                           int64_t batch_axes = 0);
/// The last axis of `indices` holds subscripts for the axes of `table` after the batch axes.
[[nodiscard]] Value gather_nd(Value table, Value indices, NegativeIndices negative,
                              int64_t batch_axes = 0);
/// The result has the shape of `indices`, whose elements replace the subscript on `axis`.
[[nodiscard]] Value gather_elements(Value table, Value indices, int64_t axis,
                                    NegativeIndices negative);

/// What all scatters come down to. `updates` is seen as one row for each element of `rows`, which
/// are I64, and `target` as rows of the same length. A negative row is dropped.
[[nodiscard]] Value scatter_rows(Value target, Value rows, Value updates, Reducer reducer);

/// Writes `updates` over a copy of `target`, in order. Reducer::None replaces; others combine.
/// These are the inverses of `gather_nd` and `gather_elements`.
[[nodiscard]] Value scatter_nd(Value target, Value indices, Value updates, Reducer reducer,
                               NegativeIndices negative);
[[nodiscard]] Value scatter_elements(Value target, Value indices, Value updates, int64_t axis,
                                     Reducer reducer, NegativeIndices negative);

/// `result[x[k]] = k`.
[[nodiscard]] Value invert_permutation(Value x);

/// Adds an axis of size `depth` that holds `on` at the index and `off` elsewhere; all `off` where
/// the index is out of range. `on` and `off` are constants or elements of tensors.
[[nodiscard]] Value one_hot(Value indices, Expr depth, int64_t axis, Expr on, Expr off,
                            NegativeIndices negative);

/// Reverses the first `lengths[b]` steps of each sequence `b`.
[[nodiscard]] Value reverse_sequence(Value x, Value lengths, int64_t batch_axis, int64_t time_axis);

}  // namespace tw::ops
