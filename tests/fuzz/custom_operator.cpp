// Parses the bytes as custom operators, and applies each to a few small tensors. What is accepted
// must be a valid graph. Seed it with examples/custom_operators.

#include "base/error.h"
#include "custom/instantiate.h"
#include "custom/syntax.h"
#include "graph/verify.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace tw;
  try {
    const std::string text(reinterpret_cast<const char*>(data), size);
    for (const custom::Definition& definition : custom::parse_definitions({"fuzz", text})) {
      Builder builder;
      builder.set_origin("node", "Op");
      std::vector<Value> inputs = {builder.input("image", {DType::F32, {symbol("N"), 5, 6, 3}}),
                                   builder.input("filter", {DType::F32, {3, 3, 3, 1}}),
                                   builder.input("ids", {DType::I32, {4}})};
      inputs.resize(definition.parameters.size());
      const custom::NodeView node{
          inputs, {{"strides", {true, {1, 2, 2, 1}}}, {"padding", {.texts = {"SAME"}}}}};
      builder.output("y", custom::instantiate(definition, node, builder)[0]);
      verify(builder.finish());
    }
  } catch (const UserError&) {
    return 0;
  }
  return 0;
}
