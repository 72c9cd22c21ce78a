// Operators on whole strings: hashing, crossing, converting, joining and splitting.

#include <algorithm>
#include <cctype>

#include "base/strings.h"
#include "expr/index.h"
#include "import/tensorflow/operators/families.h"
#include "ops/elementwise.h"
#include "ops/gather.h"
#include "ops/ragged.h"
#include "ops/shape.h"
#include "ops/slicing.h"
#include "ops/text.h"

namespace tw::tf {
namespace {

using ops::call_on_each;
using ops::join_last_axis;

/// The types of a sparse matrix's indices, values and dense shape.
std::vector<TensorType> sparse_matrix_types(Builder& builder, DType dtype) {
  const Expr count = builder.fresh_symbol();
  return {{DType::I64, {count, 2}}, {dtype, {count}}, {DType::I64, {2}}};
}

Value to_buckets(Value hashes, int64_t buckets) {
  if (buckets < 1) ops::reject(hashes.builder(), "num_buckets must be positive");
  return ops::map(hashes, [&](Expr hash) { return cast(DType::I64, hash % buckets); });
}

Value hash_to_buckets(OpContext& op, const LibraryCall& hash) {
  return to_buckets(call_on_each(hash, string_input(op, 0), DType::U64),
                    op.int_attr("num_buckets"));
}

Value strong_hash_to_buckets(OpContext& op) {
  const std::vector<int64_t> key = op.ints_attr("key");
  if (key.size() != 2) ops::reject(op.builder(), "the key must be two numbers");
  return hash_to_buckets(op, {.function = "sip_hash", .ints = key});
}

/// With -1 for the width and the precision, integers are written plainly.
Value format_numbers(Value x, char flag, int64_t width, int64_t precision, char conversion) {
  if (x.dtype() == DType::String) return x;
  if (x.dtype() != DType::Bool) ops::expect_number(x, "the input");
  const LibraryCall call{.function = "format_numbers",
                         .ints = {flag, width, precision, conversion}};
  return call_on_each(call, x, DType::String);
}

Value as_string(OpContext& op) {
  constexpr int64_t kMostDigits = 1000;
  const Value x = op.input(0);
  const std::string fill = op.choice_attr("fill", {"", " ", "0", "+", "-", "#"});
  const int64_t width = op.int_attr("width", -1);
  const int64_t precision = op.int_attr("precision", -1);
  char conversion = op.bool_attr("scientific", false) ? 'e' : 'f';
  if (op.bool_attr("shortest", false)) conversion = 'g';
  if (std::max(width, precision) > kMostDigits)
    op.unsupported(cat("more than ", kMostDigits, " digits"));
  if (width > 0 && (x.dtype() == DType::String || x.dtype() == DType::Bool)) {
    op.unsupported(cat("a width for ", x.dtype()));
  }
  return format_numbers(x, fill.empty() ? '\0' : fill[0], width, precision, conversion);
}

Value string_to_number(OpContext& op) {
  const DType dtype = op.type_attr("out_type", DType::F32);
  if (!is_integer(dtype) && !is_float(dtype)) op.unsupported(cat("out_type ", dtype));
  return call_on_each({.function = "parse_numbers", .ints = {static_cast<int64_t>(dtype)}},
                      string_input(op, 0), dtype);
}

Value string_length(OpContext& op) {
  const bool by_characters = op.choice_attr("unit", {"BYTE", "UTF8_CHAR"}) != "BYTE";
  return call_on_each({.function = "string_lengths", .ints = {by_characters ? 1 : 0}},
                      string_input(op, 0), DType::I32);
}

Value change_case(OpContext& op) {
  const bool is_ascii = op.choice_attr("encoding", {"", "utf-8"}).empty();
  const LibraryCall call{.function = is_ascii ? "change_case" : "change_full_case",
                         .ints = {op.op() == "StringUpper" ? 1 : 0}};
  return call_on_each(call, string_input(op, 0), DType::String);
}

/// The ASCII letters of a regular expression such as `[a-z\.]`, if it is one plain class.
std::optional<std::string> letters_of_class(std::string_view pattern) {
  if (pattern.size() < 3 || !pattern.starts_with('[') || !pattern.ends_with(']') ||
      pattern[1] == '^') {
    return std::nullopt;
  }
  std::string_view rest = pattern.substr(1, pattern.size() - 2);
  // Gives 0 for what is not one ASCII letter, such as `\d` or `[:alpha:]`.
  const auto take_letter = [&]() -> int {
    const bool is_escaped = rest.starts_with('\\') && rest.size() > 1;
    const int letter = static_cast<unsigned char>(rest[is_escaped ? 1 : 0]);
    rest.remove_prefix(is_escaped ? 2 : 1);
    const bool is_special =
        is_escaped ? std::isalnum(letter) != 0 : letter == '[' || letter == ']' || letter == '\\';
    return is_special || letter > 127 ? 0 : letter;
  };
  std::string letters;
  while (!rest.empty()) {
    const int first = take_letter();
    int last = first;
    if (rest.size() > 1 && rest.starts_with('-')) {
      rest.remove_prefix(1);
      last = take_letter();
    }
    if (first == 0 || last < first) return std::nullopt;
    for (int letter = first; letter <= last; ++letter) letters += static_cast<char>(letter);
  }
  return letters;
}

/// Stripping punctuation, as Keras's TextVectorization does, needs no RE2.
Value regex_replace(OpContext& op) {
  const std::string pattern = op.string_attr("pattern");
  const std::string rewrite = op.string_attr("rewrite");
  const bool every_match = op.bool_attr("replace_global", true);
  const std::optional<std::string> letters = letters_of_class(pattern);
  if (letters && every_match && rewrite.find('\\') == std::string::npos) {
    return call_on_each({.function = "replace_bytes", .strings = {*letters, rewrite}},
                        string_input(op, 0), DType::String);
  }
  return ops::replace_pattern(op.input(0), ops::string_scalar(op.builder(), pattern),
                              ops::string_scalar(op.builder(), rewrite), every_match);
}

Value string_join(OpContext& op) {
  std::vector<Value> parts = input_list(op);
  Shape shape;
  for (const Value part : parts) shape = ops::broadcast_shapes(op.builder(), shape, part.shape());
  for (Value& part : parts) part = ops::broadcast_to(part, shape);
  return join_last_axis(ops::stack(parts, -1), op.string_attr("separator", ""));
}

Value reduce_join(OpContext& op) {
  const Value x = op.input(0);
  const Dims axes = static_ints(op, 1, "the axes");
  const std::vector<bool> is_joined = ops::axis_mask(op.builder(), axes, x.rank());
  ops::Axes order;
  Shape shape;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (is_joined[axis]) continue;
    order.push_back(axis);
    shape.push_back(x.dim(axis));
  }
  // The axis named first varies fastest.
  Expr length = 1;
  for (size_t k = axes.size(); k-- > 0;) {
    order.push_back(ops::axis_of(x, axes[k]));
    length = length * x.dim(ops::axis_of(x, axes[k]));
  }
  const Value parts = ops::reshape(ops::transpose(x, order), ops::joined(shape, {length}));
  const Value joined = join_last_axis(parts, op.string_attr("separator", ""));
  return op.bool_attr("keep_dims", false) ? ops::unsqueeze(joined, axes) : joined;
}

void string_split(OpContext& op) {
  const Value x = string_input(op, 0);
  ops::expect_rank(x, 1, "the input");
  (void)ops::only_element(string_input(op, 1), "the separator");
  LibraryCall call{.function = "split_strings"};
  if (op.op() == "StringSplit") {
    call.ints = {-1, op.bool_attr("skip_empty", true) ? 1 : 0, 1};
  } else {
    const int64_t most_splits = op.int_attr("maxsplit", -1);
    call.ints = {most_splits > 0 ? most_splits : -1, 0, 0};
  }
  const std::vector<Value> parts =
      op.builder().add(call, {x, op.input(1)}, sparse_matrix_types(op.builder(), DType::String));
  op.set_outputs({parts[0], parts[1], with_row_count(parts[2], x.dim(0))});
}

/// The items of one input of a cross, and the row of each.
struct CrossColumn {
  Value items;
  Value rows;
  Expr row_count;
};

/// Column `k` of `count`, whose inputs from `first` on are all indices, all values and all shapes.
CrossColumn sparse_column(OpContext& op, int first, int count, int k) {
  const Value indices = op.input(first + k);
  const Value items = op.input(first + count + k);
  ops::expect_rank(indices, 2, "the indices");
  ops::expect_dtype(indices, DType::I64, "the indices");
  (void)ops::same_shape(op.builder(), items.shape(), {indices.dim(0)});
  const Value row_count = ops::take(op.input(first + 2 * count + k), 0, 0);
  ops::expect_rank(row_count, 0, "a size");
  return {items, ops::take(indices, 1, 0), op.builder().sizes(row_count).at(0)};
}

CrossColumn dense_column(Value dense) {
  ops::expect_rank(dense, 2, "a dense column");
  const Shape flat = {product(dense.shape())};
  const Value rows = dense.builder().compute(
      dense.shape(), [](const Indices& i) { return cast(DType::I64, i[0]); });
  return {ops::reshape(dense, flat), ops::reshape(rows, flat), dense.dim(0)};
}

CrossColumn ragged_column(Value items, Value splits) {
  ops::expect_rank(items, 1, "a ragged column's values");
  const Value rows = ops::rows_of_splits(splits, items.dim(0));
  return {items, rows, splits.dim(0) - 1};
}

/// TensorFlow's FingerprintCat64, on U64.
Expr combine_fingerprints(Expr first, Expr second) {
  const Expr multiplier(DType::U64, Scalar::of_int(static_cast<int64_t>(0xC6A4A7935BD1E995)));
  const auto scramble = [](Expr x) { return x ^ binary(Op::Shr, x, 47); };
  const Expr mixed = first ^ multiplier ^ (scramble(second * multiplier) * multiplier);
  return scramble(scramble(mixed * multiplier) * multiplier);
}

/// A sparse matrix of the crosses: indices, values and dense shape.
struct Crosses {
  std::vector<Value> parts;
  Expr row_count;
};

Crosses crosses_of(OpContext& op, const std::vector<CrossColumn>& columns) {
  Builder& builder = op.builder();
  if (columns.empty()) ops::reject(builder, "it has no columns");
  Expr row_count = columns.front().row_count;
  std::vector<Value> inputs(1);
  for (const CrossColumn& column : columns) {
    row_count = builder.same_size(row_count, column.row_count, "the columns differ in their rows");
    inputs.push_back(column.rows);
  }
  inputs[0] = ops::from_size(builder, DType::I64, row_count);
  std::vector<TensorType> types = sparse_matrix_types(builder, DType::I64);
  types[1].shape.emplace_back(columns.size());
  const std::vector<Value> found = builder.add(LibraryCall{.function = "cross"}, inputs, types);

  const bool is_hashed = op.bool_attr("hashed_output", false);
  std::vector<Value> picked;
  for (const CrossColumn& column : columns) {
    Value items = column.items;
    if (items.dtype() != DType::String) ops::expect_dtype(items, DType::I64, "a column");
    if (!is_hashed) {
      items = format_numbers(items, '\0', -1, -1, 'f');
    } else if (items.dtype() == DType::String) {
      items = call_on_each({.function = "fingerprint"}, items, DType::U64);
    }
    const Value picks = ops::take(found[1], 1, picked.size());
    picked.push_back(ops::gather(items, picks, 0, ops::NegativeIndices::Refuse));
  }

  op.ignore_attrs({"internal_type"});
  const Expr key(DType::U64, Scalar::of_int(op.int_attr("hash_key", 0)));
  const int64_t buckets = op.int_attr("num_buckets", 0);
  Value values;
  if (is_hashed) {
    values = ops::fill(builder, picked[0].shape(), key);
    for (const Value column : picked) {
      values = ops::map(values, ops::cast(DType::U64, column), &combine_fingerprints);
    }
    values = to_buckets(values, buckets > 0 ? buckets : INT64_MAX);
  } else if (op.op() != "SparseCrossV2") {
    values = join_last_axis(ops::stack(picked, -1), "_X_");
  } else {
    const Value separator = string_input(op, op.input_count() - 1);
    (void)ops::only_element(separator, "the separator");
    const Tensor text = builder.static_tensor(separator, "the separator");
    values = join_last_axis(ops::stack(picked, -1), std::string(string_at(text, 0)));
  }
  return {{found[0], values, with_row_count(found[2], row_count)}, row_count};
}

void sparse_cross(OpContext& op) {
  const int sparse_count = static_cast<int>(op.types_attr("sparse_types").size());
  const int dense_count = static_cast<int>(op.types_attr("dense_types").size());
  std::vector<CrossColumn> columns;
  for (int k = 0; k < sparse_count; ++k) columns.push_back(sparse_column(op, 0, sparse_count, k));
  for (int k = 0; k < dense_count; ++k)
    columns.push_back(dense_column(op.input(3 * sparse_count + k)));
  op.set_outputs(crosses_of(op, columns).parts);
}

/// The inputs are all values and all splits of the ragged columns, then as for SparseCross.
void ragged_cross(OpContext& op) {
  op.ignore_attrs({"Nsparse"});
  const std::string order = op.string_attr("input_order");
  const auto count_of = [&](char kind, size_t end) {
    return static_cast<int>(std::ranges::count(order.substr(0, end), kind));
  };
  const int ragged = count_of('R', order.size());
  const int sparse = count_of('S', order.size());
  const int first_dense = 2 * ragged + 3 * sparse;
  if (first_dense + count_of('D', order.size()) != op.input_count() ||
      order.find_first_not_of("RSD") != std::string::npos)
    ops::reject(op.builder(), cat("the order ", quote(order), " does not fit its inputs"));
  std::vector<CrossColumn> columns;
  for (const char kind : order) {
    const int k = count_of(kind, columns.size());
    if (kind == 'R') columns.push_back(ragged_column(op.input(k), op.input(ragged + k)));
    if (kind == 'S') columns.push_back(sparse_column(op, 2 * ragged, sparse, k));
    if (kind == 'D') columns.push_back(dense_column(op.input(first_dense + k)));
  }
  const Crosses crosses = crosses_of(op, columns);
  const Value splits =
      ops::splits_of_rows(ops::take(crosses.parts[0], 1, 0), crosses.row_count, "the crosses");
  op.set_outputs({crosses.parts[1], ops::cast(op.type_attr("out_row_splits_type"), splits)});
}

}  // namespace

