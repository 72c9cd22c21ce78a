#include <gtest/gtest.h>
#include <malloc.h>

#include <algorithm>
#include <cstdlib>
#include <thread>

#include "base/error.h"
#include "benchmark/sample_inputs.h"
#include "load/full_toolchain.h"
#include "model/model.h"
#include "support/random.h"
#include "tensor_files/tensor_files.h"

namespace tw {
namespace {

/// No test in this executable may use the user's compile cache.
[[maybe_unused]] const int kCacheTurnedOff = setenv("TILEWRIGHT_CACHE_MB", "0", 1);

struct TrafficCase {
  std::string model, inputs, expected;
  std::string spoilt_input;
  bool is_index = false;  ///< Whether a kernel checks that input's values.
  Dims batches;
};

std::vector<NamedTensor> tensors_at(const std::string& path) {
  return read_tensors(map_file(TILEWRIGHT_ROOT + path), {}, nullptr);
}

/// Requests that repeat the rows of a case, some of them spoilt.
class Traffic {
 public:
  explicit Traffic(const TrafficCase& of)
      : case_(of),
        model_(TILEWRIGHT_ROOT + of.model, {.compile = {.threads = 2}}, full_toolchain()),
        rows_(tensors_at(of.inputs)),
        expected_(tensors_at(of.expected)[0].tensor),
        entry_(model_.entry_point(names_in(rows_))) {
    for (const int64_t batch : of.batches) {
      std::vector<Tensor>& request = requests_.emplace_back(in_order_of(*entry_, rows_));
      for (Tensor& input : request) input = repeat_rows(input, batch);
    }
  }

  /// From eight threads at once.
  void send(int64_t requests) {
    constexpr int kCallers = 8;
    std::vector<std::jthread> callers;
    for (int caller = 0; caller < kCallers; ++caller)
      callers.emplace_back(&Traffic::call, this, requests / kCallers, ++seed_);
  }

 private:
  void call(int64_t count, uint64_t seed) const {
    test::Random random(seed);
    std::vector<Tensor> outputs;
    for (int64_t i = 0; i < count; ++i) {
      const std::vector<Tensor>& request = requests_[random.below(std::ssize(requests_))];
      if (random.one_in(16)) {
        ASSERT_THROW(entry_->run(spoilt(request, random), outputs), UserError);
        continue;
      }
      entry_->run(request, outputs);
      ASSERT_EQ(outputs[0].size(), request[0].dims()[0] * expected_.size() / expected_.dims()[0]);
      for (int64_t k = 0; k < outputs[0].size(); ++k)
        ASSERT_NEAR(outputs[0].float_at(k), expected_.float_at(k % expected_.size()), 1e-5);
    }
  }

  /// It fails inside a kernel, in the check of shapes, or in an attempt to specialise.
  std::vector<Tensor> spoilt(std::vector<Tensor> request, test::Random& random) const {
    const auto& inputs = entry_->inputs();
    Tensor& ids = request[std::ranges::find(inputs, case_.spoilt_input, &DeclaredTensor::name) -
                          inputs.begin()];
    const int64_t batch = ids.dims()[0];
    if (batch > 1 && random.one_in(16)) {
      ids = repeat_rows(ids, batch + 1);
    } else if (!case_.is_index || random.one_in(2)) {
      ids = ids.reshaped({1, 1, 1, ids.size()});
    } else {
      ids = ids.clone();
      ids.set(random.below(ids.size()), Scalar::of_int(-1'000'000'000));
    }
    return request;
  }

  TrafficCase case_;
  Model model_;
  std::vector<NamedTensor> rows_;
  Tensor expected_;
  std::shared_ptr<EntryPoint> entry_;
  std::vector<std::vector<Tensor>> requests_;
  uint64_t seed_ = 0;
};

int64_t heap_in_use() {
  const struct mallinfo2 heap = mallinfo2();
  return static_cast<int64_t>(heap.uordblks + heap.hblkhd);
}

/// TILEWRIGHT_TEST_REQUESTS makes the run longer.
void expect_right_answers_in_flat_memory(const TrafficCase& of) {
  const char* const given = std::getenv("TILEWRIGHT_TEST_REQUESTS");
  const int64_t requests = given != nullptr ? std::atoll(given) : 4000;
  Traffic traffic(of);
  traffic.send(requests / 5);
  const int64_t warm = heap_in_use();
  traffic.send(requests - requests / 5);
  // Up to eight arenas come and go, as failed requests drop theirs.
  constexpr int64_t kSlack = int64_t{8} << 20;
  EXPECT_LT(heap_in_use(), warm + kSlack);
  std::printf("heap: %ld kB after a fifth, %ld kB at the end\n", warm >> 10, heap_in_use() >> 10);
}

TEST(ManyCallers, ShareTheDemoModel) {
  expect_right_answers_in_flat_memory({"/examples/ranker/model.pb",
                                       "/examples/ranker/inputs_b4.npz",
                                       "/examples/ranker/expected_b4.npz",
                                       "user/field_0",
                                       false,
                                       {1, 2, 3, 4, 5, 7, 8, 16, 33, 100}});
}

TEST(ManyCallers, ShareAModelWhoseKernelsFail) {
  expect_right_answers_in_flat_memory({"/tests/bad-inputs/good.pb",
                                       "/tests/bad-inputs/inputs-good.npz",
                                       "/tests/bad-inputs/expected-good.npz",
                                       "ids",
                                       true,
                                       {1, 2, 3, 7, 16, 100, 1000, 4000}});
}

}  // namespace
}  // namespace tw
