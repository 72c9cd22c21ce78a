#include "io/literals.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <cstring>

#include "base/error.h"
#include "base/strings.h"
#include "io/encoding.h"

namespace tw {
namespace {

template <typename T>
bool parse_whole(std::string_view text, T& value) {
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  return error == std::errc() && end == text.data() + text.size();
}

std::optional<Literals::Number> parse_number(std::string_view text) {
  constexpr std::string_view kMinusSign = "\u2212";
  text = trimmed(text);
  std::string respelled;
  if (text.starts_with(kMinusSign)) {
    respelled = cat('-', text.substr(kMinusSign.size()));
    text = respelled;
  } else if (text.starts_with('+') && !text.starts_with("+-")) {
    text.remove_prefix(1);
  }
  if (int64_t whole = 0; parse_whole(text, whole)) return {{Scalar::of_int(whole), DType::I64}};
  if (uint64_t whole = 0; parse_whole(text, whole)) {
    return {{Scalar::of_int(static_cast<int64_t>(whole)), DType::U64}};
  }
  if (double real = 0; parse_whole(text, real)) return {{Scalar::of_float(real), DType::F64}};
  const std::string word = lowered(text);
  if (word == "true" || word == "false") {
    return {{Scalar::of_int(word == "true" ? 1 : 0), DType::Bool}};
  }
  return std::nullopt;
}

/// A spreadsheet shows a long id as `1.23457E+11`, and saves what it shows.
bool has_lost_digits(std::string_view text, double value) {
  if (std::fabs(value) >= 0x1p53) return true;  // 2^53 + 1 is read as 2^53.
  const size_t exponent = text.find_first_of("eE");
  if (exponent == std::string_view::npos || std::fabs(value) < 1e11) return false;
  const auto digits = std::ranges::count_if(
      text.substr(0, exponent), [](char letter) { return letter >= '0' && letter <= '9'; });
  return static_cast<double>(digits) <= std::log10(std::fabs(value));
}

/// Every value of every numeric type is exact as a long double on x86-64 and AArch64.
long double exact_value(Scalar value, DType dtype) {
  if (is_float(dtype)) return value.as_float();
  if (dtype == DType::U64) return static_cast<uint64_t>(value.as_int());
  return value.as_int();
}

std::string shortest_digits(float value) {
  std::array<char, 32> digits{};
  return {digits.data(), std::to_chars(digits.begin(), digits.end(), value).ptr};
}

template <typename Part>
std::string format_complex(const std::byte* element) {
  std::array<Part, 2> parts{};
  std::memcpy(parts.data(), element, sizeof parts);
  const auto digits = [](Part part) {
    return sizeof part == sizeof(float) ? shortest_digits(static_cast<float>(part))
                                        : cat(double{part});
  };
  return cat(digits(parts[0]), std::signbit(parts[1]) ? "" : "+", digits(parts[1]), 'j');
}

}  // namespace

bool converts_faithfully(Scalar value, DType from, DType to) {
  const Scalar converted = convert(value, from, to);
  if (is_float(from) && is_float(to)) {
    return std::isinf(converted.as_float()) == std::isinf(value.as_float());
  }
  return exact_value(converted, to) == exact_value(value, from);
}

bool is_literal(std::string_view text) { return parse_number(text).has_value(); }

std::string format_element(const Tensor& tensor, int64_t position) {
  const DType dtype = tensor.dtype();
  const std::byte* const element = tensor.data() + position * byte_size(dtype);
  if (dtype == DType::String) return std::string(string_at(tensor, position));
  if (dtype == DType::C64) return format_complex<float>(element);
  if (dtype == DType::C128) return format_complex<double>(element);
  const Scalar value = tensor.at(position);
  if (dtype == DType::Bool) return value.as_int() != 0 ? "true" : "false";
  if (dtype == DType::U64) return cat(static_cast<uint64_t>(value.as_int()));
  if (!is_float(dtype)) return cat(value.as_int());
  const double real = value.as_float();
  if (std::isnan(real)) return "NaN";
  if (std::isinf(real)) return real < 0 ? "-Infinity" : "Infinity";
  return dtype == DType::F64 ? cat(real) : shortest_digits(static_cast<float>(real));
}

void Literals::add(std::string_view text) {
  constexpr size_t kLongestShown = 60;
  const auto shown = [&] { return quote(text.substr(0, kLongestShown)); };
  if (holds_text()) {
    if (!is_utf8(text)) throw UserError("the text is not UTF-8", "save the file as UTF-8");
    texts_.emplace_back(text);
    return;
  }
  if (dtype_ == DType::C64 || dtype_ == DType::C128) {
    throw UserError("complex numbers cannot be read from text", "save them with numpy.savez");
  }
  if (trimmed(text).empty()) {
    throw UserError("a value is missing",
                    "fill it in; write NaN if that is what the model expects");
  }
  std::optional<Number> number = parse_number(text);
  if (!number) {
    throw UserError(cat(shown(), " is not a number"),
                    "write plain numbers such as -1234.5, without units or thousands separators");
  }
  if (dtype_ && is_float(*dtype_)) {
    // Text has no type of its own: `16777217` is as much a float as `16777217.0`.
    number = {convert(number->value, number->dtype, DType::F64), DType::F64};
  } else if (dtype_ && number->dtype == DType::F64 &&
             has_lost_digits(text, number->value.as_float())) {
    throw UserError(cat(shown(), " is rounded, and the model wants an exact ", *dtype_),
                    "write all its digits; in a spreadsheet, format the column as text");
  }
  if (dtype_ && !converts_faithfully(number->value, number->dtype, *dtype_)) {
    throw UserError(cat(shown(), " is not a value of type ", *dtype_),
                    "check that the values belong to this input");
  }
  numbers_.push_back(*number);
}

Tensor Literals::finish(Dims dims) const {
  TW_ASSERT(element_count(dims) == size());
  if (holds_text()) return string_tensor(std::move(dims), texts_);
  DType widest = numbers_.empty() ? DType::F64 : DType::Bool;
  for (const Number& number : numbers_) widest = std::max(widest, number.dtype);
  Tensor tensor(dtype_.value_or(widest == DType::F64 ? DType::F32 : widest), std::move(dims));
  for (int64_t i = 0; i < tensor.size(); ++i) {
    tensor.set(i, convert(numbers_[i].value, numbers_[i].dtype, tensor.dtype()));
  }
  return tensor;
}

}  // namespace tw
