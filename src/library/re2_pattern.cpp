#include <re2/re2.h>

#include "library/pattern.h"

namespace tw::library {
namespace {

/// RE2's own kind of view. It must not be null, since a null match means that there is none.
re2::StringPiece as_piece(std::string_view text) {
  return {text.empty() ? "" : text.data(), text.size()};
}

RE2::Options options_for(MatchRule rule) {
  RE2::Options options;
  options.set_log_errors(false);
  options.set_longest_match(rule == MatchRule::Longest);
  return options;
}

class Re2Pattern final : public Pattern {
 public:
  Re2Pattern(std::string_view expression, MatchRule rule)
      : compiled_(as_piece(expression), options_for(rule)) {}

  [[nodiscard]] std::string_view fault() const override { return compiled_.error(); }

  [[nodiscard]] bool matches_whole(std::string_view text) const override {
    return compiled_.Match(as_piece(text), 0, text.size(), RE2::ANCHOR_BOTH, nullptr, 0);
  }

  [[nodiscard]] std::optional<std::string_view> find(std::string_view text,
                                                     size_t from) const override {
    const re2::StringPiece whole = as_piece(text);
    re2::StringPiece match;
    if (from > text.size() ||
        !compiled_.Match(whole, from, text.size(), RE2::UNANCHORED, &match, 1))
      return std::nullopt;
    return text.substr(match.data() - whole.data(), match.size());
  }

  void replace(std::string& text, std::string_view rewrite, bool every_match) const override {
    if (every_match) {
      RE2::GlobalReplace(&text, compiled_, as_piece(rewrite));
    } else {
      RE2::Replace(&text, compiled_, as_piece(rewrite));
    }
  }

 private:
  RE2 compiled_;
};

}  // namespace

std::unique_ptr<const Pattern> compile_pattern(std::string_view expression, MatchRule rule) {
  return std::make_unique<const Re2Pattern>(expression, rule);
}

}  // namespace tw::library
