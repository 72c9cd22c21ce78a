// Gives the bytes to the library functions that read text. The first line is a separator, and the
// rest is the text.

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/strings.h"
#include "library/hashing.h"

namespace tw {
namespace {

using Tensors = std::vector<Tensor>;

Tensors results_of(const LibraryCall& call, const Tensors& inputs, int count = 1) {
  Tensors outputs(count);
  find_library_function(call.function)(call, inputs, outputs);
  return outputs;
}

Tensor one_string(std::string_view text) { return string_tensor({1}, std::span(&text, 1)); }

/// Each part is found in a table of all of them, at the first that equals it.
void check_lookups(const Tensor& parts) {
  const Tensor found = results_of({"find_keys"}, {parts, library::index_keys(parts), parts})[0];
  const Tensors distinct = results_of({"unique", {0}}, {parts}, 3);
  for (int64_t k = 0; k < parts.size(); ++k) {
    TW_ASSERT(string_at(parts, found.int_at(k)) == string_at(parts, k));
    TW_ASSERT(distinct[0].int_at(distinct[1].int_at(k)) == found.int_at(k));
  }
}

void check_splits(std::string_view text, std::string_view separator) {
  for (const Dims& settings : {Dims{-1, 0, 0}, Dims{2, 0, 0}, Dims{-1, 0, 1}, Dims{-1, 1, 1}}) {
    const Tensor parts =
        results_of({"split_strings", settings}, {one_string(text), one_string(separator)}, 3)[1];
    check_lookups(parts);
    if (separator.empty() || settings[2] != 0) continue;
    const LibraryCall join{"join_strings", {}, {}, {std::string(separator)}};
    TW_ASSERT(string_at(results_of(join, {parts})[0], 0) == text);
  }
}

/// A number that is accepted is read alike once it has been printed.
void check_number(std::string_view text, DType dtype) {
  const LibraryCall parse{"parse_numbers", {static_cast<int64_t>(dtype)}};
  Tensors number;
  try {
    number = results_of(parse, {one_string(text)});
  } catch (const UserError&) {
    return;
  }
  const LibraryCall print{"format_numbers", {0, -1, is_float(dtype) ? 17 : -1, 'g'}};
  const Tensors printed = results_of(print, number);
  const Tensors again = results_of(print, results_of(parse, printed));
  TW_ASSERT(string_at(again[0], 0) == string_at(printed[0], 0));
}

void fuzz_text(std::string_view bytes) {
  const StringScope scope;
  const size_t line = bytes.find('\n');
  const std::string separator(bytes.substr(0, line == std::string_view::npos ? 0 : line));
  const std::string_view text = bytes.substr(line + 1);
  check_splits(text, separator);
  for (const DType dtype : {DType::F16, DType::F32, DType::F64, DType::I32, DType::I64, DType::U64})
    check_number(text, dtype);
  for (const LibraryCall& call :
       {LibraryCall{"change_case", {1}}, LibraryCall{"fingerprint"},
        LibraryCall{"murmur_hash", {1}}, LibraryCall{"replace_bytes", {}, {}, {separator, "<>"}},
        LibraryCall{"sip_hash", {1, 2}}, LibraryCall{"string_lengths", {1}},
        LibraryCall{"strip_strings"}})
    TW_ASSERT(results_of(call, {one_string(text)})[0].dims() == Dims{1});
}

}  // namespace
}  // namespace tw

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  tw::fuzz_text({reinterpret_cast<const char*>(data), size});
  return 0;
}
