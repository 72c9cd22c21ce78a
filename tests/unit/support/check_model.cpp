#include "support/check_model.h"

#include "graph/text_form.h"
#include "support/compare.h"
#include "support/random.h"

namespace tw::test {

void expect_interpreters_results(Executable& executable, const RandomModel& model,
                                 double tolerance) {
  Tensors outputs;
  for (const Tensors& request : model.requests) {
    ASSERT_NO_THROW(executable.run(request, outputs));
    ASSERT_TRUE(same_results(interpret(model.graph, request), outputs, tolerance));
  }
}

RandomModel model_of(const char* text, std::initializer_list<int64_t> sizes) {
  RandomModel model{parse_graph(text)};
  Random random(1);
  for (const int64_t size : sizes) {
    Tensors& request = model.requests.emplace_back();
    for (const ValueId input : model.graph.inputs()) {
      Dims dims;
      for (const Expr axis : model.graph.type(input).shape)
        dims.push_back(axis.as_int().value_or(size));
      request.push_back(random.tensor(DType::F32, dims));
    }
  }
  return model;
}

}  // namespace tw::test
