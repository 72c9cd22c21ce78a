#pragma once

#include <string>
#include <string_view>

namespace tw {

/// Appends a code point. One that Unicode does not allow becomes the replacement character.
void append_utf8(std::string& out, char32_t code);

[[nodiscard]] bool is_utf8(std::string_view text);

/// A text file's content without its byte-order mark, converted to UTF-8 if it was UTF-16.
[[nodiscard]] std::string decode_text(std::string_view bytes);

/// Without white space at either end, no-break spaces included.
[[nodiscard]] std::string_view trimmed(std::string_view text);

/// With ASCII letters in lower case.
[[nodiscard]] std::string lowered(std::string_view text);

}  // namespace tw
