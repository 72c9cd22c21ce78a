// Operators that look inside strings: Unicode, substrings, n-grams, patterns, CSV and raw bytes.

#include <algorithm>

#include "expr/index.h"
#include "import/tensorflow/operators/families.h"
#include "library/unicode.h"
#include "ops/elementwise.h"
#include "ops/ragged.h"
#include "ops/shape.h"
#include "ops/text.h"

namespace tw::tf {
namespace {

using library::Controls;
using library::Malformed;
using library::UnicodeForm;

Value flattened(Value x) { return ops::reshape(x, {product(x.shape())}); }

/// The first two `ints` of the library's Unicode functions.
Dims unicode_error_policy(OpContext& op) {
  constexpr int64_t kLastCharacter = 0x10FFFF;
  const std::string errors = op.choice_attr("errors", {"replace", "ignore", "strict"});
  Malformed malformed = errors == "ignore" ? Malformed::Drop : Malformed::Replace;
  if (errors == "strict") malformed = Malformed::Refuse;
  const int64_t replacement = op.int_attr("replacement_char", 0xFFFD);
  if (replacement < 0 || replacement > kLastCharacter)
    ops::reject(op.builder(), cat("the replacement ", replacement, " is not a character"));
  return {static_cast<int64_t>(malformed), replacement};
}

/// Row splits, characters and offsets. `controls` applies if the node asks to replace them.
std::vector<Value> decoded_characters(OpContext& op, Controls controls) {
  const Value x = flattened(string_input(op, 0));
  LibraryCall call{.function = "decode_unicode",
                   .ints = unicode_error_policy(op),
                   .strings = {op.string_attr("input_encoding")}};
  if (!op.bool_attr("replace_control_characters", false)) controls = Controls::Keep;
  call.ints.push_back(static_cast<int64_t>(controls));
  const Expr count = op.builder().fresh_symbol();
  return op.builder().add(
      call, {x}, {{DType::I64, {x.dim(0) + 1}}, {DType::I32, {count}}, {DType::I64, {count}}});
}

Value encoded_characters(OpContext& op, Value characters, Value splits) {
  const std::string name = op.choice_attr("output_encoding", {"UTF-8", "UTF-16-BE", "UTF-32-BE"});
  UnicodeForm form = name == "UTF-8" ? UnicodeForm::Utf8 : UnicodeForm::Utf32;
  if (name == "UTF-16-BE") form = UnicodeForm::Utf16;
  LibraryCall call{.function = "encode_unicode", .ints = unicode_error_policy(op)};
  call.ints.push_back(static_cast<int64_t>(form));
  return op.builder().add(call, {characters, splits}, {{DType::String, {splits.dim(0) - 1}}})[0];
}

void unicode_decode(OpContext& op) {
  const DType dtype = op.type_attr("Tsplits", DType::I64);
  const std::vector<Value> parts = decoded_characters(op, Controls::Replace);
  op.set_outputs({ops::cast(dtype, parts[0]), parts[1]});
  if (op.op() == "UnicodeDecodeWithOffsets") op.set_output(2, parts[2]);
}

Value unicode_encode(OpContext& op) {
  ops::expect_rank(op.input(0), 1, "the characters");
  ops::expect_dtype(op.input(0), DType::I32, "the characters");
  return encoded_characters(op, op.input(0), ops::as_splits(op.input(1)));
}

Value unicode_transcode(OpContext& op) {
  const std::vector<Value> parts = decoded_characters(op, Controls::AsMalformed);
  return ops::reshape(encoded_characters(op, parts[1], parts[0]), op.input(0).shape());
}

Value unicode_script(OpContext& op) {
  ops::expect_dtype(op.input(0), DType::I32, "the characters");
  return ops::call_on_each({.function = "unicode_scripts"}, op.input(0), DType::I32);
}

Value substr(OpContext& op) {
  std::vector<Value> inputs = {string_input(op, 0)};
  Shape shape = inputs[0].shape();
  for (const Value number : {op.input(1), op.input(2)}) {
    ops::expect_integer(number, "the position and the length");
    shape = ops::broadcast_shapes(op.builder(), shape, number.shape());
    inputs.push_back(ops::cast(DType::I64, number));
  }
  for (Value& input : inputs) input = ops::broadcast_to(input, shape);
  const bool by_characters = op.choice_attr("unit", {"BYTE", "UTF8_CHAR"}) != "BYTE";
  return op.builder().add(LibraryCall{.function = "substrings", .ints = {by_characters ? 1 : 0}},
                          inputs, {{DType::String, shape}})[0];
}

void string_ngrams(OpContext& op) {
  constexpr int64_t kWidest = 1024;
  const Value splits = ops::as_splits(op.input(1));
  LibraryCall call{
      .function = "join_ngrams",
      .ints = {op.int_attr("pad_width"), op.bool_attr("preserve_short_sequences") ? 1 : 0},
      .strings = {op.string_attr("separator"), op.string_attr("left_pad"),
                  op.string_attr("right_pad")}};
  if (call.ints[0] > kWidest) op.unsupported(cat("a padding of ", call.ints[0], " tokens"));
  for (const int64_t width : op.ints_attr("ngram_widths")) {
    if (width < 1 || width > kWidest) op.unsupported(cat("an n-gram of ", width, " tokens"));
    call.ints.push_back(width);
  }
  const std::vector<Value> parts =
      op.builder().add(call, {flattened(string_input(op, 0)), splits},
                       {{DType::String, {op.builder().fresh_symbol()}}, splits.type()});
  op.set_outputs({parts[0], ops::cast(op.input(1).dtype(), parts[1])});
}

Value unsorted_segment_join(OpContext& op) {
  const Value x = string_input(op, 0);
  const Value ids = op.input(1);
  ops::expect_integer(ids, "the segment ids");
  ops::expect_min_rank(x, ids.rank(), "the input");
  const Expr rows =
      product(ops::same_shape(op.builder(), ids.shape(), ops::sublist(x.shape(), 0, ids.rank())));
  const Shape inner = ops::sublist(x.shape(), ids.rank());
  const Expr segments = size_input(op, 2);
  const Value joined = op.builder().add(
      LibraryCall{.function = "join_segments", .strings = {op.string_attr("separator", "")}},
      {ops::reshape(x, {rows, product(inner)}), ops::reshape(ops::cast(DType::I64, ids), {rows}),
       ops::from_size(op.builder(), DType::I64, segments)},
      {{DType::String, {segments, product(inner)}}})[0];
  return ops::reshape(joined, ops::joined({segments}, inner));
}

void decode_csv(OpContext& op) {
  const Value lines = string_input(op, 0);
  LibraryCall call{.function = "decode_csv",
                   .ints = {op.bool_attr("use_quote_delim", true) ? 1 : 0},
                   .strings = {op.string_attr("field_delim", ","), op.string_attr("na_value", "")}};
  if (call.strings[0].size() != 1) ops::reject(op.builder(), "the separator must be one byte");
  std::vector<TensorType> types;
  for (const Value fallback : input_list(op, 1)) {
    if (fallback.dtype() != DType::String) ops::expect_number(fallback, "a default");
    op.builder().require(le(product(fallback.shape()), 1), "a field has several defaults");
    types.push_back({fallback.dtype(), lines.shape()});
  }
  const Dims selected = op.ints_attr("select_cols");
  if (!selected.empty() &&
      (selected.size() != types.size() || selected[0] < 0 ||
       std::ranges::adjacent_find(selected, std::greater_equal()) != selected.end()))
    ops::reject(op.builder(), "select_cols must rise, with one number for each default");
  call.ints.insert(call.ints.end(), selected.begin(), selected.end());
  op.set_outputs(op.builder().add(call, op.inputs(), types));
}

Value decode_raw(OpContext& op) {
  Builder& builder = op.builder();
  const DType dtype = op.type_attr("out_type");
  if (dtype == DType::String) op.unsupported("out_type string");
  const LibraryCall call{
      .function = "decode_raw",
      .ints = {static_cast<int64_t>(dtype), op.bool_attr("little_endian", true) ? 0 : 1}};
  std::vector<Value> inputs = {string_input(op, 0)};
  Expr count = builder.fresh_symbol();
  if (op.op() == "DecodePaddedRaw") {
    const Expr length = size_input(op, 1);
    builder.require(gt(length, 0) & eq(length % byte_size(dtype), 0),
                    cat("the length must be a positive multiple of ", byte_size(dtype)));
    inputs.push_back(ops::from_size(builder, DType::I64, length));
    count = length / byte_size(dtype);
  }
  return builder.add(call, inputs, {{dtype, ops::joined(inputs[0].shape(), {count})}})[0];
}

Value encode_base64(OpContext& op) {
  const LibraryCall call{.function = "encode_base64", .ints = {op.bool_attr("pad", false) ? 1 : 0}};
  return ops::call_on_each(call, string_input(op, 0), DType::String);
}

Value decode_base64(OpContext& op) {
  return ops::call_on_each({.function = "decode_base64"}, string_input(op, 0), DType::String);
}

Value regex_full_match(OpContext& op) {
  return ops::matches_pattern(op.input(0),
                              op.op() == "RegexFullMatch"
                                  ? op.input(1)
                                  : ops::string_scalar(op.builder(), op.string_attr("pattern")));
}

Value regex_replace_by_inputs(OpContext& op) {
  return ops::replace_pattern(op.input(0), op.input(1), op.input(2),
                              op.bool_attr("replace_global", true));
}

}  // namespace

void add_text_operators(Registry& registry) {
  static constexpr Simple kRows[] = {
      {"DecodeBase64", decode_base64},
      {"DecodePaddedRaw", decode_raw},
      {"DecodeRaw", decode_raw},
      {"EncodeBase64", encode_base64},
      {"RegexFullMatch", regex_full_match},
      {"RegexReplace", regex_replace_by_inputs},
      {"StaticRegexFullMatch", regex_full_match},
      {"Substr", substr},
      {"UnicodeEncode", unicode_encode},
      {"UnicodeScript", unicode_script},
      {"UnicodeTranscode", unicode_transcode},
      {"UnsortedSegmentJoin", unsorted_segment_join},
  };
  add_rows(registry, kRows);
  registry.add("DecodeCSV", decode_csv, {"output"});
  registry.add("StringNGrams", string_ngrams, {"ngrams", "ngrams_splits"});
  registry.add({"UnicodeDecode", "UnicodeDecodeWithOffsets"}, unicode_decode,
               {"row_splits", "char_values", "char_to_byte_starts"});
}

}  // namespace tw::tf
