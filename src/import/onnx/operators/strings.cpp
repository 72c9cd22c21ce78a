// Operators on strings, and the counting of n-grams that scikit-learn's text models end in.

#include <algorithm>
#include <unordered_map>

#include "base/strings.h"
#include "expr/index.h"
#include "import/onnx/operators/common.h"
#include "library/ngrams.h"
#include "library/tokens.h"
#include "ops/ragged.h"
#include "ops/search.h"
#include "ops/text.h"

namespace tw::onnx {
namespace {

Value strings_at(Call& call, int position) {
  ops::expect_dtype(call.input(position), DType::String, cat("input ", position));
  return call.input(position);
}

Value string_concat(Call& call) {
  const Value a = strings_at(call, 0);
  const Value b = strings_at(call, 1);
  const Shape shape = ops::broadcast_shapes(call.builder(), a.shape(), b.shape());
  return ops::join_last_axis(
      ops::stack({ops::broadcast_to(a, shape), ops::broadcast_to(b, shape)}, -1), "");
}

Value regex_full_match(Call& call) {
  return ops::matches_pattern(call.input(0),
                              ops::string_scalar(call.builder(), call.text("pattern", "")));
}

/// The tokens of each string of `x`, taken in row-major order.
struct TokenRows {
  Value padded;  ///< [strings, the most tokens].
  Value counts;

