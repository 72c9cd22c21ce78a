#pragma once

#include <cstdint>
#include <optional>
#include <random>
#include <vector>

#include "import/request.h"

namespace tw {

/// For each input of `graph`, the size of the smallest table that its values index, if any.
[[nodiscard]] std::vector<std::optional<int64_t>> index_limits(const Graph& graph);

/// Whether the input's name says that it is a mask.
[[nodiscard]] bool is_mask(const DeclaredTensor& input);

/// Made-up values for an input of known type. With a `limit` they are whole numbers below it,
/// spread evenly. Otherwise floats lie in (0, 1), bytes span their range, a mask is all ones, and
/// other integers are small and positive, so that they serve as lengths, divisors and categories.
[[nodiscard]] Tensor sample_tensor(const DeclaredTensor& input, const Dims& dims,
                                   std::optional<int64_t> limit, std::mt19937_64& random);

/// `tensor` cut or repeated along each axis, to the sizes `dims`. Requires the same rank, and
/// `tensor` to have elements if the result has.
[[nodiscard]] Tensor repeat_to(const Tensor& tensor, const Dims& dims);

/// `rows` rows, taken from those of `tensor` cyclically. Requires it to have at least one.
[[nodiscard]] Tensor repeat_rows(const Tensor& tensor, int64_t rows);

}  // namespace tw
