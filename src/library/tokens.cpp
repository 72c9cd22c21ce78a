#include "library/tokens.h"

#include <algorithm>

#include "base/function_ref.h"
#include "library/ragged.h"
#include "library/regex.h"
#include "library/texts.h"
#include "library/unicode.h"

namespace tw::library {
namespace {

using TokenList = std::vector<std::string_view>;

/// `cut` gets a row's number and string, and an empty list for its tokens.
void write_tokens(const Tensor& strings, Outputs outputs,
                  FunctionRef<void(int64_t, std::string_view, TokenList&)> cut) {
  const Texts texts(strings);
  TextWriter writer;
  TokenList tokens;
  std::vector<int64_t> splits = {0};
  for (int64_t row = 0; row < strings.size(); ++row) {
    tokens.clear();
    cut(row, texts[row], tokens);
    for (const std::string_view token : tokens) writer.add(token);
    splits.push_back(writer.size());
  }
  write_vector(outputs[0], DType::I64, splits);
  writer.finish(outputs[1], std::array{splits.back()});
}

bool has_characters(std::string_view text, int64_t fewest) {
  for (size_t at = 0; fewest > 0 && at < text.size(); at = character_end(text, at)) --fewest;
  return fewest <= 0;
}

void add_matches(const Pattern& pattern, std::string_view text, int64_t fewest, TokenList& tokens) {
  for (size_t from = 0; const auto match = pattern.find(text, from);) {
    const size_t start = match->data() - text.data();
    const bool is_token = has_characters(*match, fewest);
    if (is_token) tokens.push_back(*match);
    from = is_token ? start + match->size() : character_end(text, start);
  }
}

/// As in ONNX Runtime, an empty match drops the character after it.
void add_between_matches(const Pattern& pattern, std::string_view text, int64_t fewest,
                         TokenList& tokens) {
  for (size_t from = 0; from < text.size();) {
    const std::optional<std::string_view> match = pattern.find(text, from);
    const size_t end = match ? match->data() - text.data() : text.size();
    const std::string_view token = text.substr(from, end - from);
    if (has_characters(token, fewest)) tokens.push_back(token);
    from = match && !match->empty() ? end + match->size() : character_end(text, end);
  }
}

}  // namespace

void split_tokens(const LibraryCall& call, Inputs inputs, Outputs outputs) {
  const bool at_blanks = call.strings[0].empty();
  const std::string_view separator = at_blanks ? std::string_view(" ") : call.strings[0];
  write_tokens(inputs[0], outputs, [&](int64_t, std::string_view text, TokenList& tokens) {
    if (at_blanks) text = text.substr(0, text.find_last_not_of(' ') + 1);
    if (text.empty()) return;
    while (true) {
      if (at_blanks) text.remove_prefix(text.find_first_not_of(' '));
      const size_t end =
          std::ssize(tokens) == call.ints[0] ? std::string_view::npos : text.find(separator);
      tokens.push_back(text.substr(0, end));
      if (end == std::string_view::npos) return;
      text.remove_prefix(end + separator.size());
    }
  });
}

FindTokens::FindTokens(const LibraryCall& call, Inputs /*constants*/) {
  for (const std::string& expression : call.strings)
    patterns_.push_back(valid_pattern(expression, MatchRule::Longest));
}

void FindTokens::run(const LibraryCall& call, Inputs inputs, Outputs outputs) const {
  const auto cut = static_cast<Cut>(call.ints[0]);
  const int64_t fewest = call.ints[1];
  TokenList pieces;
  write_tokens(inputs[0], outputs, [&](int64_t row, std::string_view text, TokenList& tokens) {
    expect_utf8(text, row);
    if (cut == Cut::Characters) {
      for (size_t at = 0; at < text.size(); at += tokens.back().size())
        tokens.push_back(text.substr(at, character_end(text, at) - at));
    } else if (cut == Cut::Matches) {
      add_matches(*patterns_[0], text, fewest, tokens);
    } else {
      tokens.push_back(text);
      for (const auto& pattern : patterns_) {
        pieces.swap(tokens);
        tokens.clear();
        for (const std::string_view piece : pieces)
          add_between_matches(*pattern, piece, fewest, tokens);
      }
    }
  });
}

}  // namespace tw::library
