#include "io/protobuf_text.h"

#include <unicode/utf16.h>

#include <algorithm>
#include <charconv>
#include <limits>
#include <protozero/pbf_writer.hpp>

#include "base/error.h"
#include "io/encoding.h"

namespace tw {
namespace {

constexpr int kMaxTextNesting = 100;

bool is_word_letter(char c) {
  return (c >= '0' && c <= '9') || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_' ||
         c == '.' || c == '-' || c == '+';
}

class TextFormatParser {
 public:
  explicit TextFormatParser(const MappedFile& file) : file_(&file), rest_(file.bytes) {
    if (rest_.starts_with("\xEF\xBB\xBF")) rest_.remove_prefix(3);
  }

  /// Reads fields up to `closer`, or for '\0' up to the end of the file.
  std::string message(const TextMessage& schema, char closer, int depth) {
    if (depth > kMaxTextNesting)
      fail(cat("messages are nested more than ", kMaxTextNesting, " deep"));
    std::string wire;
    protozero::pbf_writer writer(wire);
    while (closer == '\0' ? !at_end() : !accept(closer)) {
      const TextField field = field_name(schema);
      accept(':');
      if (!accept('[')) {
        value(field, writer, depth);
      } else if (!accept(']')) {
        value(field, writer, depth);
        while (accept(',')) value(field, writer, depth);
        if (!accept(']')) fail("expected ',' or ']'");
      }
      if (!accept(',')) accept(';');
    }
    return wire;
  }

 private:
  [[noreturn]] void fail(const std::string& cause) const {
    const std::string_view before = file_->bytes.substr(0, file_->bytes.size() - rest_.size());
    const std::string where =
        cat(quote(file_->path), ", line ", std::ranges::count(before, '\n') + 1, ", column ",
            before.size() - before.rfind('\n'));
    if (rest_.empty()) {
      throw UserError(cat(where, ": the file ends in the middle of a record, after ",
                          file_->bytes.size(), " bytes"),
                      "download or copy the file again");
    }
    throw UserError(cat(where, ": ", cause), "correct the text there, or export the model again");
  }

  /// Skips space and comments first.
  bool at_end() {
    while (!rest_.empty()) {
      const char c = rest_.front();
      if (c == '#') {
        rest_.remove_prefix(std::min(rest_.find('\n'), rest_.size()));
      } else if (c == ' ' || (c >= '\t' && c <= '\r')) {
        rest_.remove_prefix(1);
      } else {
        return false;
      }
    }
    return true;
  }

  bool accept(char letter) {
    if (at_end() || rest_.front() != letter) return false;
    rest_.remove_prefix(1);
    return true;
  }

  std::string_view take(size_t length) {
    const std::string_view taken = rest_.substr(0, length);
    rest_.remove_prefix(taken.size());
    return taken;
  }

  /// A name or a number.
  std::string_view word(std::string_view expected) {
    at_end();
    const size_t length = std::ranges::find_if_not(rest_, is_word_letter) - rest_.begin();
    if (length == 0) fail(cat("expected ", expected, ", not ", quote(rest_.substr(0, 1))));
    return take(length);
  }

  TextField field_name(const TextMessage& schema) {
    std::string_view name;
    if (accept('[')) {  // An extension, or the type of an Any.
      name = take(rest_.find(']'));
      if (!accept(']')) fail("expected ']'");
    } else {
      name = word("the name of a field");
    }
    const auto found = schema.fields.find(name);
    if (found != schema.fields.end()) return found->second;
    if (!schema.is_open) fail(cat("there is no field ", quote(name), " here"));
    return {};
  }

  void value(const TextField& field, protozero::pbf_writer& writer, int depth) {
    const protozero::pbf_tag_type tag = field.number;
    switch (field.type) {
      case TextField::Type::Integer: writer.add_int64(tag, integer(field.names)); break;
      case TextField::Type::Float: writer.add_float(tag, static_cast<float>(real())); break;
      case TextField::Type::Double: writer.add_double(tag, real()); break;
      case TextField::Type::Bytes: writer.add_bytes(tag, sized(strings())); break;
      case TextField::Type::Message:
        writer.add_bytes(tag, sized(nested(*field.message, depth)));
        break;
      case TextField::Type::Ignored: skip_value(depth); break;
    }
  }

  [[nodiscard]] std::string sized(std::string bytes) const {
    if (bytes.size() > INT32_MAX) fail("a record is past protobuf's limit of 2 GB");
    return bytes;
  }

  std::string nested(const TextMessage& schema, int depth) {
    if (accept('{')) return message(schema, '}', depth + 1);
    if (!accept('<')) fail("expected '{'");
    return message(schema, '>', depth + 1);
  }

