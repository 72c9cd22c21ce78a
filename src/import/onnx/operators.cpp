#include "import/onnx/operators.h"

#include <map>

#include "import/onnx/source.h"

namespace tw::onnx {
namespace {

const std::map<std::string_view, Converter>& all_converters() {
  static const auto converters = [] {
    std::map<std::string_view, Converter> merged;
    for (const auto table :
         {elementwise_operators, shape_operators,           indexing_operators,
          reduction_operators,   linear_operators,          normalization_operators,
          convolution_operators, image_operators,           signal_operators,
          quantized_operators,   block_quantized_operators, attention_operators,
          recurrent_operators,   control_flow_operators,    sequence_operators,
          classical_operators,   encoder_operators,         support_vector_operators,
          string_operators,      random_operators,          optional_operators}) {
      for (const auto& [name, converter] : table()) {
        TW_ASSERT(merged.emplace(name, converter).second, name, " has two converters");
      }
    }
    return merged;
  }();
  return converters;
}

}  // namespace

std::string qualified_name(std::string_view domain, std::string_view op) {
  return domain.empty() ? cat(op) : cat(domain, '.', op);
}

const Converter* find_converter(std::string_view domain, std::string_view op) {
  const auto found = all_converters().find(qualified_name(domain, op));
  return found == all_converters().end() ? nullptr : &found->second;
}

std::vector<std::string> supported_operators() {
  std::vector<std::string> names;
  for (const auto& [name, converter] : all_converters()) names.emplace_back(name);
  return names;
}

}  // namespace tw::onnx