void add_string_operators(Registry& registry) {
  static constexpr Simple kRows[] = {
      {"AsString", as_string},
      {"ReduceJoin", reduce_join},
      {"StaticRegexReplace", regex_replace},
      {"StringJoin", string_join},
      {"StringLength", string_length},
      {"StringLower", change_case},
      {"StringStrip",
       [](OpContext& op) {
         return call_on_each({.function = "strip_strings"}, string_input(op, 0), DType::String);
       }},
      {"StringToHashBucket",
       [](OpContext& op) {
         return hash_to_buckets(op, {.function = "murmur_hash", .ints = {0xDECAFCAFFE}});
       }},
      {"StringToHashBucketFast",
       [](OpContext& op) { return hash_to_buckets(op, {.function = "fingerprint"}); }},
      {"StringToHashBucketStrong", strong_hash_to_buckets},
      {"StringToNumber", string_to_number},
      {"StringUpper", change_case},
  };
  add_rows(registry, kRows);
  registry.add("RaggedCross", ragged_cross, {"output_values", "output_row_splits"});
  registry.add({"SparseCross", "SparseCrossV2"}, sparse_cross,
               {"output_indices", "output_values", "output_shape"});
  registry.add({"StringSplit", "StringSplitV2"}, string_split, {"indices", "values", "shape"});
}

}  // namespace tw::tf
