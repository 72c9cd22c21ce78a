// Imports the bytes as an ONNX model, and reads them as an ONNX tensor. What is accepted must be a
// valid graph. Seed it with tests/bad-inputs and tests/traps.

#include "base/error.h"
#include "base/strings.h"
#include "graph/verify.h"
#include "import/onnx/source.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace tw;
  const MappedFile file{"fuzz/model", {reinterpret_cast<const char*>(data), size}, nullptr};
  const StringScope scope;
  try {
    (void)onnx::read_tensor_file(file);
  } catch (const UserError&) {
    // It may still be a model.
  }
  try {
    const std::unique_ptr<ModelSource> source = onnx::open_model(file);
    (void)source->summarize({});
    verify(source->import({}).graph);
  } catch (const UserError&) {
    return 0;
  }
  return 0;
}
