#include "ops/text.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "base/strings.h"
#include "library/hashing.h"
#include "library/regex.h"
#include "ops/elementwise.h"
#include "ops/shape.h"

namespace tw::ops {
namespace {

Value checked_pattern(Value pattern) {
  expect_dtype(pattern, DType::String, "the pattern");
  (void)only_element(pattern, "the pattern");
  if (const std::optional<Tensor> known = pattern.builder().known_tensor(pattern))
    expect_pattern(pattern.builder(), string_at(*known, 0));
  return pattern;
}

Value find_hashed_keys(const Tensor& keys, Value queries) {
  Builder& builder = queries.builder();
  return builder.add(LibraryCall{.function = "find_keys"},
                     {builder.constant(keys), builder.constant(library::index_keys(keys)), queries},
                     {{DType::I64, queries.shape()}})[0];
}

/// Keys that lie close together are looked up in a plain table, which fuses with its neighbours.
Value find_integer_keys(const Dims& keys, Value queries) {
  constexpr uint64_t kLeastTable = 1024;  // Both are guesses.
  constexpr uint64_t kSlotsPerKey = 8;
  const int64_t low = std::ranges::min(keys);
  const int64_t high = std::ranges::max(keys);
  const uint64_t spread = static_cast<uint64_t>(high) - static_cast<uint64_t>(low);
  if (spread >= std::max(kLeastTable, kSlotsPerKey * keys.size()))
    return find_hashed_keys(Tensor::of_ints(DType::I64, {std::ssize(keys)}, keys), queries);
  Dims positions(spread + 1, -1);
  for (int64_t k = std::ssize(keys); k-- > 0;) positions[keys[k] - low] = k;
  const Value table =
      queries.builder().constant(Tensor::of_ints(DType::I64, {std::ssize(positions)}, positions));
  return map(queries, [&](Expr query) {
    const Expr first = int_constant(DType::I64, low);
    const Expr near = clamp(query, first, int_constant(DType::I64, high));
    const Expr slot = clamp(cast(DType::Index, near - first), 0, table.dim(0) - 1);
    return select(eq(near, query), table(slot), int_constant(DType::I64, -1));
  });
}

/// Looks floats up by their bits, with one spelling for zero and one for NaN.
Value find_float_keys(const Tensor& keys, Value queries) {
  constexpr int64_t kNanBits = -1;
  Dims bits(keys.size());
  for (int64_t k = 0; k < keys.size(); ++k) {
    const double key = keys.float_at(k);
    if (key != 0) bits[k] = std::isnan(key) ? kNanBits : std::bit_cast<int64_t>(key);
  }
  return find_integer_keys(bits, map(queries, [](Expr query) {
                             const Expr own = bitcast(DType::I64, cast(DType::F64, query));
                             return select(is_nan(query), int_constant(DType::I64, kNanBits),
                                           select(eq(query, 0), zero_of(DType::I64), own));
                           }));
}

}  // namespace

Value string_scalar(Builder& builder, std::string_view text) {
  return builder.constant(string_tensor({}, std::array{text}));
}

Value call_on_each(const LibraryCall& call, Value x, DType result) {
  return x.builder().add(call, {x}, {{result, x.shape()}})[0];
}

Value join_last_axis(Value parts, const std::string& separator) {
  expect_dtype(parts, DType::String, "the input");
  const TensorType type{DType::String, erased(parts.shape(), parts.rank() - 1)};
  return parts.builder().add(LibraryCall{.function = "join_strings", .strings = {separator}},
                             {parts}, {type})[0];
}

void expect_pattern(const Builder& builder, std::string_view expression) {
  try {
    (void)library::valid_pattern(expression);
  } catch (const UserError& error) {
    builder.fail(error.cause(), error.fix());
  }
}

Value matches_pattern(Value x, Value pattern) {
  expect_dtype(x, DType::String, "the input");
  return x.builder().add(LibraryCall{.function = "match_pattern"}, {checked_pattern(pattern), x},
                         {{DType::Bool, x.shape()}})[0];
}

Value replace_pattern(Value x, Value pattern, Value rewrite, bool every_match) {
  expect_dtype(x, DType::String, "the input");
  expect_dtype(rewrite, DType::String, "the rewrite");
  (void)only_element(rewrite, "the rewrite");
  const LibraryCall call{.function = "replace_pattern", .ints = {every_match ? 1 : 0}};
  return x.builder().add(call, {checked_pattern(pattern), rewrite, x}, {x.type()})[0];
}

Value find_keys(const Tensor& keys, Value queries) {
  const bool both_integers = is_integer(keys.dtype()) && is_integer(queries.dtype());
  if (!both_integers) expect_dtype(queries, keys.dtype(), "the input");
  if (keys.size() == 0)
    return fill(queries.builder(), queries.shape(), int_constant(DType::I64, -1));
  if (keys.dtype() == DType::String) return find_hashed_keys(keys, queries);
  expect_number(queries, "the input");
  return both_integers ? find_integer_keys(keys.to_ints(), cast(DType::I64, queries))
                       : find_float_keys(keys, queries);
}

}  // namespace tw::ops
