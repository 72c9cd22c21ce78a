#pragma once

#include "library/definition.h"

namespace tw::library {

// Operators that see a string as characters. A character is an I32 code point.

/// What becomes of bytes or numbers that are no character.
enum class Malformed : uint8_t { Replace, Drop, Refuse };
/// What becomes of the characters below 32: nothing, what `Malformed` says but for refusing them,
/// or all that it says.
enum class Controls : uint8_t { Keep, Replace, AsMalformed };
/// The last two are big-endian.
enum class UnicodeForm : uint8_t { Utf8, Utf16, Utf32 };

/// (x) -> String, by Unicode's full rules, under which "ß" becomes "SS". ints: whether to upper
/// case. As in TensorFlow, malformed bytes become U+FFFD, and a zero byte ends the text.
void change_full_case(const LibraryCall& call, Inputs inputs, Outputs outputs);

/// The same with one character for each, as the C library does it. Malformed bytes are refused.
void change_simple_case(const LibraryCall& call, Inputs inputs, Outputs outputs);

/// (vector) -> I64 row splits, characters, and the I64 offset of each in its string.
/// ints: Malformed, the replacement, Controls. strings: the encoding, by any of ICU's names.
void decode_unicode(const LibraryCall& call, Inputs inputs, Outputs outputs);
[[nodiscard]] Tasks decode_unicode_tasks(const LibraryCall& call, InputShapes shapes);

/// (characters, I64 row splits) -> a string a row. ints: Malformed, the replacement, UnicodeForm.
void encode_unicode(const LibraryCall& call, Inputs inputs, Outputs outputs);

/// (characters) -> I32: ICU's number of each one's script, or -1.
void unicode_scripts(const LibraryCall& call, Inputs inputs, Outputs outputs);

/// (x, I64 starts, I64 lengths), of one shape -> String. A negative start counts from the end.
/// ints: whether to count UTF-8 characters, and not bytes. A negative length takes all the bytes
/// that are left, but no characters.
void substrings(const LibraryCall& call, Inputs inputs, Outputs outputs);

/// Throws a UserError that names `position` if `text` is not UTF-8.
void expect_utf8(std::string_view text, int64_t position);

/// Where the UTF-8 character that starts at `at` ends.
[[nodiscard]] inline size_t character_end(std::string_view text, size_t at) {
  do ++at;
  while (at < text.size() && (text[at] & 0xC0) == 0x80);
  return at;
}

}  // namespace tw::library
