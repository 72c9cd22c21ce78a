// Narrow GEMMs on every dot instruction, against the reference interpreter. Those that this machine
// lacks run as their portable expansions.

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <cstring>

#include "backends/cpu/codegen/cpu_target.h"
#include "backends/cpu/compile_cpu.h"
#include "backends/cpu/run/extensions.h"
#include "backends/cpu/run/machine_code.h"
#include "backends/cpu/self_check.h"
#include "ops/convolution.h"
#include "ops/elementwise.h"
#include "ops/matmul.h"
#include "ops/quantization.h"
#include "runtime/program.h"
#include "support/check_model.h"
#include "support/compare.h"
#include "support/random.h"

namespace tw::test {
namespace {

Target emulating(std::string_view extensions) {
  return cpu_target(cat(this_machine(), extensions, "+emulated"));
}

/// This machine with and without its extensions, its older bases, and every other instruction.
std::vector<Target> narrow_targets() {
  std::vector<Target> targets = {cpu_target(""), cpu_target(this_machine())};
  for (const char* base : {"cpu:x86-64", "cpu:x86-64-v3"}) {
    if (runs_on_this_machine(base)) targets.push_back(cpu_target(base));
  }
  for (const char* extensions : {"", "+avxvnni", "+amx-int8", "+dotprod", "+i8mm"})
    targets.push_back(emulating(extensions));
  return targets;
}

/// All over the type's range, and often at its ends, where a saturating instruction would fail.
Tensor random_levels(Random& random, DType dtype, Dims dims) {
  Tensor tensor(dtype, std::move(dims));
  const int64_t low = lowest(dtype).as_int();
  const int64_t high = highest(dtype).as_int();
  for (int64_t i = 0; i < tensor.size(); ++i)
    tensor.set(
        i, Scalar::of_int(random.one_in(2) ? random.pick({low, high}) : random.between(low, high)));
  return tensor;
}

/// A model under construction, whose one input has an open first size.
struct NarrowModel {
  explicit NarrowModel(uint64_t seed) : random(seed) {}

  Value input(DType dtype, const Dims& sample) {
    Shape shape = {symbol("N")};
    shape.insert(shape.end(), sample.begin(), sample.end());
    for (const int64_t count : sample.size() > 1 ? Dims{1, 3} : Dims{1, 2, 0, 23, 75}) {
      Dims dims = sample;
      dims.insert(dims.begin(), count);
      requests.push_back(
          {is_float(dtype) ? random.tensor(dtype, dims) : random_levels(random, dtype, dims)});
    }
    return builder.input("x", {dtype, shape});
  }
  DType byte_type() { return random.pick({DType::I8, DType::U8}); }
  Value levels(DType dtype, Dims dims) {
    return builder.constant(random_levels(random, dtype, std::move(dims)));
  }
  Value floats(Dims dims) {
    return builder.constant(random.tensor(DType::F32, std::move(dims), 0.01));
  }
  /// Absent, one for the tensor, or one for each of `channels`.
  Value zero_point(DType dtype, int64_t channels = 1) {
    return random.one_in(3) ? Value() : levels(dtype, {random.pick({int64_t{1}, channels})});
  }

  /// Returns the greatest `KernelInfo::speed` of the program.
  double check(Value result, const Target& target, double tolerance, CompileOptions options = {}) {
    setenv("TILEWRIGHT_CHECK_PLANS", "1", 1);
    builder.output("y", result);
    const Graph graph = builder.finish();
    options.threads = random.pick({1, 3});
    options.refinement = random.pick({Refinement::AtOnce, Refinement::WhenRepeated});
    executable = compile_for_cpu(graph, options, target);
    Tensors outputs;
    for (const Tensors& request : requests) {
      executable->run(fenced(request, !random.one_in(3)), outputs);
      EXPECT_TRUE(same_results(interpret(graph, request), outputs, tolerance))
          << cat(request[0].dims());
    }
    return std::ranges::max(executable->program()->kernels, {}, &KernelInfo::speed).speed;
  }

  [[nodiscard]] int64_t weight_bytes() const {
    int64_t bytes = 0;
    for_each_segment(executable->program()->main, [&](const Segment& segment) {
      for (const SegmentTensor& tensor : segment.tensors) bytes += tensor.constant.bytes();
    });
    return bytes;
  }