  bool at_string() { return !at_end() && (rest_.front() == '"' || rest_.front() == '\''); }

  void skip_value(int depth) {
    if (at_string()) {
      strings();
    } else if (rest_.starts_with('{') || rest_.starts_with('<')) {
      nested({.is_open = true}, depth);
    } else {
      word("a value");
    }
  }

  int64_t integer(const TextEnum* names) {
    const std::string_view text = word("an integer");
    if (names != nullptr) {
      if (const auto found = names->find(text); found != names->end()) return found->second;
    }
    if (text == "true" || text == "True" || text == "t") return 1;
    if (text == "false" || text == "False" || text == "f") return 0;
    const bool is_negative = text.starts_with('-');
    std::string_view digits = text.substr(is_negative ? 1 : 0);
    int base = digits.starts_with('0') ? 8 : 10;
    if (digits.starts_with("0x") || digits.starts_with("0X")) {
      base = 16;
      digits.remove_prefix(2);
    }
    uint64_t magnitude = 0;
    const char* const end = digits.data() + digits.size();
    const auto [stop, error] = std::from_chars(digits.data(), end, magnitude, base);
    if (error != std::errc() || stop != end || (is_negative && magnitude > uint64_t{1} << 63)) {
      fail(
          cat(quote(text), names != nullptr ? " is not a known name" : " is not a 64-bit integer"));
    }
    return static_cast<int64_t>(is_negative ? 0 - magnitude : magnitude);
  }

  double real() {
    const std::string_view text = word("a number");
    double number = 0;
    const auto [stop, error] = std::from_chars(text.data(), text.data() + text.size(), number);
    const std::string_view suffix = text.substr(stop - text.data());
    if (error == std::errc::invalid_argument ||
        !(suffix.empty() || suffix == "f" || suffix == "F")) {
      fail(cat(quote(text), " is not a number"));
    }
    if (error == std::errc::result_out_of_range) {
      const bool is_tiny = text.find('-', 1) != std::string_view::npos;
      number = is_tiny ? 0 : std::numeric_limits<double>::infinity();
      return text.starts_with('-') ? -number : number;
    }
    return number;
  }

  /// Strings that follow each other are one.
  std::string strings() {
    if (!at_string()) fail("expected a string in quotes");
    std::string text;
    while (at_string()) {
      const char delimiter = take(1).front();
      for (char c = string_letter(); c != delimiter; c = string_letter()) {
        if (c == '\\') {
          unescape(text);
        } else {
          text += c;
        }
      }
    }
    return text;
  }

  char string_letter() {
    if (rest_.empty() || rest_.front() == '\n') fail("a string is not closed on its line");
    const char letter = rest_.front();
    rest_.remove_prefix(1);
    return letter;
  }

  uint32_t escape_digits(size_t most, int base) {
    uint32_t number = 0;
    const char* const end = rest_.data() + std::min(most, rest_.size());
    const auto [stop, error] = std::from_chars(rest_.data(), end, number, base);
    if (error != std::errc()) fail("a string has an invalid escape");
    rest_.remove_prefix(stop - rest_.data());
    return number;
  }

  void unescape(std::string& text) {
    if (!rest_.empty() && rest_.front() >= '0' && rest_.front() <= '7') {
      text += static_cast<char>(escape_digits(3, 8));
      return;
    }
    constexpr std::string_view kLetters = "abfnrtv?\\'\"";
    constexpr std::string_view kMeanings = "\a\b\f\n\r\t\v?\\'\"";
    const char letter = string_letter();
    if (const size_t position = kLetters.find(letter); position != std::string_view::npos) {
      text += kMeanings[position];
    } else if (letter == 'x' || letter == 'X') {
      text += static_cast<char>(escape_digits(2, 16));
    } else if (letter == 'u' || letter == 'U') {
      char32_t code = escape_digits(letter == 'u' ? 4 : 8, 16);
      if (U16_IS_LEAD(code) && rest_.starts_with("\\u")) {
        rest_.remove_prefix(2);
        const char32_t trail = escape_digits(4, 16);
        if (U16_IS_TRAIL(trail)) code = U16_GET_SUPPLEMENTARY(code, trail);
      }
      if (U_IS_SURROGATE(code) || code > U'\U0010ffff') fail("a string has an invalid escape");
      append_utf8(text, code);
    } else {
      fail("a string has an invalid escape");
    }
  }

  const MappedFile* file_;
  std::string_view rest_;
};

}  // namespace

std::string text_to_wire(const MappedFile& file, const TextMessage& root) {
  return TextFormatParser(file).message(root, '\0', 0);
}

}  // namespace tw
