#include "library/records.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <utility>

#include "library/text.h"
#include "library/texts.h"

namespace tw::library {
namespace {

[[noreturn]] void refuse_csv_line(int64_t row, const std::string& fault) {
  throw UserError(cat("in record ", row, ", ", fault), "make the records fit the model's fields");
}

/// Goes through the fields of one line, by TensorFlow's reading of RFC 4180: line breaks are
/// skipped before a field, and may be inside it only if it is quoted.
class CsvLine {
 public:
  CsvLine(std::string_view text, int64_t row, char separator, bool has_quotes)
      : rest_(text), row_(row), separator_(separator), has_quotes_(has_quotes) {}

  /// The next field, which lasts until the next call and may lie in `buffer`.
  std::optional<std::string_view> next(std::string& buffer) {
    if (rest_.empty() && std::exchange(follows_separator_, false)) return "";
    rest_.remove_prefix(std::min(rest_.find_first_not_of("\r\n"), rest_.size()));
    if (rest_.empty()) return std::nullopt;
    const std::string_view field = has_quotes_ && rest_[0] == '"' ? quoted(buffer) : plain();
    follows_separator_ = !rest_.empty();
    if (follows_separator_) rest_.remove_prefix(1);
    ++number_;
    return field;
  }

 private:
  std::string_view plain() {
    const std::string_view field = rest_.substr(0, rest_.find(separator_));
    const auto needs_quotes = [&](char c) {
      return c == '\r' || c == '\n' || (has_quotes_ && c == '"');
    };
    if (std::ranges::any_of(field, needs_quotes))
      refuse("holds a quote or a line break, and is not in quotes");
    rest_.remove_prefix(field.size());
    return field;
  }

  std::string_view quoted(std::string& buffer) {
    buffer.clear();
    while (true) {
      const size_t end = rest_.find('"', 1);
      if (end == std::string_view::npos) refuse("has no closing quote");
      buffer += rest_.substr(1, end - 1);
      rest_.remove_prefix(end + 1);
      if (rest_.empty() || rest_[0] == separator_) return buffer;
      if (rest_[0] != '"') refuse("holds a quote that is not doubled");
      buffer += '"';
    }
  }

  [[noreturn]] void refuse(std::string_view fault) const {
    refuse_csv_line(row_, cat("field ", number_, ' ', fault));
  }

  std::string_view rest_;
  int64_t row_;
  char separator_;
  bool has_quotes_;
  bool follows_separator_ = false;
  int64_t number_ = 0;
};

/// One field of all the lines.
class CsvColumn {
 public:
  CsvColumn(int64_t number, const Tensor& fallback, const Dims& dims, Tensor& output)
      : number_(number), fallback_(&fallback), output_(&output) {
    if (!is_text()) output.reset(fallback.dtype(), dims);
  }

  [[nodiscard]] int64_t number() const { return number_; }

  void add(int64_t row, std::string_view field) {
    if (field.empty() && fallback_->size() == 0)
      refuse_csv_line(row, cat("field ", number_, " is missing, and has no default"));
    if (is_text()) return writer_.add(field.empty() ? Texts(*fallback_)[0] : field);
    const std::optional<Scalar> number =
        field.empty() ? fallback_->at(0) : parse_number(field, fallback_->dtype());
    if (!number) {
      refuse_csv_line(row, cat("field ", number_, " is ", quote(field),
                               ", which is not a number of type ", fallback_->dtype()));
    }
    output_->set(row, *number);
  }

  void finish(const Dims& dims) {
    if (is_text()) writer_.finish(*output_, dims);
  }

 private:
  [[nodiscard]] bool is_text() const { return fallback_->dtype() == DType::String; }

