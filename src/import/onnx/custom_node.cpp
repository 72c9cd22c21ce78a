#include "import/onnx/custom_node.h"

namespace tw::onnx {

std::vector<Binding> convert_custom(const custom::Definition& definition,
                                    const Attributes& attributes,
                                    const std::vector<Binding>& inputs, Builder& builder) {
  Values tensors;
  for (const Binding& input : inputs) {
    if (input.sequence) builder.fail("a custom operator cannot take a sequence", "pass it tensors");
    tensors.push_back(input.tensor);
  }
  custom::NodeView view{tensors};
  for (const auto& [name, attribute] : attributes) {
    custom::Attribute& value = view.attributes[std::string(name)];
    value.is_list = attribute->kind >= Attribute::Kind::Floats;
    value.numbers.assign(attribute->ints.begin(), attribute->ints.end());
    for (const float real : attribute->floats) value.numbers.push_back(custom::as_written(real));
    value.texts.assign(attribute->strings.begin(), attribute->strings.end());
    view.significant.emplace_back(name);
  }
  std::vector<Binding> results;
  for (const Value result : custom::instantiate(definition, view, builder))
    results.push_back({result});
  return results;
}

}  // namespace tw::onnx
