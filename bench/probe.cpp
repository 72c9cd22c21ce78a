// Measures what this machine can do, and prints it as JSON.
//
//     probe THREADS         the FMA peak, and a compiled product with bias and ReLU, in GFLOP/s
//     probe THREADS BYTES   the bandwidth of reading that much memory again and again, in GB/s

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <random>
#include <thread>

#include "backends/cpu/codegen/cpu_target.h"
#include "backends/cpu/roofline.h"
#include "benchmark/sample_inputs.h"
#include "load/full_toolchain.h"
#include "ops/matmul.h"

namespace tw {
namespace {

constexpr int kRounds = 9;
constexpr double kRoundSeconds = 0.05;

double now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

/// relu(x * w + bias), compiled as a model's layer would be.
class DenseLayer {
 public:
  explicit DenseLayer(int threads) {
    std::mt19937_64 random(1);
    const auto sample = [&](const Dims& dims) {
      return sample_tensor({.dtype = DType::F32}, dims, std::nullopt, random);
    };
    Builder builder;
    builder.set_origin("dense", "MatMul");
    const Value x = builder.input("x", {DType::F32, {symbol("N"), kWidth}});
    const Value product = ops::matmul(x, builder.constant(sample({kWidth, kWidth})));
    const Value bias = builder.constant(sample({kWidth}));
    builder.output("y", builder.compute(product.shape(), [&](const Indices& i) {
      return max(product(i[0], i[1]) + bias(i[1]), 0.0);
    }));
    executable_ = full_toolchain().compile(builder.finish(), {.compile = {.threads = threads}});
    inputs_.push_back(sample({kRows, kWidth}));
  }

  /// From the median request of one round.
  double gflops() {
    std::vector<double> times;
    for (const double start = now(); times.size() < 3 || now() - start < kRoundSeconds;) {
      const double before = now();
      executable_->run(inputs_, outputs_);
      times.push_back(now() - before);
    }
    std::ranges::sort(times);
    return 2.0 * kRows * kWidth * kWidth / times[times.size() / 2] / 1e9;
  }

 private:
  static constexpr int64_t kRows = 256;
  static constexpr int64_t kWidth = 512;
  std::unique_ptr<Executable> executable_;
  std::vector<Tensor> inputs_;
  std::vector<Tensor> outputs_;
};

/// Rounds of the two alternate, and the best of each counts.
void probe_arithmetic(int threads) {
  DenseLayer layer(threads);
  double peak = 0;
  double product = 0;
  for (int round = 0; round < kRounds; ++round) {
    peak = std::max(peak, measure_peak_gflops(cpu_target(""), threads, kRoundSeconds));
    product = std::max(product, layer.gflops());
    std::this_thread::sleep_for(std::chrono::milliseconds(20));  // Lets its workers fall asleep.
  }
  std::printf("{\"fma_gflops\": %.1f, \"product_gflops\": %.1f}\n", peak, product);
}

void probe_bandwidth(int threads, int64_t bytes) {
  double best = 0;
  for (int round = 0; round < kRounds; ++round)
    best = std::max(best, measure_gb_per_s(cpu_target(""), threads, bytes, kRoundSeconds));
  std::printf("{\"read_gb_per_s\": %.1f}\n", best);
}

}  // namespace
}  // namespace tw

int main(int argc, char** argv) {
  try {
    const int threads = argc == 2 || argc == 3 ? std::stoi(argv[1]) : 0;
    if (threads < 1) throw std::invalid_argument("usage: probe THREADS [BYTES]");
    argc == 2 ? tw::probe_arithmetic(threads) : tw::probe_bandwidth(threads, std::stoll(argv[2]));
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "error: %s\n", error.what());
    return 2;
  }
}
