// Compiles a model, runs it on two rows of zeros, and prints its first output.
//
//     cmake -S examples/cpp -B build-example && cmake --build build-example
//     build-example/score examples/ranker/model.pb

#include <algorithm>
#include <iostream>
#include <tilewright/tilewright.hpp>

int main(int argc, char** argv) try {
  constexpr int64_t kRows = 2;
  constexpr size_t kLargestElement = 16;
  const tilewright::Model model(argc > 1 ? argv[1] : "model.pb", "threads = 2");

  std::vector<tilewright::Tensor> inputs = model.inputs();
  std::vector<std::vector<char>> zeros;
  for (tilewright::Tensor& input : inputs) {
    std::replace(input.shape.begin(), input.shape.end(), int64_t{-1}, kRows);
    input.elements = zeros.emplace_back(input.size() * kLargestElement).data();
  }

  const tilewright::Results results = model.run(inputs);
  const tilewright::Tensor output = results[model.outputs().front().name];
  std::cout << output.name << ':';
  for (size_t i = 0; i < output.size(); ++i) std::cout << ' ' << output.data<float>()[i];
  std::cout << '\n';
} catch (const tilewright::Error& error) {
  std::cerr << "error: " << error.what() << '\n';
  return error.status();
}
