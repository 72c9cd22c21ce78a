// Prints the logits of tokens 2, 3, 4 and again 3 of a tiny decoder, twice: from the default state,
// and from one that holds only the keys while the values are fed back by hand.

#include <tilewright/tilewright.hpp>

#include <cstdio>

namespace {

constexpr int64_t kText[] = {3, 1, 4, 1, 5};

tilewright::Tensor tokens(int64_t begin, int64_t end) {
  return {"input_ids", {1, end - begin}, kText + begin};
}

void print_logits(const tilewright::Results& results) {
  const tilewright::Tensor logits = results["logits"];
  for (size_t i = 0; i < logits.size(); ++i) std::printf("%f ", logits.data<float>()[i]);
  std::printf("\n");
}

void with_default_state(const tilewright::Model& model) {
  tilewright::State state = model.new_state();
  print_logits(model.run({tokens(0, 3)}, state, 1));
  print_logits(model.run({tokens(3, 4)}, state));
  tilewright::State branch = state.copy();
  state.rewind(1);
  print_logits(model.run({tokens(4, 5)}, branch));
  print_logits(model.run({tokens(3, 4)}, state));
}

bool with_keys_alone(const tilewright::Model& model) {
  tilewright::State state = model.new_state({{"past_key_values.0.key", "present.0.key"}});
  const auto step = [&](int64_t begin, int64_t end, const void* values) {
    const tilewright::Tensor past("past_key_values.0.value", {1, 2, begin, 16}, TILEWRIGHT_FLOAT32,
                                  values);
    tilewright::Results results = model.run({tokens(begin, end), past}, state, 1);
    print_logits(results);
    return results;
  };
  const tilewright::Results prompt = step(0, 3, nullptr);
  const tilewright::Results next = step(3, 4, prompt["present.0.value"].elements);
  step(4, 5, next["present.0.value"].elements);
  state.rewind(2);
  step(3, 4, prompt["present.0.value"].elements);
  return state.length() == 4 && state.tensors()["past_key_values.0.key"].shape[2] == 4;
}

}  // namespace

int main(int /*argc*/, char** argv) {
  const tilewright::Model model(argv[1]);
  with_default_state(model);
  return with_keys_alone(model) ? 0 : 1;
}