  TokenRows(const LibraryCall& function, Value x, Expr filler) {
    Builder& builder = x.builder();
    const Expr rows = product(x.shape());
    const Values found =
        builder.add(function, {ops::reshape(x, {rows})},
                    {{DType::I64, {rows + 1}}, {DType::String, {builder.fresh_symbol()}}});
    padded = ops::padded_rows(found[1], found[0], filler);
    counts = builder.compute({rows},
                             [&](const Indices& i) { return found[0](i[0] + 1) - found[0](i[0]); });
  }
};

Values string_split(Call& call) {
  const Value x = strings_at(call, 0);
  const TokenRows tokens({.function = "split_tokens",
                          .ints = {call.integer("maxsplit", -1)},
                          .strings = {std::string(call.text("delimiter", ""))}},
                         x, ops::zero_of(DType::String));
  return {ops::reshape(tokens.padded, ops::joined(x.shape(), {tokens.padded.dim(1)})),
          ops::reshape(tokens.counts, x.shape())};
}

LibraryCall tokenizer_function(Call& call) {
  using Cut = library::FindTokens::Cut;
  const bool separates = call.has("separators");
  call.ignore({"tokenexp"});
  const std::vector<std::string_view> patterns =
      separates ? call.texts("separators") : std::vector{call.text("tokenexp")};
  const int64_t fewest = call.integer("mincharnum");
  const bool by_characters = patterns.size() == 1 && patterns[0] == (separates ? "" : ".");
  if (patterns.empty() || fewest < 1 || (by_characters && fewest > 1))
    call.reject("it needs a pattern, and a mincharnum that its tokens can have");
  if (by_characters) return {"find_tokens", {static_cast<int64_t>(Cut::Characters), 1}};
  for (const std::string_view pattern : patterns) ops::expect_pattern(call.builder(), pattern);
  return {.function = "find_tokens",
          .ints = {static_cast<int64_t>(separates ? Cut::Separators : Cut::Matches), fewest},
          .strings = {patterns.begin(), patterns.end()}};
}

Value tokenizer(Call& call) {
  Builder& builder = call.builder();
  const Value x = strings_at(call, 0);
  const Expr filler = ops::string_scalar(builder, call.text("pad_value"))();
  const TokenRows tokens(tokenizer_function(call), x, filler);
  Value rows = tokens.padded;
  if (call.flag("mark")) {
    // A batch without any token gets no marks either.
    const Expr most = rows.dim(1);
    const Expr start = ops::string_scalar(builder, "\x02")();
    const Expr end = ops::string_scalar(builder, "\x03")();
    const Value shifted = ops::pad(rows, {0, 1}, {0, 1}, ops::PadMode::Constant, filler);
    rows = builder.compute(
        {rows.dim(0), builder.name_size(most + min(most, 1) * 2)}, [&](const Indices& i) {
          const Expr is_end = eq(cast(DType::I64, i[1]), tokens.counts(i[0]) + 1);
          return select(eq(i[1], 0), start,
                        select(is_end, end, shifted(i[0], min(i[1], most + 1))));
        });
  }
  return ops::reshape(rows, ops::joined(x.shape(), {rows.dim(1)}));
}

/// The function that changes case as the C library does in the node's locale.
std::string case_function(Call& call) {
  const std::string_view locale = call.text("locale", "");
  if (locale.starts_with("tr") || locale.starts_with("az"))
    call.unsupported(cat("the locale ", quote(locale), ", with its dotless i,"));
  return locale == "C" || locale == "POSIX" ? "change_case" : "change_simple_case";
}

Value string_normalizer(Call& call) {
  Builder& builder = call.builder();
  const Value x = strings_at(call, 0);
  const std::string function = case_function(call);
  const auto in_case = [&](Value texts, int64_t upper) {
    return ops::call_on_each({.function = function, .ints = {upper}}, texts, DType::String);
  };
  const int upper =
      call.choice<int>("case_change_action", {{"NONE", -1}, {"LOWER", 0}, {"UPPER", 1}});
  const bool is_exact = call.flag("is_case_sensitive");
  const std::vector<std::string_view> stopwords = call.texts("stopwords");
  const Value changed = upper < 0 ? x : in_case(x, upper);
  if (stopwords.empty()) return changed;

  if (x.rank() != 1) {
    ops::expect_rank(x, 2, "the input");
    builder.require(eq(x.dim(0), 1), "with stop words, its input must be one row");
  }
  Value keys = builder.constant(string_tensor({std::ssize(stopwords)}, stopwords));
  if (!is_exact) keys = in_case(keys, 0);
  const Value positions =
      ops::find_keys(builder.static_tensor(keys, "the stop words"), is_exact ? x : in_case(x, 0));
  const Value is_kept =
      ops::reshape(ops::map(positions, [](Expr position) { return lt(position, 0); }), {x.dim(-1)});
  const Value kept = ops::compress(changed, is_kept, -1);
  // If nothing is left, there is one empty string.
  const Expr count = kept.dim(-1);
  return builder.compute(
      ops::replaced(kept.shape(), x.rank() - 1, builder.name_size(max(count, 1))),
      [&](const Indices& i) {
        return guard(lt(i.back(), count), kept(i), ops::zero_of(DType::String));
      });
}

/// A TfIdfVectorizer's pool, with its distinct tokens numbered.
struct TokenPool {
  Tensor tokens;
  Dims numbers;  ///< Of each item of the pool.
};

template <typename Token>
std::vector<Token> number_tokens(const std::vector<Token>& pool, Dims& numbers) {
  std::unordered_map<Token, int64_t> known;
  std::vector<Token> distinct;
  for (const Token& token : pool) {
    const auto [entry, is_new] = known.try_emplace(token, std::ssize(distinct));
    if (is_new) distinct.push_back(token);
    numbers.push_back(entry->second);
  }
  return distinct;
}

TokenPool token_pool(Call& call) {
  TokenPool pool;
  if (call.has("pool_strings")) {
    const std::vector<std::string_view> tokens =
        number_tokens(call.texts("pool_strings"), pool.numbers);
    pool.tokens = string_tensor({std::ssize(tokens)}, tokens);
  } else {
    const Dims tokens = number_tokens(call.ints("pool_int64s"), pool.numbers);
    pool.tokens = Tensor::of_ints(DType::I64, {std::ssize(tokens)}, tokens);
  }
  return pool;
}

/// The pool has all the 1-grams, then all the 2-grams, and so on.
library::NgramTrie ngram_trie(Call& call, const TokenPool& pool, const Dims& all_columns) {
  const int64_t shortest = call.integer("min_gram_length");
  const int64_t longest = call.integer("max_gram_length");
  Dims starts = call.ints("ngram_counts");
  starts.push_back(std::ssize(pool.numbers));
  if (starts[0] < 0 || !std::ranges::is_sorted(starts))
    call.reject("ngram_counts do not fit the pool");
  std::vector<Dims> ngrams;
  Dims columns;
  size_t number = 0;
  for (int64_t length = 1; length < std::ssize(starts); ++length) {
    for (int64_t at = starts[length - 1]; at < starts[length]; at += length, ++number) {
      if (at + length > starts[length] || number == all_columns.size())
        call.reject("the pool must hold whole n-grams, each with an index");
      if (length < shortest || length > longest) continue;
      ngrams.emplace_back(pool.numbers.begin() + at, pool.numbers.begin() + at + length);
      columns.push_back(all_columns[number]);
    }
  }
  try {
    return {ngrams, columns, pool.tokens.size()};
  } catch (const UserError& error) {
    call.builder().fail(error.cause(), error.fix());
  }
}

/// The node's weights are in the order of the pool.
Tensor column_weights(Call& call, const std::vector<double>& weights, const Dims& columns,
                      int64_t width) {
  if (weights.size() != columns.size()) call.reject("it needs a weight for each n-gram");
  Tensor factors = Tensor::zeros(DType::F32, {width});
  for (size_t k = 0; k < columns.size(); ++k) factors.set(columns[k], Scalar::of_float(weights[k]));
  for (size_t k = 0; k < columns.size(); ++k) {
    if (factors.at(columns[k]) != Scalar::of_float(weights[k]))
      call.unsupported("a column whose n-grams differ in weight");
  }
  return factors;
}

Value tf_idf_vectorizer(Call& call) {
  Builder& builder = call.builder();
  const Value x = call.input(0);
  if (x.rank() > 2) ops::expect_rank(x, 2, "the input");
  const Dims columns = call.ints("ngram_indexes");
  const int64_t skips = call.integer("max_skip_count");
  if (columns.empty() || std::ranges::min(columns) < 0 || std::ranges::max(columns) >= INT32_MAX ||
      skips < 0)
    call.reject("ngram_indexes or max_skip_count is out of range");
  const int64_t width = std::ranges::max(columns) + 1;
  const TokenPool pool = token_pool(call);
  const library::NgramTrie trie = ngram_trie(call, pool, columns);
  const Value rows = x.rank() == 2 ? x : ops::reshape(x, {1, product(x.shape())});
  Value counts = builder.add(LibraryCall{.function = "count_ngrams", .ints = {width, skips}},
                             {builder.constant(trie.edges), builder.constant(trie.columns_of_node),
                              ops::find_keys(pool.tokens, rows)},
                             {{DType::F32, {rows.dim(0), width}}})[0];

  const std::string_view mode = call.text("mode");
  if (mode != "TF" && mode != "IDF" && mode != "TFIDF") call.unsupported(cat("mode=", quote(mode)));
  if (mode == "IDF") counts = ops::map(counts, [](Expr count) { return min(count, 1); });
  const std::vector<double> weights = call.reals("weights");
  if (mode != "TF" && !weights.empty()) {
    const Value factors = builder.constant(column_weights(call, weights, columns, width));
    counts = ops::map(counts, factors, [](Expr count, Expr factor) {
      return select(gt(count, 0), count * factor, count);
    });
  }
  return x.rank() == 2 ? counts : ops::squeeze(counts, {0});
}

}  // namespace

Value cast_text(DType to, Value x) {
  if (to == x.dtype()) return x;
  if (to != DType::String) {
    DType wide = is_float(to) ? DType::F64 : DType::I64;
    if (to == DType::U64) wide = to;
    const LibraryCall parse{.function = "parse_numbers", .ints = {static_cast<int64_t>(wide)}};
    return ops::cast(to, ops::call_on_each(parse, x, wide));
  }
  const Value numbers = x.dtype() == DType::Bool ? ops::cast(DType::I64, x) : x;
  ops::expect_number(numbers, "the input");
  const bool is_real = is_float(x.dtype());
  const Value texts = ops::call_on_each(
      {.function = "format_numbers", .ints = {0, -1, is_real ? 8 : -1, 'g'}}, numbers, to);
  if (!is_real) return texts;
  const auto word = [&](std::string_view text) { return ops::string_scalar(x.builder(), text)(); };
  const Expr nan = word("NaN");
  const Expr above = word("INF");
  const Expr below = word("-INF");
  return x.builder().compute(x.shape(), [&](const Indices& i) {
    return select(ops::is_finite(x(i)), texts(i),
                  select(ops::is_nan(x(i)), nan, select(gt(x(i), 0), above, below)));
  });
}

OperatorTable string_operators() {
  return {
      {"RegexFullMatch", regex_full_match},    {"StringConcat", string_concat},
      {"StringNormalizer", string_normalizer}, {"StringSplit", string_split},
      {"TfIdfVectorizer", tf_idf_vectorizer},  {"com.microsoft.Tokenizer", tokenizer},
  };
}

}  // namespace tw::onnx
