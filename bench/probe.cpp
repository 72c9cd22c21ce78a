// Measures what this machine can do, and prints it as JSON.
//
//     probe THREADS         the FMA peak, and a compiled product with bias and ReLU, in GFLOP/s
//     probe THREADS BYTES   the bandwidth of reading that much memory again and again, in GB/s

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdio>
#include <random>
#include <thread>

#include "api/devices.h"
#include "api/sample_inputs.h"
#include "ops/matmul.h"

namespace tw {
namespace {

#if defined(__AVX512F__)
constexpr int kLanes = 16;
#elif defined(__AVX__)
constexpr int kLanes = 8;
#else
constexpr int kLanes = 4;
#endif
using Lanes [[gnu::vector_size(kLanes * sizeof(float))]] = float;

/// Enough independent sums to hide the latency of every FMA unit, and few enough for the registers.
#if defined(__aarch64__)
constexpr int kChains = 24;
#else
constexpr int kChains = 12;
#endif

constexpr int kRounds = 9;
constexpr double kRoundSeconds = 0.05;

/// Results go here, so that the compiler cannot drop the work.
std::atomic<float> sink;

double now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

/// Calls `work(thread)` on all threads for a round. It returns the units that it did, and this
/// returns billions of units a second.
double rate_on_threads(int threads, FunctionRef<double(int)> work) {
  std::atomic<double> units = 0;
  std::atomic<int> arrived = 0;
  const auto worker = [&](int thread) {
    ++arrived;
    while (arrived < threads) std::this_thread::yield();
    const double start = now();
    double done = 0;
    while (now() - start < kRoundSeconds) done += work(thread);
    units += done;
    return now() - start;
  };
  std::vector<std::thread> others;
  for (int thread = 1; thread < threads; ++thread) others.emplace_back(worker, thread);
  const double seconds = worker(0);
  for (std::thread& other : others) other.join();
  return units / seconds / 1e9;
}

double multiply_and_add() {
  constexpr int kSteps = 100'000;
  const Lanes factor = Lanes{} + std::min(sink.load(), 0.5F) * 1e-9F + 0.5F;
  Lanes sums[kChains];
  for (int i = 0; i < kChains; ++i) sums[i] = factor + static_cast<float>(i);
  for (int step = 0; step < kSteps; ++step) {
#pragma GCC unroll 24
    for (Lanes& sum : sums) sum = sum * factor + factor;
  }
  Lanes total{};
  for (const Lanes& sum : sums) total += sum;
  for (int lane = 0; lane < kLanes; ++lane) sink = total[lane];
  return 2.0 * kSteps * kChains * kLanes;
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
    executable_ = make_executable(builder.finish(), {.compile = {.threads = threads}});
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
    peak = std::max(peak, rate_on_threads(threads, [](int) { return multiply_and_add(); }));
    product = std::max(product, layer.gflops());
    std::this_thread::sleep_for(std::chrono::milliseconds(20));  // Lets its workers fall asleep.
  }
  std::printf("{\"fma_gflops\": %.1f, \"product_gflops\": %.1f}\n", peak, product);
}

void probe_bandwidth(int threads, int64_t bytes) {
  constexpr int64_t kStreams = 8;
  const int64_t steps = std::max<int64_t>(bytes / threads / kStreams / int64_t{sizeof(Lanes)}, 256);
  const Tensor memory = Tensor::zeros(DType::F32, {threads, steps, kStreams, kLanes});
  const auto read_share = [&](int thread) {
    const Lanes* next = reinterpret_cast<const Lanes*>(memory.data()) + thread * steps * kStreams;
    Lanes sums[kStreams] = {};
    for (int64_t step = 0; step < steps; ++step) {
#pragma GCC unroll 8
      for (Lanes& sum : sums) sum += *next++;
    }
    Lanes total{};
    for (const Lanes& sum : sums) total += sum;
    if (total[0] != 0) sink = total[1];
    return static_cast<double>(memory.bytes()) / threads;
  };
  double best = 0;
  for (int round = 0; round < kRounds; ++round)
    best = std::max(best, rate_on_threads(threads, read_share));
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
