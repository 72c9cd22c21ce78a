#include <array>
#include <bit>

#include "expr/index.h"
#include "import/onnx/operators/common.h"
#include "ops/gather.h"
#include "ops/matmul.h"
#include "ops/quantization.h"

// ONNX Runtime's operators on weights that are packed into bytes, with a scale for each block.

namespace tw::onnx {
namespace {

int64_t positive_size(Call& call, std::string_view name, std::optional<int64_t> fallback = {}) {
  const int64_t size = call.integer(name, fallback);
  if (size < 1 || size > INT32_MAX) call.reject(cat(name, " must be positive, but is ", size));
  return size;
}

int packed_bits(Call& call) {
  const int64_t bits = call.integer("bits", 4);
  if (bits != 2 && bits != 4 && bits != 8) call.unsupported(cat("bits=", bits));
  return static_cast<int>(bits);
}

/// Whether ONNX Runtime's CPU kernels round the activations of this MatMulNBits to int8.
bool has_int8_activations(Call& call, int64_t bits, int64_t block) {
  const bool float_zeros = call.has_input(3) && call.input(3).dtype() != DType::U8;
  const bool has_kernel = std::has_single_bit(static_cast<uint64_t>(block)) &&
                          (bits == 2 ? block >= 32 && block <= 128 : block >= 16 && block <= 256);
  return call.integer("accuracy_level", 0) == 4 && has_kernel && !float_zeros && !call.has_input(4);
}

/// A product with weights that are packed into bytes, in blocks along the summed axis.
Value matmul_n_bits(Call& call) {
  Builder& builder = call.builder();
  const int64_t depth = positive_size(call, "K");
  const int64_t width = positive_size(call, "N");
  const int bits = packed_bits(call);
  const int64_t block = positive_size(call, "block_size");
  if (call.flag("weight_prepacked")) call.unsupported("weight_prepacked");
  const Expr blocks = ceil_div(depth, block);
  const auto rows = [&](int position, Expr columns) {
    return ops::reshape(call.numbers(position), {width, columns});
  };
  const Value packed = rows(1, ceil_div(blocks * block, 8 / bits));
  const Value scales = ops::cast(DType::F32, rows(2, blocks));
  Value zeros;
  if (call.has_input(3)) {
    zeros = call.input(3).dtype() == DType::U8
                ? ops::unpack_fields(rows(3, ceil_div(blocks, 8 / bits)), blocks, bits)
                : ops::cast(DType::F32, rows(3, blocks));
  }
  const Value groups = call.optional_input(4);
  if (groups.defined()) {
    ops::expect_integer(groups, "g_idx");
    ops::expect_rank(groups, 1, "g_idx");
    builder.require(le(depth, groups.dim(0)), "g_idx is shorter than K");
  }
  const Value weights = builder.compute({depth, width}, [&](const Indices& i) {
    const Expr group = groups.defined()
                           ? ops::read_index(groups, {i[0]}, blocks, ops::NegativeIndices::Refuse)
                           : i[0] / block;
    const Expr zero =
        zeros.defined() ? zeros(i[1], group) : int_constant(DType::I32, 1 << (bits - 1));
    const Expr level = cast(zero.dtype(), ops::packed_field(packed, {i[1]}, i[0], bits));
    return cast(DType::F32, level - zero) * scales(i[1], group);
  });

  const DType dtype = call.floats(0).dtype();
  Value a = ops::cast(DType::F32, call.input(0));
  if (has_int8_activations(call, bits, block) && depth % block == 0) {
    ops::expect_min_rank(a, 1, "input 0");
    builder.same_size(a.dim(-1), depth, cat("K is ", depth, ", but input 0 is ", a.shape()));
    a = ops::round_blocks_to_int8(ops::slice_axis(a, -1, 0, depth), block);
  }
  return add_if_given(ops::cast(dtype, ops::matmul(a, weights)), call.optional_input(5));
}

/// The values of bitsandbytes' two 4-bit types: FP4, and NormalFloat4 (arXiv:2305.14314).
constexpr std::array<std::array<double, 16>, 2> kBnb4Values = {{
    {0, 1.0 / 192, 2.0 / 3, 1, 1.0 / 3, 0.5, 1.0 / 6, 0.25,  //
     -0.0, -1.0 / 192, -2.0 / 3, -1, -1.0 / 3, -0.5, -1.0 / 6, -0.25},
    {-1, -0.6961928, -0.52507305, -0.39491749, -0.28444138, -0.18477343, -0.091050036, 0,  //
     0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1},
}};

/// The weights are [N, K], in blocks that run on from row to row.
Value matmul_bnb4(Call& call) {
  Builder& builder = call.builder();
  call.ignore({"training_mode"});
  if (!call.flag("transB", true)) call.unsupported("transB=0, which is for training,");
  const Shape shape = {positive_size(call, "N"), positive_size(call, "K")};
  const int64_t block = positive_size(call, "block_size");
  const int64_t type = call.integer("quant_type");
  if (type != 0 && type != 1) call.unsupported(cat("quant_type=", type));
  const Value values = builder.constant(Tensor::of_floats(DType::F32, {16}, kBnb4Values[type]));
  const Value bytes = ops::reshape(call.input(1), {ceil_div(product(shape), 2)});
  ops::expect_dtype(bytes, DType::U8, "packed data");
  const Value scales =
      ops::cast(DType::F32, ops::reshape(call.floats(2), {ceil_div(product(shape), block)}));
  const Value weights = builder.compute(shape, [&](const Indices& i) {
    const Expr position = linearize(i, shape);
    // The first of two elements is in the high bits.
    const Expr code = ops::packed_field(bytes, {}, position + 1 - position % 2 * 2, 4);
    return values(clamp(cast(DType::Index, code), 0, 15)) * scales(position / block);
  });
  const Value a = ops::cast(DType::F32, call.floats(0));
  return ops::cast(call.input(0).dtype(), ops::matmul(a, weights, false, true));
}

/// A Gather that dequantises the elements that it picks, and no others.
Value gather_block_quantized(Call& call) {
  Builder& builder = call.builder();
  const NarrowType* narrow = call.narrow_type(0);
  if (call.has_input(3) && call.narrow_type(3) != narrow)
    call.reject("the data and its zero points differ in type");
  const Value data = call.input(0);
  const Value indices = call.integers(1);
  const Value scales = call.floats(2);
  const Value zeros = call.optional_input(3);
  const int axis = ops::axis_of(data, call.integer("gather_axis", 0));
  const int blocked = ops::axis_of(data, call.integer("quantize_axis", 1));
  const int last = data.rank() - 1;
  const bool is_real = narrow != nullptr && !narrow->is_integer();

  // uint8 packs several elements into each of its own, along the last axis.
  const int bits = packed_bits(call);
  const int per_byte = narrow != nullptr ? 1 : 8 / bits;
  if (per_byte > 1 && blocked != last)
    call.reject("packed data must have its blocks on the last axis");
  const Shape table = ops::replaced(data.shape(), last, data.dim(last) * per_byte);
  const auto level = [&](Value x, const Indices& at) {
    return narrow != nullptr ? narrow_element(x, at)
                             : ops::packed_field(x, ops::sublist(at, 0, last), at[last], bits);
  };

  const bool one_block = is_real && call.integer("block_size", 128) == 0;
  const Expr block = one_block ? max(table[blocked], 1) : positive_size(call, "block_size", 128);
  Shape blocks = ops::replaced(table, blocked, ceil_div(table[blocked], block));
  ops::expect_rank(scales, data.rank(), "the scales");
  for (int k = 0; is_real && k <= last; ++k) {
    if (k != blocked && scales.dim(k) == 1) blocks[k] = 1;
  }
  ops::same_shape(builder, scales.shape(), blocks);
  if (zeros.defined()) {
    ops::same_shape(builder, zeros.shape(),
                    ops::replaced(blocks, last, ceil_div(blocks[last], per_byte)));
  }

  const Shape shape =
      ops::joined(ops::sublist(table, 0, axis), indices.shape(), ops::sublist(table, axis + 1));
  return builder.compute(shape, [&](const Indices& i) {
    const int after = axis + indices.rank();
    const Expr row = ops::read_index(indices, ops::sublist(i, axis, after), table[axis],
                                     ops::NegativeIndices::FromEnd);
    const Indices at = ops::joined(ops::sublist(i, 0, axis), {row}, ops::sublist(i, after));
    Indices in_blocks = ops::replaced(at, blocked, at[blocked] / block);
    for (int k = 0; k <= last; ++k) {
      if (blocks[k] == 1) in_blocks[k] = 0;
    }
    Expr centered = level(data, at);
    if (zeros.defined()) {
      centered = centered - level(zeros, in_blocks);
    } else if (narrow == nullptr) {
      centered = centered - (1 << (bits - 1));
    }
    return cast(scales.dtype(), cast(DType::F32, centered) * cast(DType::F32, scales(in_blocks)));
  });
}

}  // namespace

OperatorTable block_quantized_operators() {
  return {
      {"com.microsoft.GatherBlockQuantized", gather_block_quantized},
      {"com.microsoft.MatMulBnb4", matmul_bnb4},
      {"com.microsoft.MatMulNBits", matmul_n_bits},
  };
}

}  // namespace tw::onnx
