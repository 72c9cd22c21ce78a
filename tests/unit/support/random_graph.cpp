#include "support/random_graph.h"

#include <cmath>

#include "expr/index.h"
#include "expr/sizes.h"
#include "expr/traverse.h"
#include "graph/text_form.h"
#include "support/sampler.h"

namespace tw::test {
namespace {

/// Whether later steps can build on `value` and stay quick to interpret.
bool is_manageable(const Sampler& sampler, Value value) {
  constexpr int64_t kTypicalSize = 8;
  const Expr count =
      replace_symbols(product(value.shape()), [](Expr) { return Expr(kTypicalSize); });
  return value.rank() <= 5 && Sizes()(count) <= (sampler.large ? 40000 : 8000);
}

std::vector<Tensor> random_request(Sampler& sampler, const Graph& graph, int64_t batch) {
  Random& random = sampler.random;
  Sizes sizes;
  sizes.set(symbol("N"), batch);
  sizes.set(symbol("T"), random.pick({0, 1, 3, 8, 21}));
  std::vector<Tensor> inputs;
  for (const ValueId input : graph.inputs()) {
    const TensorType& type = graph.type(input);
    Tensor& tensor = inputs.emplace_back(random.tensor(type.dtype, sizes(type.shape), 2));
    if (sampler.with_nans && is_float(type.dtype) && tensor.size() > 0)
      tensor.set(random.below(tensor.size()), Scalar::of_float(NAN));
  }
  return inputs;
}

}  // namespace

RandomModel random_model(uint64_t seed) {
  std::vector<Step> steps = operator_steps();
  for (const std::vector<Step>& more : {layer_steps(), irregular_steps()})
    steps.insert(steps.end(), more.begin(), more.end());

  Sampler sampler(seed);
  Random& random = sampler.random;
  std::vector<Item>& pool = sampler.pool;
  pool.push_back(sampler.input(DType::F32, sampler.random_shape()));
  for (int64_t left = random.between(2, 12); left > 0; --left) {
    const Item item = steps[random.below(std::ssize(steps))](sampler);
    if (is_manageable(sampler, item.value)) pool.push_back(item);
  }
  for (size_t i = 0; i < pool.size(); ++i) {
    if (i + 1 == pool.size() || random.one_in(4))
      sampler.builder.output(cat('y', i), pool[i].value);
  }

  RandomModel model{sampler.builder.finish(), {}};
  for (const int64_t batch : {random.between(0, 1), random.between(2, 9), random.between(10, 70)}) {
    model.requests.push_back(random_request(sampler, model.graph, batch));
  }
  return model;
}

std::string brief_text(const Graph& graph) {
  return print_graph(graph, {.max_elements = 8, .origins = false});
}

}  // namespace tw::test
