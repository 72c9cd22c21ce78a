#include "library/text.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdio>
#include <limits>

#include "base/error.h"
#include "library/texts.h"

namespace tw::library {
namespace {

constexpr std::string_view kAsciiSpace = " \t\n\v\f\r";

std::string_view without_outer_space(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(kAsciiSpace), text.size()));
  return text.substr(0, text.find_last_not_of(kAsciiSpace) + 1);
}

/// `append(k, text)` appends element `k` to an empty string.
template <typename Append>
void write_strings(Tensor& output, std::span<const int64_t> dims, Append append) {
  const int64_t count = element_count(dims);
  TextWriter writer;
  writer.reserve(count);
  std::string text;
  for (int64_t k = 0; k < count; ++k) {
    text.clear();
    append(k, text);
    writer.add(text);
  }
  writer.finish(output, dims);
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
void print_number(const std::string& format, Number number, std::string& text) {
  for (text.resize(text.capacity());;) {
    const size_t room = text.size();
    text.resize(std::snprintf(text.data(), room + 1, format.c_str(), number));
    if (text.size() <= room) return;
  }
}

void print_plainly(int64_t number, std::string& text) {
  std::array<char, std::numeric_limits<int64_t>::digits10 + 2> digits;
  text.append(digits.data(), std::to_chars(digits.begin(), digits.end(), number).ptr);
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
  const Texts a(inputs[0]);
  const Texts b(inputs[1]);
  for (int64_t k = 0; k < inputs[0].size(); ++k) equal[k] = a[k] == b[k];
}

void string_lengths(const LibraryCall& call, Inputs inputs, Outputs outputs) {
  const auto counts = [&](char byte) { return call.ints[0] == 0 || (byte & 0xC0) != 0x80; };
  outputs[0].reset(DType::I32, inputs[0].dims());
  const std::span<int32_t> lengths = outputs[0].as<int32_t>();
  const Texts texts(inputs[0]);
  for (int64_t k = 0; k < inputs[0].size(); ++k)
    lengths[k] = static_cast<int32_t>(std::ranges::count_if(texts[k], counts));
}

void change_case(const LibraryCall& call, Inputs inputs, Outputs outputs) {
  const char first = call.ints[0] != 0 ? 'a' : 'A';
  const Texts texts(inputs[0]);
  write_strings(outputs[0], inputs[0].dims(), [&](int64_t k, std::string& text) {
    text += texts[k];
    for (char& letter : text) {
      if (letter >= first && letter < first + 26) letter ^= 'a' ^ 'A';
    }
  });
}

void strip_strings(const LibraryCall& /*call*/, Inputs inputs, Outputs outputs) {
  const Texts texts(inputs[0]);
  write_strings(outputs[0], inputs[0].dims(),
                [&](int64_t k, std::string& text) { text += without_outer_space(texts[k]); });
}

void replace_bytes(const LibraryCall& call, Inputs inputs, Outputs outputs) {
  std::array<bool, 256> is_replaced = {};
  for (const char byte : call.strings[0]) is_replaced[static_cast<uint8_t>(byte)] = true;
  const Texts texts(inputs[0]);
  write_strings(outputs[0], inputs[0].dims(), [&](int64_t k, std::string& text) {
    for (const char byte : texts[k]) {
      if (is_replaced[static_cast<uint8_t>(byte)]) {
        text += call.strings[1];
      } else {
        text += byte;
      }
    }
  });
}

void join_strings(const LibraryCall& call, Inputs inputs, Outputs outputs) {
  const std::span<const int64_t> dims = inputs[0].dims();
  const Texts texts(inputs[0]);
  write_strings(outputs[0], dims.first(dims.size() - 1), [&](int64_t k, std::string& text) {
    for (int64_t part = 0; part < dims.back(); ++part) {
      if (part > 0) text += call.strings[0];
      text += texts[k * dims.back() + part];
    }
  });
}

void split_strings(const LibraryCall& call, Inputs inputs, Outputs outputs) {
  const Splitter splitter{Texts(inputs[1])[0], call.ints[0], call.ints[1] != 0, call.ints[2] != 0};
  const Texts texts(inputs[0]);
  TextWriter writer;
  std::vector<std::string_view> parts;
  std::vector<int64_t> indices;
  int64_t most = 0;
  for (int64_t row = 0; row < inputs[0].size(); ++row) {
    parts.clear();
    splitter.split(texts[row], parts);
    for (int64_t k = 0; k < std::ssize(parts); ++k) {
      indices.push_back(row);
      indices.push_back(k);
      writer.add(parts[k]);
    }
    most = std::max<int64_t>(most, std::ssize(parts));
  }
  outputs[0].reset(DType::I64, std::array<int64_t, 2>{writer.size(), 2});
  std::ranges::copy(indices, outputs[0].as<int64_t>().begin());
  writer.finish(outputs[1], std::array{writer.size()});
  outputs[2] = Tensor::of_ints(DType::I64, {2}, std::array{inputs[0].size(), most});
}

Tasks split_strings_tasks(const LibraryCall& /*call*/, InputShapes /*shapes*/) {
  return {.row_axes = 1,
          .whole_inputs = {1},
          .joins = {Join::SparseIndices, Join::Concatenate, Join::DenseShape},
          .row_ns = 300};  // A guess, for a sentence.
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
  const bool is_plain = format == "%lld";
  const Integers integers(x);
  write_strings(outputs[0], x.dims(), [&](int64_t k, std::string& text) {
    if (x.dtype() == DType::Bool) {
      text += integers[k] != 0 ? "true" : "false";
    } else if (is_plain) {
      print_plainly(integers[k], text);
    } else if (is_float(x.dtype())) {
      print_number(format, x.float_at(k), text);
    } else {
      print_number(format, static_cast<long long>(integers[k]), text);
    }
  });
}

void parse_numbers(const LibraryCall& call, Inputs inputs, Outputs outputs) {
  const auto dtype = static_cast<DType>(call.ints[0]);
  outputs[0].reset(dtype, inputs[0].dims());
  const Texts texts(inputs[0]);
  for (int64_t k = 0; k < inputs[0].size(); ++k) {
    const std::optional<Scalar> number = parse_number(texts[k], dtype);
    if (!number) {
      throw UserError(cat(quote(texts[k]), " at position ", k, " is not a number of type ", dtype),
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
