#include "library/unicode.h"

#include <unicode/utf16.h>
#include <unicode/utf8.h>

#include <algorithm>
#include <array>

#include "base/function_ref.h"
#include "io/encoding.h"
#include "library/icu.h"
#include "library/ragged.h"
#include "library/texts.h"

namespace tw::library {
namespace {

/// Gets a character, or a negative number for malformed bytes, and the offset of its first byte.
using CharacterVisitor = FunctionRef<void(UChar32, size_t)>;

void for_utf8_characters(std::string_view text, CharacterVisitor visit) {
  for (size_t at = 0; at < text.size();) {
    const size_t start = at;
    UChar32 character = 0;
    U8_NEXT(text, at, text.size(), character);
    visit(character, start);
  }
}

/// Reads strings in one encoding.
class CharacterReader {
 public:
  explicit CharacterReader(const std::string& encoding) {
    if (lowered(encoding) == "utf-8" || lowered(encoding) == "utf8") return;
    UErrorCode status = U_ZERO_ERROR;
    // ICU takes no name for the locale's encoding, and one with a slash for a file's.
    if (!encoding.empty() && encoding.find_first_of("/\\") == std::string::npos)
      converter_ = system_icu().open_converter(encoding.c_str(), &status);
    if (converter_ == nullptr) {
      throw UserError(cat("the encoding ", quote(encoding), " is not known"),
                      "use one of ICU's names, such as UTF-8");
    }
    system_icu().set_error_callback(converter_, note_malformed, &is_malformed_, nullptr, nullptr,
                                    &status);
  }
  CharacterReader(const CharacterReader&) = delete;
  CharacterReader& operator=(const CharacterReader&) = delete;
  ~CharacterReader() {
    if (converter_ != nullptr) system_icu().close_converter(converter_);
  }

  void read(std::string_view text, CharacterVisitor visit) {
    if (converter_ == nullptr) return for_utf8_characters(text, visit);
    const Icu& functions = system_icu();
    functions.reset_converter(converter_);
    const char* const end = text.data() + text.size();
    for (const char* next = text.data(); next < end;) {
      const size_t start = next - text.data();
      UErrorCode status = U_ZERO_ERROR;
      is_malformed_ = false;
      const UChar32 character = functions.next_character(converter_, &next, end, &status);
      if (status == U_INDEX_OUTOFBOUNDS_ERROR) return;  // Only a byte-order mark or shift was left.
      if (U_FAILURE(status)) next = end;
      visit(is_malformed_ || U_FAILURE(status) ? U_SENTINEL : character, start);
    }
  }

 private:
  static void note_malformed(const void* flag, UConverterToUnicodeArgs* arguments,
                             const char* bytes, int32_t length, UConverterCallbackReason reason,
                             UErrorCode* status) {
    if (reason <= UCNV_IRREGULAR) *static_cast<bool*>(const_cast<void*>(flag)) = true;
    system_icu().substitute(nullptr, arguments, bytes, length, reason, status);
  }

