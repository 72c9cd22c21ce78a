#include "library/text.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdio>
#include <limits>

#include "base/error.h"
#include "base/function_ref.h"
#include "base/strings.h"

namespace tw::library {
namespace {

constexpr std::string_view kAsciiSpace = " \t\n\v\f\r";

std::string_view without_outer_space(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(kAsciiSpace), text.size()));
  return text.substr(0, text.find_last_not_of(kAsciiSpace) + 1);
}

Tensor make_strings(const Dims& dims, FunctionRef<std::string(int64_t)> text_at) {
  std::vector<std::string> texts(element_count(dims));
  for (int64_t k = 0; k < std::ssize(texts); ++k) texts[k] = text_at(k);
  return string_tensor(dims, texts);
}

struct Splitter {
  std::string_view separator;
  int64_t most_splits;
  bool drops_empty;
  bool by_any_byte;

  void split(std::string_view text, std::vector<std::string_view>& parts) const {
    if (by_any_byte && separator.empty()) {
      for (size_t k = 0; k < text.size(); ++k) parts.push_back(text.substr(k, 1));
      return;
    }
    if (separator.empty()) {
      split_at_space(text, parts);
      return;
    }
    if (by_any_byte && text.empty()) return;
    for (int64_t splits = 0;; ++splits) {
      size_t end = by_any_byte ? text.find_first_of(separator) : text.find(separator);
      if (splits == most_splits) end = std::string_view::npos;
      const std::string_view part = text.substr(0, end);
      if (!part.empty() || !drops_empty) parts.push_back(part);
      if (end == std::string_view::npos) return;
      text.remove_prefix(end + (by_any_byte ? 1 : separator.size()));
    }
  }

  /// After the last split allowed, the rest is a part even if it is empty, as in TensorFlow.
  void split_at_space(std::string_view text, std::vector<std::string_view>& parts) const {
    for (int64_t splits = 0;; ++splits) {
      text.remove_prefix(std::min(text.find_first_not_of(kAsciiSpace), text.size()));
      if (splits == most_splits) break;
      if (text.empty()) return;
      parts.push_back(text.substr(0, text.find_first_of(kAsciiSpace)));
      text.remove_prefix(parts.back().size());
    }
    parts.push_back(text);
  }
};

template <typename Number>
std::string printed(const std::string& format, Number number) {
  std::string text(std::snprintf(nullptr, 0, format.c_str(), number), '\0');
  text.resize(std::snprintf(text.data(), text.size() + 1, format.c_str(), number));
  return text;
}

template <typename Number>
std::optional<Number> read_whole(std::string_view text) {
  Number number = 0;
  const auto [stop, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (text.empty() || stop != text.data() + text.size()) return std::nullopt;
  if (error == std::errc()) return number;
  if (!std::is_floating_point_v<Number>) return std::nullopt;
  const bool is_tiny = text.find('-', 1) != std::string_view::npos;
  number = is_tiny ? 0 : std::numeric_limits<Number>::infinity();
  return text.starts_with('-') ? -number : number;
}

}  // namespace

void strings_equal(const LibraryCall& /*call*/, Inputs inputs, Outputs outputs) {
  outputs[0].reset(DType::Bool, inputs[0].dims());
  const std::span<bool> equal = outputs[0].as<bool>();
  for (int64_t k = 0; k < inputs[0].size(); ++k) {
    equal[k] = string_at(inputs[0], k) == string_at(inputs[1], k);
  }
}

void string_lengths(const LibraryCall& call, Inputs inputs, Outputs outputs) {
  const auto counts = [&](char byte) { return call.ints[0] == 0 || (byte & 0xC0) != 0x80; };
  outputs[0].reset(DType::I32, inputs[0].dims());
  for (int64_t k = 0; k < inputs[0].size(); ++k) {
    outputs[0].set(k, Scalar::of_int(std::ranges::count_if(string_at(inputs[0], k), counts)));
  }
}

void change_case(const LibraryCall& call, Inputs inputs, Outputs outputs) {
  const char first = call.ints[0] != 0 ? 'a' : 'A';
  outputs[0] = make_strings(inputs[0].dims(), [&](int64_t k) {
    std::string text(string_at(inputs[0], k));
    for (char& letter : text) {
      if (letter >= first && letter < first + 26) letter ^= 'a' ^ 'A';
    }
    return text;
  });
}

