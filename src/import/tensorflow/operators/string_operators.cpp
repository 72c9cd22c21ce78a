// Operators on strings: hashing, crossing, converting, splitting and parsing examples.

#include <algorithm>
#include <cctype>

#include "base/strings.h"
#include "expr/index.h"
#include "import/tensorflow/operators/families.h"
#include "import/tensorflow/tensor_proto.h"
#include "ops/elementwise.h"
#include "ops/gather.h"
#include "ops/shape.h"
#include "ops/slicing.h"

namespace tw::tf {
namespace {

Value string_input(const OpContext& op, int position) {
  ops::expect_dtype(op.input(position), DType::String, "the input");
  return op.input(position);
}

Value call_on_each(const LibraryCall& call, Value x, DType result) {
  return x.builder().add(call, {x}, {{result, x.shape()}})[0];
}

/// The types of a sparse matrix's indices, values and dense shape.
std::vector<TensorType> sparse_matrix_types(Builder& builder, DType dtype) {
  const Expr count = builder.fresh_symbol();
  return {{DType::I64, {count, 2}}, {dtype, {count}}, {DType::I64, {2}}};
}

/// A dense shape from a library call, with the number of rows that is known beforehand.
Value with_row_count(Value dense_shape, Expr rows) {
  Builder& builder = dense_shape.builder();
  return ops::concat(
      {ops::from_sizes(builder, DType::I64, {rows}), ops::slice_axis(dense_shape, 0, 1, 1)}, 0);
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
  (void)op.choice_attr("encoding", {""});
  return call_on_each({.function = "change_case", .ints = {op.op() == "StringUpper" ? 1 : 0}},
                      string_input(op, 0), DType::String);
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

/// Only what Keras's TextVectorization needs, which strips punctuation.
Value regex_replace(OpContext& op) {
  const std::string pattern = op.string_attr("pattern");
  const std::string rewrite = op.string_attr("rewrite");
  const std::optional<std::string> letters = letters_of_class(pattern);
  if (!letters)
    op.unsupported(cat("the pattern ", quote(pattern), ", which is not one ASCII class,"));
  if (rewrite.find('\\') != std::string::npos) op.unsupported(cat("the rewrite ", quote(rewrite)));
  if (!op.bool_attr("replace_global", true)) op.unsupported("replacing only the first match");
  return call_on_each({.function = "replace_bytes", .strings = {*letters, rewrite}},
                      string_input(op, 0), DType::String);
}

Value join_last_axis(Value parts, const std::string& separator) {
  ops::expect_dtype(parts, DType::String, "the input");
  const TensorType type{DType::String, ops::erased(parts.shape(), parts.rank() - 1)};
  return parts.builder().add(LibraryCall{.function = "join_strings", .strings = {separator}},
                             {parts}, {type})[0];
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

/// The items of one sparse or dense input of a cross, and the row of each.
struct CrossColumn {
  Value items;
  Value rows;
  Expr row_count;
};

/// The inputs are all indices, all values and all shapes of the sparse columns, then the dense
/// ones.
std::vector<CrossColumn> cross_columns(OpContext& op) {
  Builder& builder = op.builder();
  const int sparse_count = static_cast<int>(op.types_attr("sparse_types").size());
  const int dense_count = static_cast<int>(op.types_attr("dense_types").size());
  std::vector<CrossColumn> columns;
  for (int k = 0; k < sparse_count; ++k) {
    const Value indices = op.input(k);
    const Value items = op.input(sparse_count + k);
    ops::expect_rank(indices, 2, "the indices");
    ops::expect_dtype(indices, DType::I64, "the indices");
    (void)ops::same_shape(builder, items.shape(), {indices.dim(0)});
    const Value row_count = ops::take(op.input(2 * sparse_count + k), 0, 0);
    ops::expect_rank(row_count, 0, "a size");
    columns.push_back({items, ops::take(indices, 1, 0), builder.sizes(row_count).at(0)});
  }
  for (int k = 0; k < dense_count; ++k) {
    const Value dense = op.input(3 * sparse_count + k);
    ops::expect_rank(dense, 2, "a dense column");
    const Shape flat = {product(dense.shape())};
    const Value rows =
        builder.compute(dense.shape(), [](const Indices& i) { return cast(DType::I64, i[0]); });
    columns.push_back({ops::reshape(dense, flat), ops::reshape(rows, flat), dense.dim(0)});
  }
  if (columns.empty()) ops::reject(builder, "it has no columns");
  return columns;
}

/// TensorFlow's FingerprintCat64, on U64.
Expr combine_fingerprints(Expr first, Expr second) {
  const Expr multiplier(DType::U64, Scalar::of_int(static_cast<int64_t>(0xC6A4A7935BD1E995)));
  const auto scramble = [](Expr x) { return x ^ binary(Op::Shr, x, 47); };
  const Expr mixed = first ^ multiplier ^ (scramble(second * multiplier) * multiplier);
  return scramble(scramble(mixed * multiplier) * multiplier);
}

void sparse_cross(OpContext& op) {
  Builder& builder = op.builder();
  const std::vector<CrossColumn> columns = cross_columns(op);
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
  } else if (op.op() == "SparseCross") {
    values = join_last_axis(ops::stack(picked, -1), "_X_");
  } else {
    const Value separator = string_input(op, op.input_count() - 1);
    (void)ops::only_element(separator, "the separator");
    const Tensor text = builder.static_tensor(separator, "the separator");
    values = join_last_axis(ops::stack(picked, -1), std::string(string_at(text, 0)));
  }
  op.set_outputs({found[0], values, with_row_count(found[2], row_count)});
}

/// The sparse features' keys, then the dense ones'. ParseExample has an input for each key, and
/// ParseExampleV2 one for each kind.
std::vector<std::string> feature_keys(OpContext& op, int key_inputs) {
  std::vector<std::string> keys;
  for (int k = 0; k < key_inputs; ++k) {
    // TensorFlow gives an empty list of keys the type float32.
    if (product(op.input(2 + k).shape()) == 0) continue;
    const Tensor some = op.builder().static_tensor(string_input(op, 2 + k), "the keys");
    for (int64_t position = 0; position < some.size(); ++position) {
      keys.emplace_back(string_at(some, position));
    }
  }
  return keys;
}

void parse_example(OpContext& op) {
  Builder& builder = op.builder();
  if (!op.types_attr("ragged_value_types").empty()) op.unsupported("a ragged feature");
  op.ignore_attrs({"Nsparse", "Ndense", "num_sparse", "dense_shapes"});
  const std::vector<DType> sparse_types = op.types_attr("sparse_types");
  const AttrValue dense_shapes = op.node().value_of("dense_shapes", AttrValue::Kind::Shape);
  const int feature_count = static_cast<int>(sparse_types.size() + dense_shapes.bytes.size());
  const int key_inputs = op.op() == "ParseExample" ? feature_count : 3;
  LibraryCall call{.function = "parse_examples", .strings = feature_keys(op, key_inputs)};
  if (std::ssize(call.strings) != feature_count)
    ops::reject(builder, "its keys and types differ in number");

  const Value records = string_input(op, 0);
  if (records.rank() != 0) ops::expect_rank(records, 1, "the examples");
  const Expr rows = product(records.shape());
  std::vector<Value> inputs = {ops::reshape(records, {rows})};
  std::vector<TensorType> types;
  const auto add_feature = [&](DType dtype, int64_t length) {
    if (dtype != DType::F32 && dtype != DType::I64 && dtype != DType::String) {
      op.unsupported(cat("a feature of type ", dtype));
    }
    call.ints.insert(call.ints.end(), {static_cast<int64_t>(dtype), length});
  };
  for (const DType dtype : sparse_types) {
    add_feature(dtype, -1);
    for (TensorType& type : sparse_matrix_types(builder, dtype)) types.push_back(std::move(type));
  }
  std::vector<Shape> shapes;
  for (const std::string_view encoded : dense_shapes.bytes) {
    const Dims dims = read_shape(encoded).value_or(Dims{-1});
    if (std::ranges::count(dims, -1) > 0) op.unsupported("a dense feature of varying length");
    inputs.push_back(op.input(2 + key_inputs + static_cast<int>(shapes.size())));
    add_feature(inputs.back().dtype(), element_count(dims));
    types.push_back({inputs.back().dtype(), {rows, element_count(dims)}});
    shapes.push_back(ops::joined(records.shape(), to_shape(dims)));
  }
  const std::vector<Value> parsed = builder.add(call, inputs, types);

  // All indices come first, then all values, all shapes, and the dense features.
  const int sparse_count = static_cast<int>(sparse_types.size());
  const int first_axis = 1 - records.rank();  // One record by itself has no axis of rows.
  for (int k = 0; k < sparse_count; ++k) {
    const std::span<const Value> parts = std::span(parsed).subspan(size_t{3} * k, 3);
    op.set_output(k, ops::slice_axis(parts[0], 1, first_axis, 2 - first_axis));
    op.set_output(sparse_count + k, parts[1]);
    op.set_output(2 * sparse_count + k,
                  ops::slice_axis(with_row_count(parts[2], rows), 0, first_axis, 2 - first_axis));
  }
  for (int k = 0; k < std::ssize(shapes); ++k) {
    op.set_output(3 * sparse_count + k, ops::reshape(parsed[3 * sparse_count + k], shapes[k]));
  }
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
  registry.add(
      "ParseExample", parse_example,
      {"sparse_indices*Nsparse", "sparse_values*Nsparse", "sparse_shapes*Nsparse", "dense_values"});
  registry.add("ParseExampleV2", parse_example,
               {"sparse_indices*num_sparse", "sparse_values*num_sparse", "sparse_shapes*num_sparse",
                "dense_values*Tdense", "ragged_values*ragged_value_types", "ragged_row_splits"});
  registry.add({"SparseCross", "SparseCrossV2"}, sparse_cross,
               {"output_indices", "output_values", "output_shape"});
  registry.add({"StringSplit", "StringSplitV2"}, string_split, {"indices", "values", "shape"});
}

}  // namespace tw::tf
