#pragma once

#include <concepts>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace tw {

// `append` is the extension point of `cat`: overload it beside a type to make that type printable.

inline void append(std::string& out, std::string_view text) { out += text; }
inline void append(std::string& out, char letter) { out += letter; }

/// Writes the shortest digits that read back as the same number.
void append(std::string& out, double number);

template <std::integral T>
void append(std::string& out, T number) {
  out += std::to_string(number);
}

/// Writes a list the way shapes are shown: `[2,3]`.
template <typename T>
void append(std::string& out, const std::vector<T>& list) {
  out += '[';
  for (size_t i = 0; i < list.size(); ++i) {
    if (i > 0) out += ',';
    append(out, list[i]);
  }
  out += ']';
}

/// Joins the printed forms of its arguments.
template <typename... Parts>
[[nodiscard]] std::string cat(const Parts&... parts) {
  std::string out;
  (append(out, parts), ...);
  return out;
}

/// Puts a user's text in single quotes, with control characters, quotes and backslashes escaped.
[[nodiscard]] std::string quote(std::string_view text);

/// Writes `1,234,567`.
[[nodiscard]] std::string with_commas(int64_t number);

}  // namespace tw