  Random random;
  Builder builder;
  std::vector<Tensors> requests;
  std::unique_ptr<Executable> executable;
};

void for_each_narrow_case(int count, FunctionRef<void(NarrowModel&, const Target&)> body) {
  const std::vector<Target> targets = narrow_targets();
  for (const uint64_t seed : seeds(count * static_cast<int>(targets.size()))) {
    const Target& target = targets[seed % targets.size()];
    SCOPED_TRACE(cat("seed ", seed, " on ", target.name, " with dots ", target.dots.mask));
    NarrowModel model(seed);
    body(model, target);
  }
}

TEST(Narrow, IntegerProductsAreExactOnEveryInstruction) {
  for_each_narrow_case(2, [](NarrowModel& model, const Target& target) {
    const int64_t depth = model.random.pick({3, 4, 64, 70, 133});
    const int64_t columns = model.random.pick({4, 17, 32, 81});
    const Value a = model.input(model.byte_type(), {depth});
    const Value b = model.levels(model.byte_type(), {depth, columns});
    const Value left = ops::centered(a, model.zero_point(a.dtype()));
    const DotInstruction* dot = target.dots.fastest(a.dtype(), b.dtype(), 8);
    const double speed = model.check(
        ops::matmul(left, ops::centered(b, model.zero_point(b.dtype(), columns))), target, 0);
    const DotInstruction* matrix = target.dots.find_matrix(dot->a, dot->b);
    EXPECT_EQ(speed, (matrix != nullptr ? matrix : dot)->speed);
  });
}

TEST(Narrow, PaddingIsTheZeroPoint) {
  for_each_narrow_case(1, [](NarrowModel& model, const Target& target) {
    const int64_t channels = model.random.pick({1, 3, 8, 20});
    const int64_t filters = model.random.pick({5, 40});
    const int64_t taps = model.random.pick({1, 3, 3});
    const Value image = model.input(model.byte_type(), {6, 9, channels});
    const Value filter = model.levels(model.byte_type(), {taps, taps, channels, filters});
    const auto real = [&](Value levels, int64_t count) {
      const Value centered = ops::centered(levels, model.zero_point(levels.dtype(), count));
      return ops::times_scale(centered, model.floats({count}));
    };
    const Value pixels = real(image, 1);
    const ops::Window window{.strides = {1, model.random.pick({1, 2})},
                             .padding = ops::Padding::SameUpper};
    model.check(ops::convolution(pixels, real(filter, filters), window), target, 1e-6);
  });
}

// A word then holds all the channels of a pixel, and the words of a window lie apart.
TEST(Narrow, AMatrixUnitTakesWindowsOfOneWordAPixel) {
  NarrowModel model(1);
  const Value image = ops::centered(model.input(DType::U8, {7, 12, 3}), {});
  const Value filter = ops::centered(model.levels(DType::I8, {3, 3, 3, 8}), {});
  EXPECT_EQ(model.check(ops::convolution(image, filter, {.dilations = {2, 2}}),
                        emulating("+amx-int8"), 0),
            32);
}

TEST(Narrow, WeightsThatTheModelQuantizesAreIntegersToo) {
  NarrowModel model(1);
  const auto real = [&](Value levels) {
    return ops::times_scale(ops::centered(levels, {}), model.floats({1}));
  };
  const Value a = real(model.input(DType::U8, {200}));
  const Value weights = ops::map(model.floats({200, 100}), [](Expr w) { return w * 1e4; });
  const Value b = real(ops::round_and_saturate(weights, model.levels(DType::I8, {})));
  EXPECT_GT(model.check(ops::matmul(a, b), emulating("+avxvnni"), 1e-6), 1);
}

TEST(Narrow, ASumTooDeepForInt32GoesInBlocks) {
  constexpr int64_t kDepth = 40000;
  NarrowModel model(1);
  const auto real = [&](Value levels) {
    return ops::times_scale(ops::centered(levels, {}), model.floats({1}));
  };
  const Value a = real(model.input(DType::U8, {kDepth}));
  Tensor largest(DType::U8, {kDepth, 4});
  std::ranges::fill(largest.as<uint8_t>(), 255);
  largest.as<uint8_t>()[0] = 1;
  model.requests = {{Tensor::borrow(DType::U8, {2, kDepth}, largest.data())}};
  EXPECT_EQ(model.check(ops::matmul(a, real(model.builder.constant(largest))),
                        emulating("+dotprod"), 1e-5),
            4);
}

/// Weights of `bits` bits in blocks along K, as MatMulNBits has them.
Value block_weights(NarrowModel& model, int64_t depth, int64_t columns, int bits, int64_t block) {
  const int64_t blocks = (depth + block - 1) / block;
  const Value bytes = model.levels(DType::U8, {columns, blocks * block * bits / 8});
  const Value scales = model.floats({columns, blocks});
  const Value zeros =
      model.random.one_in(2)
          ? Value()
          : ops::unpack_fields(model.levels(DType::U8, {columns, blocks}), blocks, bits);
  return model.builder.compute({depth, columns}, [&](const Indices& i) {
    const Expr zero = zeros.defined() ? zeros(i[1], i[0] / block) : Expr(1 << (bits - 1));
    return cast(DType::F32, ops::packed_field(bytes, {i[1]}, i[0], bits) - zero) *
           scales(i[1], i[0] / block);
  });
}

TEST(Narrow, BlocksHaveTheirOwnScales) {
  for_each_narrow_case(1, [](NarrowModel& model, const Target& target) {
    const int64_t block = model.random.pick({16, 32, 128});
    const int64_t depth = block * model.random.pick({1, 2, 3});
    const Value a = ops::round_blocks_to_int8(model.input(DType::F32, {depth}), block);
    const Value b = block_weights(model, depth, model.random.pick({7, 70}),
                                  model.random.pick({2, 4, 8}), block);
    EXPECT_GE(model.check(ops::matmul(a, b), target, 1e-5),
              target.dots.fastest(DType::I8, DType::U8, 8)->speed);
  });
}

TEST(Narrow, WeightsOfAFloatProductStayNarrow) {
  for_each_narrow_case(1, [](NarrowModel& model, const Target& target) {
    const int64_t depth = model.random.pick({192, 203, 600});
    const int64_t columns = model.random.pick({120, 128});
    const int bits = model.random.pick({2, 4, 8, 16});
    const Value a = model.input(DType::F32, {depth});
    const DType half = model.random.pick({DType::F16, DType::BF16});
    const Value b =
        bits < 16 ? block_weights(model, depth, columns, bits, 32)
                  : ops::cast(DType::F32,
                              model.builder.constant(model.random.tensor(half, {depth, columns})));
    model.check(ops::matmul(a, b), target, 1e-5);
    // The panels have padding, and each block of 32 a scale and a zero point.
    EXPECT_LT(model.weight_bytes(), depth * columns * (bits + 2) / 8.0 * 1.3);
  });
}

// A small private cache cuts the panel into slabs, which must not change the order of any sum.
TEST(Narrow, KBlockingChangesNoBit) {
  for (const DType dtype : {DType::F32, DType::F16}) {
    for (const int64_t channels : {2100, 300, 1100}) {
      const auto result = [&](int64_t tile_bytes) {
        NarrowModel model(channels);
        const int64_t taps = channels > 2000 ? 1 : 3;
        const Value image = model.input(DType::F32, {3, 7, channels});
        const Value filter =
            model.builder.constant(model.random.tensor(dtype, {taps, taps, channels, 21}));
        const Value y =
            ops::convolution(image, ops::cast(DType::F32, filter), {.dilations = {1, 2}});
        model.check(y, cpu_target(this_machine()), 1e-5, {.tile_bytes = tile_bytes});
        Tensors outputs;
        model.executable->run(model.requests.back(), outputs);
        return outputs;
      };
      EXPECT_TRUE(same_results(result(64 << 20), result(64 << 10), 0)) << cat(dtype, channels);
    }
  }
}

TEST(Narrow, RequantizationRoundsAsDivisionDoes) {
  for (const uint64_t seed : seeds(12)) {
    NarrowModel model(seed);
    Random& random = model.random;
    const DType dtype = model.byte_type();
    const auto scale = static_cast<float>(random.real(1, 2) * random.pick({1e-9, 0.01, 1.0, 1e6}));
    // Every tie and its neighbours, where an inexact quotient would give another level.
    std::vector<double> values = {NAN, INFINITY, -INFINITY, 3e38, -3e38, 0.0, -0.0, 1e-42};
    for (int level = -260; level < 260; ++level) {
      const float tie = (static_cast<float>(level) + 0.5F) * scale;
      values.insert(values.end(),
                    {std::nextafter(tie, -INFINITY), tie, std::nextafter(tie, INFINITY)});
    }
    model.requests = {{floats({std::ssize(values)}, values)}};
    const Value x = model.builder.input("x", {DType::F32, {symbol("N")}});
    const Value zero = model.levels(dtype, {});
    const Value levels =
        ops::round_and_saturate(ops::map(x, [&](Expr v) { return v / scale; }), zero);
    model.builder.output("levels", levels);
    model.check(ops::cast(DType::F32, ops::centered(levels, zero)), cpu_target(""), 0);
  }
}

TEST(Narrow, Bfloat16RoundsOnlyTheFactors) {
  for (const char* extensions : {"+avx512bf16", "+amx-bf16"}) {
    for (const int64_t depth : {33, 96}) {
      SCOPED_TRACE(cat(extensions, ", K ", depth));
      const CompileOptions options{.precision = ProductPrecision::Bf16};
      const auto representable = [](const Tensor& tensor) {
        Tensor rounded = tensor.clone();
        for (float& value : rounded.as<float>())
          value = static_cast<float>(round_to(DType::BF16, value));
        return rounded;
      };
      NarrowModel model(depth);
      const Value a = model.input(DType::F32, {depth});
      const Tensors rough = model.requests.back();
      for (Tensors& request : model.requests) request[0] = representable(request[0]);
      const Value b =
          model.builder.constant(representable(model.random.tensor(DType::F32, {depth, 45})));
      EXPECT_GE(model.check(ops::matmul(a, b), emulating(extensions), 1e-6, options), 2);
      Tensors from_rough;
      Tensors from_rounded;
      model.executable->run(rough, from_rough);
      model.executable->run(model.requests.back(), from_rounded);
      EXPECT_TRUE(same_results(from_rounded, from_rough, 0));
    }
  }
}

constexpr int64_t kSplitDepth = 250;
constexpr int64_t kSplitColumns = 155;

TEST(Narrow, SplitFloat32IsAsAccurateAsFma) {
  NarrowModel model(1);
  const Value a = model.input(DType::F32, {kSplitDepth});
  model.requests.push_back({model.random.tensor(DType::F32, {300, kSplitDepth})});
  const Value b = model.floats({kSplitDepth, kSplitColumns});
  const Value y = ops::map(ops::matmul(a, b), [](Expr sum) { return max(sum * 1000.0, 0.0); });
  EXPECT_GT(model.check(y, emulating("+amx-bf16"), 2e-6), 1);
}

TEST(Narrow, SplitFloat32KeepsInfNanAndSubnormals) {
  NarrowModel model(2);
  const Value a = model.input(DType::F32, {kSplitDepth});
  Tensor x = model.random.tensor(DType::F32, {150, kSplitDepth});
  const std::vector<std::pair<int, float>> specials = {{0, INFINITY}, {5, 1e-42F},  {6, -3.4e38F},
                                                       {7, NAN},      {70, 1e-30F}, {149, 1e-40F}};
  for (const auto& [row, value] : specials) x.as<float>()[row * kSplitDepth + row] = value;
  model.requests = {{x}};
  Tensor picks = Tensor::zeros(DType::F32, {kSplitDepth, kSplitColumns});
  for (int64_t i = 0; i < kSplitColumns; ++i) picks.as<float>()[i * kSplitColumns + i] = 1;
  EXPECT_GT(model.check(ops::matmul(a, model.builder.constant(picks)), emulating("+amx-bf16"), 0),
            1);
}

TEST(Narrow, Float16WeightsAreSplitToo) {
  NarrowModel model(4);
  const Value a = model.input(DType::F32, {kSplitDepth});
  const Value b =
      model.builder.constant(model.random.tensor(DType::F16, {kSplitDepth, kSplitColumns}));
  EXPECT_GT(model.check(ops::matmul(a, ops::cast(DType::F32, b)), emulating("+amx-bf16"), 2e-6), 1);
}

TEST(Narrow, TinyWeightsAreNotSplit) {
  NarrowModel model(3);
  const Value a = model.input(DType::F32, {kSplitDepth});
  Tensor weights = model.random.tensor(DType::F32, {kSplitDepth, kSplitColumns});
  weights.as<float>()[77] = 1e-40F;
  EXPECT_EQ(
      model.check(ops::matmul(a, model.builder.constant(weights)), emulating("+amx-bf16"), 1e-5),
      1);
}

TEST(Narrow, TheSelfCheckPassesExactlyWhereAnInstructionRuns) {
  for (const DotInstruction& dot : kDots) {
    SCOPED_TRACE(cat(dot.name, " of ", dot.feature));
    const auto extension = std::ranges::find(known_extensions(), dot.feature, &Extension::name);
    if (extension == known_extensions().end()) continue;
    EXPECT_TRUE(!dot.is_matrix() || passes_self_check(dot, emulating(cat('+', dot.feature))));
    if (!runs_on_this_machine(std::string(extension->base))) continue;
    EXPECT_EQ(passes_self_check(dot, cpu_target(cat(extension->base, '+', dot.feature))),
              has_extension(dot.feature));
  }
}

}  // namespace
}  // namespace tw::test