void strip_strings(const LibraryCall& /*call*/, Inputs inputs, Outputs outputs) {
  outputs[0] = make_strings(inputs[0].dims(), [&](int64_t k) {
    return std::string(without_outer_space(string_at(inputs[0], k)));
  });
}

void replace_bytes(const LibraryCall& call, Inputs inputs, Outputs outputs) {
  outputs[0] = make_strings(inputs[0].dims(), [&](int64_t k) {
    std::string text;
    for (const char byte : string_at(inputs[0], k)) {
      if (call.strings[0].find(byte) == std::string::npos) {
        text += byte;
      } else {
        text += call.strings[1];
      }
    }
    return text;
  });
}

void join_strings(const LibraryCall& call, Inputs inputs, Outputs outputs) {
  const Dims& dims = inputs[0].dims();
  outputs[0] = make_strings({dims.begin(), dims.end() - 1}, [&](int64_t k) {
    std::string text;
    for (int64_t part = 0; part < dims.back(); ++part) {
      if (part > 0) text += call.strings[0];
      text += string_at(inputs[0], k * dims.back() + part);
    }
    return text;
  });
}

void split_strings(const LibraryCall& call, Inputs inputs, Outputs outputs) {
  const Splitter splitter{string_at(inputs[1], 0), call.ints[0], call.ints[1] != 0,
                          call.ints[2] != 0};
  std::vector<std::string_view> parts;
  std::vector<int64_t> indices;
  int64_t most = 0;
  for (int64_t row = 0; row < inputs[0].size(); ++row) {
    const int64_t first = std::ssize(parts);
    splitter.split(string_at(inputs[0], row), parts);
    const int64_t count = std::ssize(parts) - first;
    for (int64_t k = 0; k < count; ++k) indices.insert(indices.end(), {row, k});
    most = std::max(most, count);
  }
  outputs[0] = Tensor::of_ints(DType::I64, {std::ssize(parts), 2}, indices);
  outputs[1] = string_tensor({std::ssize(parts)}, parts);
  outputs[2] = Tensor::of_ints(DType::I64, {2}, std::array{inputs[0].size(), most});
}

void format_numbers(const LibraryCall& call, Inputs inputs, Outputs outputs) {
  const Tensor& x = inputs[0];
  std::string format = "%";
  if (call.ints[0] != 0) format += static_cast<char>(call.ints[0]);
  if (call.ints[1] > 0) format += cat(call.ints[1]);
  if (call.ints[2] >= 0) format += cat('.', call.ints[2]);
  if (is_float(x.dtype())) {
    format += static_cast<char>(call.ints[3]);
  } else {
    format += is_unsigned(x.dtype()) ? "llu" : "lld";
  }
  outputs[0] = make_strings(x.dims(), [&](int64_t k) {
    if (x.dtype() == DType::Bool) return std::string(x.int_at(k) != 0 ? "true" : "false");
    if (is_float(x.dtype())) return printed(format, x.float_at(k));
    return printed(format, static_cast<long long>(x.int_at(k)));
  });
}

void parse_numbers(const LibraryCall& call, Inputs inputs, Outputs outputs) {
  const auto dtype = static_cast<DType>(call.ints[0]);
  outputs[0].reset(dtype, inputs[0].dims());
  for (int64_t k = 0; k < inputs[0].size(); ++k) {
    const std::optional<Scalar> number = parse_number(string_at(inputs[0], k), dtype);
    if (!number) {
      throw UserError(cat(quote(string_at(inputs[0], k)), " at position ", k,
                          " is not a number of type ", dtype),
                      "check the values of the inputs");
    }
    outputs[0].set(k, *number);
  }
}

std::optional<Scalar> parse_number(std::string_view text, DType dtype) {
  text = without_outer_space(text);
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  if (is_float(dtype)) {
    std::optional<double> number = read_whole<double>(text);
    if (dtype == DType::F32) number = read_whole<float>(text);
    return number ? std::optional(Scalar::of_float(round_to(dtype, *number))) : std::nullopt;
  }
  std::optional<int64_t> number = read_whole<int64_t>(text);
  if (dtype == DType::U64) number = read_whole<uint64_t>(text);
  if (!number || wrap_to(dtype, *number) != *number) return std::nullopt;
  return Scalar::of_int(*number);
}

}  // namespace tw::library
