#pragma once

#include <array>
#include <span>
#include <string_view>

#include "import/tensorflow/converter.h"

namespace tw::tf {

// Each family of operators has a file, which ends in its table.

void add_elementwise_operators(Registry& registry);
void add_reduction_operators(Registry& registry);
void add_array_operators(Registry& registry);
void add_indexing_operators(Registry& registry);
void add_network_operators(Registry& registry);
void add_image_operators(Registry& registry);
void add_string_operators(Registry& registry);
void add_text_operators(Registry& registry);
void add_example_operators(Registry& registry);
void add_sparse_operators(Registry& registry);
void add_complex_operators(Registry& registry);
void add_quantization_operators(Registry& registry);
void add_scientific_operators(Registry& registry);
void add_speech_operators(Registry& registry);
void add_ragged_operators(Registry& registry);
void add_decoding_operators(Registry& registry);
void add_projective_operators(Registry& registry);
void add_random_operators(Registry& registry);  ///< In handlers/random.cpp.

/// A row of a table, for an operator with one output.
struct Simple {
  std::string_view op;
  Value (*convert)(OpContext& op);
};
void add_rows(Registry& registry, std::span<const Simple> rows);

/// What replaces a row of real arithmetic when its first input is complex. Null if nothing does.
[[nodiscard]] const Simple* find_complex_form(std::string_view op);
/// A Cast to or from a complex type.
[[nodiscard]] Value cast_complex(DType to, Value x);

/// The Bincount operators, whose last two inputs are the number of bins and the weights. `rows`
/// broadcasts to `values`, and says in which of `row_count` rows of bins each one counts.
[[nodiscard]] Value count_in_bins(OpContext& op, Value values, Value rows, Expr row_count);

[[nodiscard]] Value string_input(const OpContext& op, int position);

/// A sparse matrix's dense shape from a library call, with the rows that are known beforehand.
[[nodiscard]] Value with_row_count(Value dense_shape, Expr rows);

/// `x`, mirrored by the margins in the input at `position`, as `mode` says.
[[nodiscard]] Value mirror_padded(OpContext& op, Value x, int position);

// Inputs that are settings more than data. `role` names the input in errors.

/// Integers that must be known at compile time, such as axes.
[[nodiscard]] Dims static_ints(OpContext& op, int input, const std::string& role);
[[nodiscard]] int64_t static_int(OpContext& op, int input, const std::string& role);

/// Integers that may depend on sizes, or on data.
[[nodiscard]] Shape sizes_input(OpContext& op, int input, bool may_be_negative = false);
[[nodiscard]] Expr size_input(OpContext& op, int input, bool may_be_negative = false);
[[nodiscard]] Shape height_and_width(OpContext& op, int input);

/// Inputs from `first` on, without the last `skip_last`. There must be at least one.
[[nodiscard]] std::vector<Value> input_list(OpContext& op, int first = 0, int skip_last = 0);

/// Reads `data_format`: whether channels come right after the batch.
[[nodiscard]] bool channels_first(OpContext& op);

}  // namespace tw::tf
