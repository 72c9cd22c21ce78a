#pragma once

#include "kernel/tile_ir.h"

namespace tw {

// How the kernel of an online softmax proves that a mask leaves nothing of a block of keys. It
// bounds their products by the largest query and key, and tries the score at both ends.

/// Whether the score depends on the key, and only rises or only falls with the product.
[[nodiscard]] bool may_mask_keys(const Stage& softmax);

/// A bound on the magnitude of a product, from those on the elements of its query and its key.
[[nodiscard]] Expr bound_on_product(const Stage& softmax, Expr largest_query, Expr largest_key);

/// False only if the power of `score` is exactly 0 for every product from `-bound` to `bound`, in a
/// row that has reached `maximum`. Requires `may_mask_keys`.
[[nodiscard]] Expr key_may_count(Expr score, Expr bound, Expr maximum);

/// `score` for this product.
[[nodiscard]] Expr with_product(Expr score, Expr product);

/// An int32 that orders float32 values by their magnitudes, with NaN above infinity.
[[nodiscard]] Expr magnitude_bits(Expr value);

}  // namespace tw
