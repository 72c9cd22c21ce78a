#include "io/encoding.h"

#include <bit>
#include <cstdint>

namespace tw {
namespace {

constexpr char32_t kReplacement = 0xfffd;

bool is_scalar_value(char32_t code) { return code < 0xd800 || (code > 0xdfff && code <= 0x10ffff); }

int utf8_length(char32_t code) {
  if (code < 0x80) return 1;
  if (code < 0x800) return 2;
  return code < 0x10000 ? 3 : 4;
}

std::string from_utf16(std::string_view bytes, bool big_endian) {
  const auto unit_at = [&](size_t at) -> char32_t {
    const auto first = static_cast<uint8_t>(bytes[at]);
    const auto second = static_cast<uint8_t>(bytes[at + 1]);
    return big_endian ? (first << 8) | second : (second << 8) | first;
  };
  std::string text;
  for (size_t at = 0; at + 2 <= bytes.size(); at += 2) {
    char32_t code = unit_at(at);
    const bool pair =
        (code >> 10) == 0x36 && at + 4 <= bytes.size() && (unit_at(at + 2) >> 10) == 0x37;
    if (pair) {
      at += 2;
      code = 0x10000 + ((code & 0x3ff) << 10) + (unit_at(at) & 0x3ff);
    }
    append_utf8(text, code);
  }
  return text;
}

}  // namespace

void append_utf8(std::string& out, char32_t code) {
  if (!is_scalar_value(code)) code = kReplacement;
  const int length = utf8_length(code);
  const unsigned marker = length == 1 ? 0 : 0xff00U >> length;
  out += static_cast<char>(marker | (code >> (6 * (length - 1))));
  for (int rest = length - 2; rest >= 0; --rest) {
    out += static_cast<char>(0x80 | ((code >> (6 * rest)) & 0x3f));
  }
}

bool is_utf8(std::string_view text) {
  for (size_t at = 0; at < text.size();) {
    const auto lead = static_cast<uint8_t>(text[at++]);
    const int length = std::countl_one(lead);
    if (length == 0) continue;
    if (length == 1 || length > 4 || at + length - 1 > text.size()) return false;
    char32_t code = lead & (0x7f >> length);
    for (int i = 1; i < length; ++i) {
      const auto next = static_cast<uint8_t>(text[at++]);
      if ((next >> 6) != 2) return false;
      code = (code << 6) | (next & 0x3f);
    }
    if (!is_scalar_value(code) || utf8_length(code) != length) return false;
  }
  return true;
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
