// Reads the bytes as a CSV record, as Base64, as raw numbers and as UTF-8.

#include <array>

#include "base/error.h"
#include "base/strings.h"
#include "library/library.h"

namespace {

using tw::DType;
using tw::Tensor;

/// No outputs if the input is refused.
std::vector<Tensor> try_call(const tw::LibraryCall& call, const std::vector<Tensor>& inputs,
                             size_t output_count) {
  std::vector<Tensor> outputs(output_count);
  try {
    tw::find_library_function(call.function)(call, inputs, outputs);
  } catch (const tw::UserError&) {
    outputs.clear();
  }
  return outputs;
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const tw::StringScope scope;
  const std::string_view text(reinterpret_cast<const char*>(data), size);
  const Tensor record = tw::string_tensor({1}, std::array{text});

  const std::vector<Tensor> fields = {record, Tensor::zeros(DType::String, {1}),
                                      Tensor::zeros(DType::F32, {1}), Tensor(DType::I32, {0})};
  for (const tw::Dims& settings : {tw::Dims{1}, {0}, {1, 0, 2, 5}})
    (void)try_call({"decode_csv", settings, {}, {",", "NA"}}, fields, 3);

  (void)try_call({"decode_base64"}, {record}, 1);
  const std::vector<Tensor> encoded = try_call({"encode_base64", {1}}, {record}, 1);
  TW_ASSERT(tw::string_at(try_call({"decode_base64"}, encoded, 1).at(0), 0) == text);

  (void)try_call({"decode_raw", {static_cast<int64_t>(DType::I32), 1}}, {record}, 1);
  (void)try_call({"decode_unicode", {0, 0xFFFD, 1}, {}, {"UTF-8"}}, {record}, 3);
  (void)try_call({"split_tokens", {2}, {}, {""}}, {record}, 2);
  for (const int64_t start : {-3, 2}) {
    const Tensor number = Tensor::of_ints(DType::I64, {1}, std::array{start});
    (void)try_call({"substrings", {1}}, {record, number, number}, 1);
  }
  return 0;
}