  UConverter* converter_ = nullptr;  ///< Null for UTF-8.
  bool is_malformed_ = false;
};

void append_big_endian(std::string& text, uint32_t unit, int bytes) {
  while (bytes-- > 0) text += static_cast<char>(unit >> (8 * bytes));
}

void append_character(std::string& text, UChar32 character, UnicodeForm form) {
  if (form == UnicodeForm::Utf8) {
    append_utf8(text, character);
  } else if (form == UnicodeForm::Utf32) {
    append_big_endian(text, character, 4);
  } else if (U_IS_BMP(character)) {
    append_big_endian(text, character, 2);
  } else {
    append_big_endian(text, U16_LEAD(character), 2);
    append_big_endian(text, U16_TRAIL(character), 2);
  }
}

/// `count` characters on from `at`, or back if it is negative. Nothing if the text ends first.
std::optional<size_t> skip_characters(std::string_view text, size_t at, int64_t count) {
  for (; count > 0 && at < text.size(); --count) at = character_end(text, at);
  for (; count < 0 && at > 0; ++count) {
    do --at;
    while (at > 0 && U8_IS_TRAIL(text[at]));
  }
  return count == 0 ? std::optional(at) : std::nullopt;
}

std::optional<std::string_view> substring_of_characters(std::string_view text, int64_t start,
                                                        int64_t length) {
  const std::optional<size_t> first = skip_characters(text, start < 0 ? text.size() : 0, start);
  if (!first) return std::nullopt;
  const size_t end =
      skip_characters(text, *first, std::max<int64_t>(length, 0)).value_or(text.size());
  return text.substr(*first, end - *first);
}

std::optional<std::string_view> substring_of_bytes(std::string_view text, int64_t start,
                                                   int64_t length) {
  if (start < 0) start += std::ssize(text);
  if (start < 0 || start > std::ssize(text)) return std::nullopt;
  return text.substr(start, length < 0 ? std::string_view::npos : length);
}

}  // namespace

void expect_utf8(std::string_view text, int64_t position) {
  if (!is_utf8(text))
    throw UserError(cat("string ", position, " is not UTF-8"), "encode the text as UTF-8");
}

void change_full_case(const LibraryCall& call, Inputs inputs, Outputs outputs) {
  constexpr size_t kMostGrowth = 3;  // In bytes, as from U+0390 to its three capitals.
  const Icu& functions = system_icu();
  const auto change = call.ints[0] != 0 ? functions.upper_text : functions.lower_text;
  const Texts texts(inputs[0]);
  TextWriter writer;
  std::string repaired;
  std::string changed;
  for (int64_t k = 0; k < inputs[0].size(); ++k) {
    std::string_view text = texts[k].substr(0, texts[k].find('\0'));
    if (!is_utf8(text)) {
      repaired.clear();
      for_utf8_characters(text,
                          [&](UChar32 character, size_t) { append_utf8(repaired, character); });
      text = repaired;
    }
    if (text.size() >= INT32_MAX / kMostGrowth)
      throw UserError(cat("string ", k, " is too long to change its case"), "split the text");
    changed.resize(std::max(changed.size(), text.size() * kMostGrowth + 1));
    UErrorCode status = U_ZERO_ERROR;
    const int32_t length =
        change(functions.root_case_map, changed.data(), static_cast<int32_t>(changed.size()),
               text.data(), static_cast<int32_t>(text.size()), &status);
    TW_ASSERT(U_SUCCESS(status), "ICU's status is ", static_cast<int>(status));
    writer.add({changed.data(), static_cast<size_t>(length)});
  }
  writer.finish(outputs[0], inputs[0].dims());
}

void change_simple_case(const LibraryCall& call, Inputs inputs, Outputs outputs) {
  const auto change =
      call.ints[0] != 0 ? system_icu().upper_character : system_icu().lower_character;
  const Texts texts(inputs[0]);
  TextWriter writer;
  std::string changed;
  for (int64_t k = 0; k < inputs[0].size(); ++k) {
    expect_utf8(texts[k], k);
    changed.clear();
    for_utf8_characters(
        texts[k], [&](UChar32 character, size_t) { append_utf8(changed, change(character)); });
    writer.add(changed);
  }
  writer.finish(outputs[0], inputs[0].dims());
}

void decode_unicode(const LibraryCall& call, Inputs inputs, Outputs outputs) {
  const auto malformed = static_cast<Malformed>(call.ints[0]);
  const auto controls = static_cast<Controls>(call.ints[2]);
  CharacterReader reader(call.strings[0]);
  const Texts texts(inputs[0]);
  std::vector<int64_t> splits = {0};
  std::vector<int32_t> characters;
  std::vector<int64_t> offsets;
  for (int64_t row = 0; row < inputs[0].size(); ++row) {
    reader.read(texts[row], [&](UChar32 character, size_t offset) {
      if (character < (controls == Controls::Keep ? 0 : ' ')) {
        if (malformed == Malformed::Drop) return;
        if (malformed == Malformed::Refuse &&
            (character < 0 || controls == Controls::AsMalformed)) {
          throw UserError(
              cat("string ", row, " is not valid ", quote(call.strings[0]), " at byte ", offset),
              "check the encoding of the text");
        }
        character = static_cast<UChar32>(call.ints[1]);
      }
      characters.push_back(character);
      offsets.push_back(static_cast<int64_t>(offset));
    });
    splits.push_back(std::ssize(characters));
  }
  write_vector(outputs[0], DType::I64, splits);
  write_vector(outputs[1], DType::I32, characters);
  write_vector(outputs[2], DType::I64, offsets);
}

Tasks decode_unicode_tasks(const LibraryCall& /*call*/, InputShapes /*shapes*/) {
  constexpr double kStringNs = 200;  // A guess.
  return {.row_axes = 1,
          .joins = {Join::RowSplits, Join::Concatenate, Join::Concatenate},
          .element_ns = kStringNs};
}

void encode_unicode(const LibraryCall& call, Inputs inputs, Outputs outputs) {
  const auto malformed = static_cast<Malformed>(call.ints[0]);
  const Elements<int32_t> characters(inputs[0]);
  const CheckedSplits splits(inputs[1], inputs[0].size());
  TextWriter writer;
  std::string text;
  for (int64_t row = 0; row < splits.rows(); ++row) {
    text.clear();
    for (int64_t k = splits[row]; k < splits[row + 1]; ++k) {
      UChar32 character = characters[k];
      if (character < 0 || character > UCHAR_MAX_VALUE || U_IS_SURROGATE(character)) {
        if (malformed == Malformed::Drop) continue;
        if (malformed == Malformed::Refuse) {
          throw UserError(cat("in row ", row, ", ", character, " is not a Unicode character"),
                          "check the values of the inputs");
        }
        character = static_cast<UChar32>(call.ints[1]);
      }
      append_character(text, character, static_cast<UnicodeForm>(call.ints[2]));
    }
    writer.add(text);
  }
  writer.finish(outputs[0], std::array{splits.rows()});
}

void unicode_scripts(const LibraryCall& /*call*/, Inputs inputs, Outputs outputs) {
  const auto script_of = system_icu().script_of;
  const Elements<int32_t> characters(inputs[0]);
  outputs[0].reset(DType::I32, inputs[0].dims());
  const std::span<int32_t> scripts = outputs[0].as<int32_t>();
  for (int64_t k = 0; k < inputs[0].size(); ++k) {
    UErrorCode status = U_ZERO_ERROR;
    const UScriptCode script = script_of(characters[k], &status);
    scripts[k] = U_SUCCESS(status) ? script : -1;
  }
}

void substrings(const LibraryCall& call, Inputs inputs, Outputs outputs) {
  const auto cut = call.ints[0] != 0 ? substring_of_characters : substring_of_bytes;
  const Texts texts(inputs[0]);
  const Elements<int64_t> starts(inputs[1]);
  const Elements<int64_t> lengths(inputs[2]);
  TextWriter writer;
  for (int64_t k = 0; k < inputs[0].size(); ++k) {
    const std::optional<std::string_view> part = cut(texts[k], starts[k], lengths[k]);
    if (!part) {
      throw UserError(cat("string ", k, " has no position ", starts[k], ", with its ",
                          texts[k].size(), " bytes"),
                      "check the values of the inputs");
    }
    writer.add(*part);
  }
  writer.finish(outputs[0], inputs[0].dims());
}

}  // namespace tw::library
