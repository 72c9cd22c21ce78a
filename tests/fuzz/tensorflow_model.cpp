// Imports the bytes as a TensorFlow model, in binary and in text format. What is accepted must be a
// valid graph. Seed it with tests/bad-inputs and tests/traps.

#include "base/error.h"
#include "base/strings.h"
#include "graph/verify.h"
#include "import/tensorflow/source.h"

namespace tw {
namespace {

void import_tensorflow(const MappedFile& file, bool as_text) {
  const StringScope scope;
  try {
    const std::unique_ptr<ModelSource> source =
        as_text ? tf::open_text(file) : tf::open_binary(file);
    ImportRequest request;
    for (const DeclaredTensor& input : source->summarize(request).inputs) {
      request.feeds.push_back({input.name, DType::F32, input.dims.value_or(Dims{-1, 2})});
    }
    verify(source->import(request).graph);
  } catch (const UserError&) {
    return;
  }
}

}  // namespace
}  // namespace tw

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const tw::MappedFile file{"fuzz/model", {reinterpret_cast<const char*>(data), size}, nullptr};
  tw::import_tensorflow(file, false);
  tw::import_tensorflow(file, true);
  return 0;
}
