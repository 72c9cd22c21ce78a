// Whether an optional has a value is known when compiling: it is then bound to that value itself.

#include "import/onnx/operators/common.h"

namespace tw::onnx {
namespace {

std::vector<Binding> wrap_in_optional(Call& call) {
  call.ignore({"type"});
  return {call.has_input(0) ? call.binding(0) : Binding{.is_empty_optional = true}};
}

Value optional_has_element(Call& call) {
  if (call.has_input(0)) (void)call.binding(0);
  return ops::scalar(call.builder(), DType::Bool, call.has_input(0) ? 1 : 0);
}

std::vector<Binding> optional_get_element(Call& call) {
  if (!call.has_input(0)) call.builder().reject("its optional is empty", "feed the optional input");
  return {call.binding(0)};
}

}  // namespace

OperatorTable optional_operators() {
  return {
      {"Optional", wrap_in_optional},
      {"OptionalGetElement", optional_get_element},
      {"OptionalHasElement", optional_has_element},
  };
}

}  // namespace tw::onnx
