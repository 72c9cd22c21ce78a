#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

namespace tw::library {

/// A regular expression in RE2's syntax, over UTF-8. Many threads may use one at once.
///
/// This is all that Tilewright asks of RE2. It needs no other part of Tilewright, so that the
/// runtime-only library can keep RE2 in a module, which it opens when a model has a pattern.
class Pattern {
 public:
  virtual ~Pattern() = default;

  /// Why the expression is not valid, or nothing. An invalid one must not be used.
  [[nodiscard]] virtual std::string_view fault() const = 0;
  [[nodiscard]] virtual bool matches_whole(std::string_view text) const = 0;
  /// The first match that starts at or after `from`, as a part of `text`.
  [[nodiscard]] virtual std::optional<std::string_view> find(std::string_view text,
                                                             size_t from) const = 0;
  /// In `rewrite`, `\0` to `\9` stand for the match and its groups.
  virtual void replace(std::string& text, std::string_view rewrite, bool every_match) const = 0;
};

/// Which of the matches that start at one place is taken.
enum class MatchRule : bool { FirstAlternative, Longest };

/// Defined in re2_pattern.cpp, and for the runtime-only library in sdk/runtime_pattern.cpp.
[[nodiscard]] std::unique_ptr<const Pattern> compile_pattern(std::string_view expression,
                                                             MatchRule rule);

}  // namespace tw::library
