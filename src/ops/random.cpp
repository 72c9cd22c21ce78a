#include "ops/random.h"

#include "library/random_key.h"
#include "ops/elementwise.h"
#include "ops/gather.h"
#include "ops/shape.h"

namespace tw::ops {
namespace {

TensorType stream_type() { return {DType::U64, {3}}; }

Value count_in_key(Value key, int word) {
  return key.builder().compute(
      key.shape(), [&](const Indices& i) { return key(i) + tw::cast(DType::U64, eq(i[0], word)); });
}

Value draw_from(Value stream, const LibraryCall& call, const TensorType& type,
                std::vector<Value> inputs = {}) {
  Builder& builder = stream.builder();
  expect_sizes(builder, type.shape);
  inputs.insert(inputs.begin(), {stream, from_sizes(builder, DType::I64, type.shape)});
  return builder.add(call, inputs, {type})[0];
}

int stored_significand_bits(const Builder& builder, DType dtype) {
  switch (dtype) {
    case DType::BF16: return 7;
    case DType::F16: return 10;
    case DType::F32: return 23;
    case DType::F64: return 52;
    default: reject(builder, cat("it draws floating-point numbers, and not ", dtype));
  }
}

void expect_wide_integer(const Builder& builder, DType dtype) {
  if (!is_integer(dtype) || byte_size(dtype) < 4)
    reject(builder, cat("it draws integers of 32 or 64 bits, and not ", dtype));
}

/// FNV-1a. Unlike std::hash it is the same everywhere, and so are a seed's values.
int64_t number_for_node(std::string_view name) {
  uint64_t hash = 0xcbf29ce484222325;
  for (const unsigned char letter : name) hash = (hash ^ letter) * 0x100000001b3;
  return static_cast<int64_t>(hash >> 1);
}

}  // namespace

Value add_random_key(Builder& builder) {
  builder.set_origin(std::string(random_key::kName), "variable");
  return builder.input(std::string(random_key::kName), {DType::U64, {random_key::kWords}});
}

Tensor finish_random_key(Value key) {
  key.builder().set_origin(std::string(random_key::kName), "variable");
  key.builder().output(std::string(random_key::kName), count_in_key(key, random_key::kRequest));
  return Tensor::zeros(DType::U64, {random_key::kWords});
}

Value next_iteration_key(Value key) { return count_in_key(key, random_key::kIteration); }

Value RandomStreams::next(Builder& builder, Value key, const std::vector<Value>& steps,
                          const std::vector<int64_t>& own_seed) {
  if (!key.defined()) throw NeedsRandomKey();
  ++count_;
  const std::string node = builder.origin();
  LibraryCall call{.function = "derive_stream",
                   .ints = {own_seed.empty() ? random_key::kSeed : random_key::kFixedSeed,
                            copies_[node]++, own_seed.empty() ? number_for_node(node) : 0}};
  call.ints.insert(call.ints.end(), own_seed.begin(), own_seed.end());
  std::vector<Value> inputs = {key};
  inputs.insert(inputs.end(), steps.begin(), steps.end());
  return builder.add(call, inputs, {stream_type()})[0];
}

Value seed_stream(Value seed) {
  expect_integer(seed, "the seed");
  same_shape(seed.builder(), seed.shape(), {2});
  return seed.builder().add(LibraryCall{.function = "seed_stream"}, {cast(DType::I64, seed)},
                            {stream_type()})[0];
}

Value random_reals(Value stream, Distribution distribution, DType dtype, const Shape& shape) {
  static constexpr std::array kNames = {"uniform", "normal", "truncated_normal"};
  const LibraryCall call{.function = "random_reals",
                         .ints = {stored_significand_bits(stream.builder(), dtype)},
                         .strings = {kNames[static_cast<size_t>(distribution)]}};
  return cast(dtype, draw_from(stream, call, {dtype == DType::F64 ? dtype : DType::F32, shape}));
}

Value random_integers(Value stream, DType dtype, const Shape& shape,
                      const std::vector<Value>& bounds) {
  expect_wide_integer(stream.builder(), dtype);
  std::vector<Value> wide;
  for (const Value bound : bounds) {
    expect_rank(bound, 0, "a bound");
    expect_dtype(bound, dtype, "a bound");
    wide.push_back(cast(DType::I64, bound));
  }
  const LibraryCall call{.function = "random_integers", .ints = {byte_size(dtype) / 4}};
  return cast(dtype, draw_from(stream, call, {DType::I64, shape}, wide));
}

Value random_classes(Value stream, Value logits, Expr samples, DType dtype) {
  expect_rank(logits, 2, "the logits");
  expect_float(logits, "the logits");
  expect_wide_integer(stream.builder(), dtype);
  return cast(dtype, draw_from(stream, {.function = "random_classes"},
                               {DType::I64, {logits.dim(0), samples}}, {cast(DType::F64, logits)}));
}

Value shuffle(Value stream, Value x) {
  if (x.rank() == 0) return x;
  const Value order =
      draw_from(stream, {.function = "random_permutation"}, {DType::I64, {x.dim(0)}});
  return gather(x, order, 0, NegativeIndices::Refuse);
}

}  // namespace tw::ops
