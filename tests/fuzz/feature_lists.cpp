// Reads the bytes as a tf.train.SequenceExample, whose lists 'a' to 'd' have each type and kind.

#include "library/feature_lists.h"

#include <array>

#include "base/error.h"
#include "base/strings.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using tw::DType;
  const tw::StringScope scope;
  tw::LibraryCall call{.strings = {"a", "b", "c", "d"}};
  for (const DType dtype : {DType::I64, DType::F32, DType::String})
    call.ints.insert(call.ints.end(), {static_cast<int64_t>(dtype), -1, 0});
  call.ints.insert(call.ints.end(), {static_cast<int64_t>(DType::I64), 2, 0});
  const std::string_view record(reinterpret_cast<const char*>(data), size);
  const std::array inputs = {tw::string_tensor({2}, std::array{record, record})};
  std::array<tw::Tensor, 12> outputs;
  try {
    tw::library::parse_feature_lists(call, inputs, outputs);
  } catch (const tw::UserError&) {
    return 0;
  }
  for (size_t k = 0; k < outputs.size(); k += 3) {
    int64_t values = 0;
    for (const int64_t length : outputs[k + 1].to_ints()) values += length;
    TW_ASSERT(outputs[k].int_at(2) == outputs[k + 1].size() && values == outputs[k + 2].size());
  }
  return 0;
}
