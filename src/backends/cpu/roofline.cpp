#include "backends/cpu/roofline.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <latch>
#include <thread>
#include <vector>

#include "base/function_ref.h"
#include "base/tensor.h"
#include "base/trace.h"

namespace tw {
namespace {

/// Enough independent sums to hide the latency of every FMA unit, and few enough for the registers.
#if defined(__aarch64__)
constexpr int kAccumulators = 24;
#else
constexpr int kAccumulators = 12;
#endif
constexpr int kLoadsPerStep = 8;
constexpr int64_t kWidestStep = int64_t{kLoadsPerStep} * 64;

/// Results go here, so that the compiler cannot drop the work.
std::atomic<float> sink;

using Floats4 [[gnu::vector_size(16)]] = float;
using Floats8 [[gnu::vector_size(32)]] = float;
using Floats16 [[gnu::vector_size(64)]] = float;

template <typename Vector, int kCount>
[[gnu::always_inline]] inline void keep(const Vector (&sums)[kCount]) {
  Vector total{};
#pragma GCC unroll 24
  for (const Vector& sum : sums) total += sum;
  float all = 0;
  for (size_t lane = 0; lane < sizeof(Vector) / sizeof(float); ++lane) all += total[lane];
  if (all != 0) sink.store(all, std::memory_order_relaxed);
}

/// Returns the FLOPs that it did.
template <typename Vector>
[[gnu::always_inline]] inline double multiply_and_add() {
  constexpr int kSteps = 20'000;
  const Vector factor = Vector{} + std::min(sink.load(), 0.5F) * 1e-9F + 0.5F;
  Vector sums[kAccumulators];
#pragma GCC unroll 24
  for (int i = 0; i < kAccumulators; ++i) sums[i] = factor + static_cast<float>(i);
  for (int step = 0; step < kSteps; ++step) {
#pragma GCC unroll 24
    for (Vector& sum : sums) sum = sum * factor + factor;
  }
  keep(sums);
  return 2.0 * kSteps * kAccumulators * sizeof(Vector) / sizeof(float);
}

template <typename Vector>
[[gnu::always_inline]] inline void read_all(std::span<const std::byte> memory) {
  const auto* next = reinterpret_cast<const Vector*>(memory.data());
  Vector sums[kLoadsPerStep] = {};
  for (size_t steps = memory.size() / sizeof sums; steps > 0; --steps) {
#pragma GCC unroll 8
    for (Vector& sum : sums) sum += *next++;
  }
  keep(sums);
}

struct ProbeLoops {
  double (*multiply)() = multiply_and_add<Floats4>;
  void (*read)(std::span<const std::byte>) = read_all<Floats4>;
};

#if defined(__x86_64__)
[[gnu::target("avx2,fma")]] double multiply_8() { return multiply_and_add<Floats8>(); }
[[gnu::target("avx512f")]] double multiply_16() { return multiply_and_add<Floats16>(); }
[[gnu::target("avx2")]] void read_8(std::span<const std::byte> all) { read_all<Floats8>(all); }
[[gnu::target("avx512f")]] void read_16(std::span<const std::byte> all) { read_all<Floats16>(all); }
#endif

ProbeLoops loops_for([[maybe_unused]] const Target& target) {
#if defined(__x86_64__)
  if (target.float_lanes() == 16) return {multiply_16, read_16};
  if (target.float_lanes() == 8) return {multiply_8, read_8};
#endif
  return {};
}

/// `work(thread)` returns the units that it did, and this returns billions of units a second.
/// Each thread takes the median of many brief windows, so losing its core now and then is harmless.
double rate_on_threads(int threads, double seconds, FunctionRef<double(int)> work) {
  constexpr int64_t kWindowNs = 100'000;  // A guess.
  std::atomic<double> total = 0;
  std::latch started(threads);
  const auto worker = [&](int thread) {
    started.arrive_and_wait();
    std::vector<double> rates;
    int64_t now_ns = Trace::now_ns();
    for (const int64_t end_ns = now_ns + std::llround(seconds * 1e9); now_ns <= end_ns;) {
      const int64_t start_ns = now_ns;
      double units = 0;
      for (; now_ns - start_ns < kWindowNs; now_ns = Trace::now_ns()) units += work(thread);
      rates.push_back(units / static_cast<double>(now_ns - start_ns));
    }
    std::ranges::sort(rates);
    total += rates[rates.size() / 2];
  };
  std::vector<std::thread> others;
  for (int thread = 1; thread < threads; ++thread) others.emplace_back(worker, thread);
  worker(0);
  for (std::thread& other : others) other.join();
  return total;
}

}  // namespace

double measure_peak_gflops(const Target& target, int threads, double seconds) {
  const ProbeLoops loops = loops_for(target);
  return rate_on_threads(threads, seconds, [&](int) { return loops.multiply(); });
}

double measure_gb_per_s(const Target& target, int threads, int64_t bytes, double seconds) {
  // A shorter read would mostly time the clock.
  const int64_t share = std::max<int64_t>(bytes / threads / kWidestStep, 128) * kWidestStep;
  const Tensor memory = Tensor::zeros(DType::U8, {threads, share});
  const ProbeLoops loops = loops_for(target);
  return rate_on_threads(threads, seconds, [&](int thread) {
    loops.read(memory.as<std::byte>().subspan(thread * share, share));
    return static_cast<double>(share);
  });
}

Roofline measure_cpu_roofline(const Target& target, int workers, int64_t footprint) {
  // Guesses.
  constexpr int kProbedRounds = 5;
  constexpr double kProbedSeconds = 0.02;
  const int64_t cached = workers * target.private_bytes / 2;
  // A neighbour, or a virtual machine's host, can only slow a round down, so the best counts.
  Roofline best;
  for (int round = 0; round < kProbedRounds; ++round) {
    const double peak = measure_peak_gflops(target, workers, kProbedSeconds);
    const double cache = measure_gb_per_s(target, workers, cached, kProbedSeconds);
    const double memory =
        footprint > cached ? measure_gb_per_s(target, workers, footprint, kProbedSeconds) : cache;
    best = {std::max(best.peak_gflops, peak), std::max({best.cache_gb_per_s, cache, memory}),
            std::max(best.memory_gb_per_s, memory)};
  }
  return best;
}

}  // namespace tw