  int64_t number_;
  const Tensor* fallback_;
  Tensor* output_;
  TextWriter writer_;
};

/// The length that all the strings have, which must be whole numbers of `unit` bytes.
int64_t common_byte_length(const Tensor& strings, int unit) {
  const Texts texts(strings);
  const int64_t length = strings.size() > 0 ? std::ssize(texts[0]) : 0;
  if (length % unit != 0) {
    throw UserError(cat("string 0 has ", length, " bytes, and must have a multiple of ", unit),
                    "feed whole numbers, with any zero bytes at their end");
  }
  for (int64_t k = 1; k < strings.size(); ++k) {
    if (std::ssize(texts[k]) == length) continue;
    throw UserError(
        cat("string ", k, " has ", texts[k].size(), " bytes, and string 0 has ", length),
        "feed strings of one length, with any zero bytes at their end");
  }
  return length;
}

constexpr std::string_view kBase64Digits =
    "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_";

/// Returns false if `text` is not Base64.
bool append_from_base64(std::string& bytes, std::string_view text) {
  static constexpr auto kValues = [] {
    std::array<int8_t, 256> values{};
    values.fill(-1);
    for (size_t k = 0; k < kBase64Digits.size(); ++k)
      values[static_cast<uint8_t>(kBase64Digits[k])] = static_cast<int8_t>(k);
    return values;
  }();
  if (text.size() % 4 == 0 && text.ends_with('=')) text.remove_suffix(text.ends_with("==") ? 2 : 1);
  uint32_t bits = 0;
  int count = 0;
  for (const char digit : text) {
    const int8_t value = kValues[static_cast<uint8_t>(digit)];
    if (value < 0) return false;
    bits = bits << 6 | value;
    count += 6;
    if (count >= 8) bytes += static_cast<char>(bits >> (count -= 8));
  }
  return text.size() % 4 != 1;
}

}  // namespace

void decode_csv(const LibraryCall& call, Inputs inputs, Outputs outputs) {
  const Dims& dims = inputs[0].dims();
  const bool reads_all = call.ints.size() == 1;
  std::vector<CsvColumn> columns;
  columns.reserve(outputs.size());
  for (int64_t k = 0; k < std::ssize(outputs); ++k)
    columns.emplace_back(reads_all ? k : call.ints[1 + k], inputs[1 + k], dims, outputs[k]);

  const Texts lines(inputs[0]);
  std::string buffer;
  for (int64_t row = 0; row < inputs[0].size(); ++row) {
    CsvLine line(lines[row], row, call.strings[0][0], call.ints[0] != 0);
    int64_t count = 0;
    for (CsvColumn& column : columns) {
      std::optional<std::string_view> field;
      for (; count <= column.number(); ++count) {
        field = line.next(buffer);
        if (field) continue;
        refuse_csv_line(
            row, cat("there are ", count, " fields, and must be ", columns.back().number() + 1));
      }
      column.add(row, field == call.strings[1] ? "" : field.value_or(""));
    }
    if (reads_all && line.next(buffer))
      refuse_csv_line(row, cat("there are more than ", count, " fields"));
  }
  for (CsvColumn& column : columns) column.finish(dims);
}

Tasks decode_csv_tasks(const LibraryCall& /*call*/, InputShapes shapes) {
  constexpr double kFieldNs = 40;  // A guess.
  std::vector<int> defaults(shapes.size() - 1);
  std::iota(defaults.begin(), defaults.end(), 1);
  return {.row_axes = static_cast<int>(shapes[0].size()),
          .whole_inputs = defaults,
          .element_ns = kFieldNs * static_cast<double>(defaults.size()),
          .costly_input = 0};
}

void decode_raw(const LibraryCall& call, Inputs inputs, Outputs outputs) {
  const auto dtype = static_cast<DType>(call.ints[0]);
  const int unit = byte_size(dtype);
  const int64_t length =
      inputs.size() > 1 ? inputs[1].int_at(0) : common_byte_length(inputs[0], unit);
  Dims dims = inputs[0].dims();
  dims.push_back(length / unit);
  outputs[0].reset(dtype, dims);
  const Texts texts(inputs[0]);
  const std::span<char> bytes = outputs[0].as<char>();
  for (int64_t k = 0; k < inputs[0].size(); ++k) {
    const std::span<char> row = bytes.subspan(k * length, length);
    std::fill(std::ranges::copy(texts[k].substr(0, length), row.begin()).out, row.end(), 0);
  }
  if (dtype == DType::Bool) {
    for (char& byte : bytes) byte = byte != 0 ? 1 : 0;
  }
  if (call.ints[1] != 0) {
    const int part = dtype == DType::C64 || dtype == DType::C128 ? unit / 2 : unit;
    for (size_t at = 0; at < bytes.size(); at += part)
      std::ranges::reverse(bytes.subspan(at, part));
  }
}

void encode_base64(const LibraryCall& call, Inputs inputs, Outputs outputs) {
  const Texts texts(inputs[0]);
  TextWriter writer;
  std::string text;
  for (int64_t k = 0; k < inputs[0].size(); ++k) {
    text.clear();
    uint32_t bits = 0;
    int count = 0;
    for (const char byte : texts[k]) {
      bits = bits << 8 | static_cast<uint8_t>(byte);
      for (count += 8; count >= 6;) text += kBase64Digits[bits >> (count -= 6) & 63];
    }
    if (count > 0) text += kBase64Digits[bits << (6 - count) & 63];
    while (call.ints[0] != 0 && text.size() % 4 != 0) text += '=';
    writer.add(text);
  }
  writer.finish(outputs[0], inputs[0].dims());
}

void decode_base64(const LibraryCall& /*call*/, Inputs inputs, Outputs outputs) {
  const Texts texts(inputs[0]);
  TextWriter writer;
  std::string bytes;
  for (int64_t k = 0; k < inputs[0].size(); ++k) {
    bytes.clear();
    if (!append_from_base64(bytes, texts[k])) {
      throw UserError(cat("string ", k, " is not Base64"),
                      "use the alphabet for URLs, which has - and _ in place of + and /");
    }
    writer.add(bytes);
  }
  writer.finish(outputs[0], inputs[0].dims());
}

}  // namespace tw::library
