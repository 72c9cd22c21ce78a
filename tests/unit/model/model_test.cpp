#include "model/model.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <thread>

#include "benchmark/sample_inputs.h"
#include "load/full_toolchain.h"
#include "tensor_files/tensor_files.h"

namespace {

std::atomic<int64_t> allocation_count = 0;

}  // namespace

void* operator new(size_t size) {
  ++allocation_count;
  if (void* memory = std::malloc(std::max<size_t>(size, 1))) return memory;
  throw std::bad_alloc();
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t /*size*/) noexcept { std::free(memory); }

namespace tw {
namespace {

constexpr const char* kGoodModel = TILEWRIGHT_ROOT "/tests/bad-inputs/good.pb";
constexpr const char* kRanker = TILEWRIGHT_ROOT "/examples/ranker/model.pb";

std::vector<Tensor> good_request(int64_t dense_rows, int64_t id_rows) {
  std::mt19937_64 random(1);
  return {sample_tensor({.dtype = DType::F32}, {dense_rows, 4}, std::nullopt, random),
          sample_tensor({.dtype = DType::I64}, {id_rows}, 10, random)};
}

TEST(Model, WarmRequestAllocatesNothing) {
  Model model(kRanker, {.compile = {.threads = 2}}, full_toolchain());
  const std::vector<NamedTensor> named =
      read_tensors(map_file(TILEWRIGHT_ROOT "/examples/ranker/inputs_b4.npz"), {}, nullptr);
  const auto entry = model.entry_point(names_in(named));
  const std::vector<Tensor> inputs = in_order_of(*entry, named);
  std::vector<Tensor> outputs;
  entry->run(inputs, outputs);
  const std::byte* const first_address = outputs[0].data();
  const int64_t before = allocation_count;
  for (int i = 0; i < 10; ++i) entry->run(inputs, outputs);
  EXPECT_EQ(allocation_count, before);
  EXPECT_EQ(outputs[0].data(), first_address);
}

TEST(Model, CompilesOnceForEveryBatchAndOnceMoreForABroadcast) {
  Model model(kGoodModel, {}, full_toolchain());
  const auto entry = model.entry_point({"ids", "dense"});
  std::vector<Tensor> outputs;
  const auto general = entry->run(good_request(1, 1), outputs).variant;
  const auto broadcast = entry->run(good_request(1, 6), outputs).variant;
  EXPECT_EQ(outputs[0].dims(), (Dims{6, 3}));
  EXPECT_NE(broadcast, general);
  for (const int64_t rows : {0, 6, 300}) {
    EXPECT_EQ(entry->run(good_request(1, rows), outputs).variant, broadcast);
    EXPECT_EQ(entry->run(good_request(rows, 1), outputs).variant, broadcast);
  }
  for (const int64_t rows : {0, 6, 300}) {
    EXPECT_EQ(entry->run(good_request(rows, rows), outputs).variant, general);
  }
}

/// The axis of this model's sum is an input, so every shape has a program of its own.
constexpr const char* kFedAxisModel = TILEWRIGHT_ROOT "/tests/unit/model/fed_axis.pbtxt";

std::vector<NamedTensor> fed_axis_request(int64_t rows) {
  return {{"x", Tensor::zeros(DType::F32, {rows, 3})},
          {"axis", Tensor::of_ints(DType::I32, {}, Dims{1})}};
}

TEST(Model, KeepsFewSpecialisations) {
  Model model(kFedAxisModel, {.device = "reference"}, full_toolchain());
  const std::weak_ptr<const Variant> oldest = model.compile(fed_axis_request(2));
  EXPECT_FALSE(oldest.expired());
  for (int64_t rows = 3; rows < 40; ++rows)
    EXPECT_EQ(model.run(fed_axis_request(rows))[0].tensor.dims(), Dims{rows});
  EXPECT_TRUE(oldest.expired());
}

TEST(Model, ServesThreadsWhileItSpecialises) {
  Model model(kFedAxisModel, {.compile = {.threads = 2}}, full_toolchain());
  const auto serve = [&](int64_t sizes) {
    for (int64_t i = 0; i < 24; ++i) {
      const int64_t rows = 2 + i % sizes;
      EXPECT_EQ(model.run(fed_axis_request(rows))[0].tensor.dims(), Dims{rows});
    }
  };
  const std::jthread changing(serve, 12);
  const std::jthread also_changing(serve, 12);
  serve(1);
}

TEST(SampleInputs, IndicesAreLimitedByTheirTable) {
  const Graph graph = Model(kGoodModel, {}, full_toolchain()).import().graph;
  EXPECT_EQ(index_limits(graph), (std::vector<std::optional<int64_t>>{std::nullopt, 10}));
}

}  // namespace
}  // namespace tw
