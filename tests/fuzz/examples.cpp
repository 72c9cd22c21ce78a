// Parses the bytes as a serialised tf.train.Example, and also as each message inside one, so that
// no seeds are needed. What is accepted must be what protozero reads.

#include <array>
#include <protozero/pbf_writer.hpp>

#include "base/error.h"
#include "base/strings.h"
#include "io/protobuf.h"
#include "library/library.h"

namespace tw {
namespace {

constexpr std::array kListTypes = {DType::String, DType::F32, DType::I64};

std::string as_field(uint32_t number, std::string_view content) {
  std::string message;
  protozero::pbf_writer(message).add_bytes(number, content.data(), content.size());
  return message;
}

/// The bytes of each value that the feature "a" has in a list of this number.
std::vector<std::string> values_by_protozero(std::string_view record, uint32_t list_number) {
  std::string_view feature;
  for (const std::string_view features : all_fields(record, 1)) {
    for (const std::string_view entry : all_fields(features, 1)) {
      if (one_field(entry, 1) == "a") feature = one_field(entry, 2);
    }
  }
  std::vector<std::string> values;
  std::vector<float> floats;
  std::vector<int64_t> ints;
  for (const std::string_view list : all_fields(feature, list_number)) {
    for (ProtoReader field(list); field.next();) {
      if (field.number() != 1) continue;
      if (list_number == 1) values.emplace_back(field.bytes());
      if (list_number == 2) field.reals32(floats);
      if (list_number == 3) field.integers(ints);
    }
  }
  for (const float& x : floats) values.emplace_back(reinterpret_cast<const char*>(&x), sizeof x);
  for (const int64_t& x : ints) values.emplace_back(reinterpret_cast<const char*>(&x), sizeof x);
  return values;
}

std::string_view bytes_at(const Tensor& values, int64_t k) {
  if (values.dtype() == DType::String) return string_at(values, k);
  const auto size = static_cast<size_t>(byte_size(values.dtype()));
  return {reinterpret_cast<const char*>(values.data()) + k * size, size};
}

/// `length` is that of a dense feature, or -1.
void check_record(std::string_view record, uint32_t list_number, int64_t length) {
  const StringScope scope;
  const DType dtype = kListTypes[list_number - 1];
  // The record ends its allocation, so that a sanitizer sees any read past it.
  std::vector<Tensor> inputs = {string_tensor({1}, std::span(&record, 1))};
  if (length >= 0) inputs.push_back(Tensor::zeros(dtype, {0}));
  std::vector<Tensor> outputs(length < 0 ? 3 : 1);
  const LibraryCall call{"parse_examples", {static_cast<int64_t>(dtype), length}, {}, {"a"}};
  try {
    find_library_function(call.function)(call, inputs, outputs);
  } catch (const UserError&) {
    return;
  }
  const Tensor& values = outputs[length < 0 ? 1 : 0];
  const std::vector<std::string> expected = values_by_protozero(record, list_number);
  TW_ASSERT(values.size() == std::ssize(expected));
  for (int64_t k = 0; k < values.size(); ++k) TW_ASSERT(bytes_at(values, k) == expected[k]);
  if (length < 0) TW_ASSERT(outputs[2].to_ints() == Dims({1, values.size()}));
}

void fuzz_examples(std::string_view bytes) {
  const auto of_entry = [](std::string_view entry) { return as_field(1, as_field(1, entry)); };
  const auto of_feature = [&](std::string_view feature) {
    return of_entry(as_field(1, "a") + as_field(2, feature));
  };
  for (uint32_t list = 1; list <= kListTypes.size(); ++list) {
    for (const std::string& record :
         {std::string(bytes), as_field(1, bytes), of_entry(bytes), of_feature(bytes),
          of_feature(as_field(list, bytes)), of_feature(as_field(list, as_field(1, bytes)))}) {
      for (const int64_t length : {-1, 2}) check_record(record, list, length);
    }
  }
}

}  // namespace
}  // namespace tw

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  tw::fuzz_examples({reinterpret_cast<const char*>(data), size});
  return 0;
}
