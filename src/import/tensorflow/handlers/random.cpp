// Random operators. A stateful one is a handler, since it reads the request's key from its scope.

#include "ops/random.h"

#include "import/tensorflow/importer.h"
#include "import/tensorflow/operators/families.h"
#include "library/random_key.h"
#include "ops/elementwise.h"
#include "ops/shape.h"
#include "ops/slicing.h"

namespace tw::tf {
namespace {

// TensorFlow's numbers for algorithms. On a CPU it chooses Philox.
constexpr int64_t kPhiloxAlgorithm = 1;
constexpr int64_t kAutomaticAlgorithm = 3;

/// Draws from `stream`. `arguments` are the node's inputs, without those that made the stream.
using Sampler = Value (*)(OpContext& op, Value stream, const std::vector<Value>& arguments);

Shape drawn_shape(OpContext& op, Value sizes) {
  ops::expect_integer(sizes, "the shape");
  ops::expect_rank(sizes, 1, "the shape");
  return op.builder().sizes(sizes, true);
}

template <ops::Distribution kDistribution>
Value sample_reals(OpContext& op, Value stream, const std::vector<Value>& arguments) {
  return ops::random_reals(stream, kDistribution, op.type_attr("dtype", DType::F32),
                           drawn_shape(op, arguments[0]));
}

Value sample_between(OpContext& op, Value stream, const std::vector<Value>& arguments) {
  return ops::random_integers(stream, arguments[1].dtype(), drawn_shape(op, arguments[0]),
                              {arguments[1], arguments[2]});
}

Value sample_bits(OpContext& op, Value stream, const std::vector<Value>& arguments) {
  return ops::random_integers(stream, op.type_attr("dtype", DType::U64),
                              drawn_shape(op, arguments[0]), {});
}

Value sample_classes(OpContext& op, Value stream, const std::vector<Value>& arguments) {
  ops::expect_rank(arguments[1], 0, "the number of samples");
  return ops::random_classes(stream, arguments[0], op.builder().sizes(arguments[1], true)[0],
                             op.type_attr("output_dtype", DType::I64));
}

Value sample_order(OpContext& /*op*/, Value stream, const std::vector<Value>& arguments) {
  return ops::shuffle(stream, arguments[0]);
}

/// One distribution, under each of its names. An empty name stands for none.
struct RandomFamily {
  Sampler sample;
  int arguments;
  std::string_view stateful;
  std::string_view seeded;  ///< Takes a seed, at `seed_position`.
  std::string_view keyed;   ///< Takes a key, a counter and an algorithm there.
  int seed_position = 1;
};

constexpr auto kRandomFamilies = std::to_array<RandomFamily>({
    {sample_reals<ops::Distribution::Uniform>, 1, "RandomUniform", "StatelessRandomUniform",
     "StatelessRandomUniformV2"},
    {sample_reals<ops::Distribution::Normal>, 1, "RandomStandardNormal", "StatelessRandomNormal",
     "StatelessRandomNormalV2"},
    {sample_reals<ops::Distribution::TruncatedNormal>, 1, "TruncatedNormal",
     "StatelessTruncatedNormal", "StatelessTruncatedNormalV2"},
    {sample_between, 3, "RandomUniformInt", "StatelessRandomUniformInt",
     "StatelessRandomUniformIntV2"},
    {sample_bits, 1, "", "StatelessRandomUniformFullInt", "StatelessRandomUniformFullIntV2"},
    {sample_classes, 2, "Multinomial", "StatelessMultinomial", "", 2},
    {sample_order, 1, "RandomShuffle", "", "StatelessShuffle"},
});

void expect_philox(OpContext& op, Value algorithm) {
  ops::expect_integer(algorithm, "the algorithm");
  const Dims number = op.builder().static_tensor(algorithm, "the algorithm").to_ints();
  if (number != Dims{kPhiloxAlgorithm} && number != Dims{kAutomaticAlgorithm})
    op.unsupported("an algorithm other than Philox");
}

Value keyed_stream(OpContext& op, int first) {
  expect_philox(op, op.input(first + 2));
  for (const int position : {first, first + 1}) {
    ops::expect_dtype(op.input(position), DType::U64, "a key or counter");
    ops::expect_rank(op.input(position), 1, "a key or counter");
  }
  ops::same_shape(op.builder(), op.input(first).shape(), {1});
  op.builder().require(ge(op.input(first + 1).dim(0), 2), "Philox needs a counter of two numbers");
  return ops::concat({op.input(first), ops::slice_axis(op.input(first + 1), 0, 0, 2)}, 0);
}

void convert_stateless(OpContext& op, const RandomFamily& family) {
  const bool is_keyed = op.op() == family.keyed;
  const int at = family.seed_position;
  std::vector<Value> arguments;
  for (int k = 0; k < family.arguments; ++k)
    arguments.push_back(op.input(k < at ? k : k + (is_keyed ? 3 : 1)));
  const Value stream = is_keyed ? keyed_stream(op, at) : ops::seed_stream(op.input(at));
  op.set_output(family.sample(op, stream, arguments));
}

Items convert_stateful(Invocation& op, const RandomFamily& family) {
  if (op.importer().loading() != nullptr) {
    op.fail("a variable or a table would start with random values",
            "export the model with its checkpoint, or freeze it");
  }
  Dims own_seed = {op.int_attr("seed", 0), op.int_attr("seed2", 0)};
  if (own_seed == Dims{0, 0}) own_seed.clear();
  const auto& variables = op.scope().variables;
  const auto key = variables.find(std::string(random_key::kName));
  const Value stream = op.importer().random_streams().next(
      op.builder(), key != variables.end() ? key->second : Value(), {}, own_seed);
  std::vector<Value> arguments;
  arguments.reserve(family.arguments);
  for (int k = 0; k < family.arguments; ++k) arguments.push_back(op.tensor(k));
  return {family.sample(op, stream, arguments)};
}

Value philox_number(OpContext& op) {
  return ops::scalar(op.builder(), DType::I32, kPhiloxAlgorithm);
}

void key_and_counter(OpContext& op) {
  const Value stream = ops::seed_stream(op.input(0));
  op.set_outputs({ops::slice_axis(stream, 0, 0, 1), ops::slice_axis(stream, 0, 1, 2)});
  if (op.op().ends_with("Alg")) op.set_output(2, philox_number(op));
}

/// A `tf.random.Generator` keeps Philox's counter and then its key in a variable.
Items read_and_skip(Invocation& op) {
  constexpr int kBlocksPerValue = 256;
  expect_philox(op, op.tensor(1));
  const Value state = op.scope().read(op.handle(0));
  ops::expect_dtype(state, DType::I64, "the generator's state");
  ops::same_shape(op.builder(), state.shape(), {3});
  ops::expect_integer(op.tensor(2), "the number of values");
  const Expr count = cast(DType::U64, ops::only_element(op.tensor(2), "the number of values"));
  const Expr low = cast(DType::U64, state(0)) + count * kBlocksPerValue;
  const Expr carry = cast(DType::I64, lt(low, cast(DType::U64, state(0))));
  const Value next = op.builder().compute({3}, [&](const Indices& i) {
    return select(eq(i[0], 0), cast(DType::I64, low),
                  select(eq(i[0], 1), state(i) + carry, state(i)));
  });
  op.scope().write(op.handle(0), next);
  return {state};
}

}  // namespace

void add_random_operators(Registry& registry) {
  for (const RandomFamily& family : kRandomFamilies) {
    for (const std::string_view name : {family.seeded, family.keyed}) {
      if (!name.empty())
        registry.add(name, [&family](OpContext& op) { convert_stateless(op, family); });
    }
  }
  registry.add("StatelessRandomGetAlg", [](OpContext& op) { op.set_output(philox_number(op)); });
  registry.add("StatelessRandomGetKeyCounter", key_and_counter, {"key", "counter"});
  registry.add("StatelessRandomGetKeyCounterAlg", key_and_counter, {"key", "counter", "alg"});
}

void add_random_handlers(Handlers& handlers) {
  for (const RandomFamily& family : kRandomFamilies) {
    if (family.stateful.empty()) continue;
    handlers.add({family.stateful},
                 [&family](Invocation& op) { return convert_stateful(op, family); });
  }
  handlers.add({"RngReadAndSkip"}, read_and_skip);
}

}  // namespace tw::tf
