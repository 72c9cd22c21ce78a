#include "io/encoding.h"

#include <unicode/utf16.h>
#include <unicode/utf8.h>
#include <unistd.h>

#include <array>
#include <cstring>

namespace tw {
namespace {

/// Half a surrogate pair, as at the end of a file's first bytes, becomes the replacement character.
std::string from_utf16(std::string_view bytes, bool big_endian) {
  std::u16string units(bytes.size() / 2, u'\0');
  std::memcpy(units.data(), bytes.data(), 2 * units.size());
  if (big_endian) swab(bytes.data(), units.data(), 2 * std::ssize(units));
  std::string text;
  for (size_t at = 0; at < units.size();) {
    char32_t code = 0;
    U16_NEXT(units, at, units.size(), code);
    append_utf8(text, code);
  }
  return text;
}

}  // namespace

void append_utf8(std::string& out, char32_t code) {
  if (code > U'\U0010ffff' || U_IS_SURROGATE(code)) code = U'\ufffd';
  std::array<char, U8_MAX_LENGTH> bytes{};
  size_t length = 0;
  U8_APPEND_UNSAFE(bytes, length, code);
  out.append(bytes.data(), length);
}

bool is_utf8(std::string_view text) {
  UChar32 code = 0;
  for (size_t at = 0; at < text.size() && code >= 0;) U8_NEXT(text, at, text.size(), code);
  return code >= 0;
}

std::string decode_text(std::string_view bytes) {
  if (bytes.starts_with("\xff\xfe")) return from_utf16(bytes.substr(2), false);
  if (bytes.starts_with("\xfe\xff")) return from_utf16(bytes.substr(2), true);
  if (bytes.starts_with("\xef\xbb\xbf")) bytes.remove_prefix(3);
  return std::string(bytes);
}

std::string_view trimmed(std::string_view text) {
  constexpr std::string_view kSpaces = " \t\r\n";
  constexpr std::string_view kNoBreakSpace = "\xc2\xa0";
  while (!text.empty()) {
    if (kSpaces.find(text.front()) != std::string_view::npos) {
      text.remove_prefix(1);
    } else if (kSpaces.find(text.back()) != std::string_view::npos) {
      text.remove_suffix(1);
    } else if (text.starts_with(kNoBreakSpace)) {
      text.remove_prefix(2);
    } else if (text.ends_with(kNoBreakSpace)) {
      text.remove_suffix(2);
    } else {
      break;
    }
  }
  return text;
}

std::string lowered(std::string_view text) {
  std::string result(text);
  for (char& letter : result) {
    if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
  }
  return result;
}

}  // namespace tw
