// Reads the bytes as a checkpoint's index, and as its shard. Seed it with `variables.index` files.

#include "import/tensorflow/checkpoint.h"

#include "base/error.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const tw::MappedFile file{"fuzz", {reinterpret_cast<const char*>(data), size}, nullptr};
  try {
    const tw::tf::Checkpoint checkpoint(file, [&](const std::string&) { return file; });
    for (const char* name : {"a", "b", "_CHECKPOINTABLE_OBJECT_GRAPH"})
      (void)checkpoint.read(name, "");
    (void)checkpoint.read("a", file.bytes.substr(0, 32));
  } catch (const tw::UserError&) {
    return 0;
  }
  return 0;
}
