#include <algorithm>
#include <bit>

#include "expr/index.h"
#include "import/tensorflow/operators/families.h"
#include "ops/elementwise.h"
#include "ops/gather.h"
#include "ops/shape.h"
#include "ops/slicing.h"
#include "ops/window.h"

namespace tw::tf {
namespace {

DType size_type(OpContext& op) { return op.type_attr("out_type", DType::I32); }

void shape_n(OpContext& op) {
  for (int k = 0; k < op.input_count(); ++k) {
    op.set_output(k, ops::shape_of(op.input(k), size_type(op)));
  }
}

Value rank_of(OpContext& op) {
  return ops::from_size(op.builder(), DType::I32, op.input(0).rank());
}

Value broadcast_args(OpContext& op) {
  const Shape shape = ops::broadcast_shapes(op.builder(), sizes_input(op, 0), sizes_input(op, 1));
  return ops::from_sizes(op.builder(), op.input(0).dtype(), shape);
}

Value convert_fill(OpContext& op) {
  return ops::fill(op.builder(), sizes_input(op, 0), ops::only_element(op.input(1), "the value"));
}

Value zeros_like(OpContext& op) {
  return ops::zeros(op.builder(), op.input(0).dtype(), op.input(0).shape());
}

Value empty(OpContext& op) {
  op.ignore_attrs({"init"});
  return ops::fill(op.builder(), sizes_input(op, 0),
                   ops::zero_element(op.builder(), op.type_attr("dtype")));
}

Value ones_like(OpContext& op) {
  const Value x = op.input(0);
  if (x.dtype() != DType::Bool) ops::expect_number(x, "the input");
  return ops::fill(op.builder(), x.shape(), constant(x.dtype(), 1));
}

Value lin_space(OpContext& op) {
  ops::expect_float(op.input(0), "the start");
  ops::expect_same_dtype(op.input(0), op.input(1));
  const Expr start = ops::only_element(op.input(0), "the start");
  const Expr stop = ops::only_element(op.input(1), "the stop");
  const Expr count = size_input(op, 2);
  const Expr last = max(count - 1, 1);
  return op.builder().compute({count}, [&](const Indices& i) {
    const Expr step = (stop - start) / cast(start.dtype(), last);
    return select(eq(i[0], last), stop, start + cast(start.dtype(), i[0]) * step);
  });
}

Value convert_squeeze(OpContext& op) {
  const ops::Axes axes = op.ints_attr("squeeze_dims");
  return axes.empty() ? ops::squeeze_all(op.input(0)) : ops::squeeze(op.input(0), axes);
}

Value expand_dims(OpContext& op) {
  return ops::unsqueeze(op.input(0), {static_int(op, 1, "the axis")});
}

Value convert_transpose(OpContext& op) {
  return ops::transpose(op.input(0), static_ints(op, 1, "the permutation"));
}

Value reverse_v1(OpContext& op) {
  ops::expect_dtype(op.input(1), DType::Bool, "the axes");
  const Dims flags = op.builder().static_tensor(op.input(1), "the axes").to_ints();
  ops::Axes axes;
  for (int k = 0; k < std::ssize(flags); ++k) {
    if (flags[k] != 0) axes.push_back(k);
  }
  return ops::reverse(op.input(0), axes);
}

Value reverse_v2(OpContext& op) {
  return ops::reverse(op.input(0), static_ints(op, 1, "the axes"));
}

Value roll(OpContext& op) {
  const Value x = op.input(0);
  const Shape shifts = sizes_input(op, 1, true);
  const ops::Axes axes = static_ints(op, 2, "the axes");
  if (shifts.size() != axes.size()) ops::reject(op.builder(), "there is not one shift an axis");
  return op.builder().compute(x.shape(), [&](Indices i) {
    for (size_t n = 0; n < axes.size(); ++n) {
      const int k = ops::axis_of(x, axes[n]);
      i[k] = (i[k] - shifts[n] % x.dim(k)) % x.dim(k);
    }
    return x(i);
  });
}

Value convert_slice(OpContext& op) {
  const Value x = op.input(0);
  const Indices corner = sizes_input(op, 1);
  Shape shape = sizes_input(op, 2, true);
  for (int k = 0; k < x.rank() && k < std::ssize(shape) && k < std::ssize(corner); ++k) {
    shape[k] = select(eq(shape[k], -1), x.dim(k) - corner[k], shape[k]);
  }
  return ops::slice(x, corner, shape);
}

/// A StridedSlice's subscripts, as what happens to each axis.
struct SlicePlan {
  std::vector<ops::Slice> slices;            ///< One for each axis of the input.
  std::vector<std::pair<int, Expr>> shrunk;  ///< Axes of the input, and the position taken.
  ops::Axes new_axes;                        ///< Positions in the result.
};

SlicePlan plan_strided_slice(OpContext& op, int rank) {
  const Shape begins = sizes_input(op, 1, true);
  const Shape ends = sizes_input(op, 2, true);
  const Dims steps = static_ints(op, 3, "the strides");
  const int count = static_cast<int>(steps.size());
  if (begins.size() != steps.size() || ends.size() != steps.size() || count > 2 * kMaxRank) {
    ops::reject(op.builder(), cat("begin ", begins, ", end ", ends, " and strides ", steps,
                                  " must be short lists of one length"));
  }
  const auto mask = [&](std::string_view name) {
    return static_cast<uint64_t>(op.int_attr(name, 0)) & ((uint64_t{1} << count) - 1);
  };
  const uint64_t open_begin = mask("begin_mask");
  const uint64_t open_end = mask("end_mask");
  const uint64_t shrink = mask("shrink_axis_mask");
  const uint64_t ellipsis = mask("ellipsis_mask");
  const uint64_t new_axis = mask("new_axis_mask") & ~ellipsis;
  const int skipped = rank - (count - std::popcount(new_axis | ellipsis));
  if (std::popcount(ellipsis) > 1) ops::reject(op.builder(), "there is more than one ellipsis");
  if (skipped < 0) ops::reject(op.builder(), cat("there are too many subscripts for rank ", rank));

  SlicePlan plan;
  for (int k = 0; k < count; ++k) {
    const auto is_in = [k](uint64_t bits) { return ((bits >> k) & 1) != 0; };
    const int axis = static_cast<int>(plan.slices.size());
    if (is_in(ellipsis)) {
      plan.slices.resize(axis + skipped);
    } else if (is_in(new_axis)) {
      plan.new_axes.push_back(axis - std::ssize(plan.shrunk) + std::ssize(plan.new_axes));
    } else if (is_in(shrink)) {
      plan.shrunk.emplace_back(axis, begins[k]);
      plan.slices.emplace_back();
    } else {
      plan.slices.push_back(
          {is_in(open_begin) ? Expr() : begins[k], is_in(open_end) ? Expr() : ends[k], steps[k]});
    }
  }
  plan.slices.resize(rank);
  return plan;
}

Value strided_slice_of(OpContext& op, Value x) {
  SlicePlan plan = plan_strided_slice(op, x.rank());
  // Shrinking comes first, so that even unfused no more is copied than the result needs.
  std::ranges::reverse(plan.shrunk);
  for (const auto& [axis, position] : plan.shrunk) {
    x = ops::take(x, axis, position);
    plan.slices.erase(plan.slices.begin() + axis);
  }
  return ops::unsqueeze(ops::strided_slice(x, plan.slices), plan.new_axes);
}

Value strided_slice_update(OpContext& op) {
  const Value x = op.input(0);
  const Value positions =
      strided_slice_of(op, op.builder().compute(x.shape(), [&](const Indices& i) {
        return cast(DType::I64, linearize(i, x.shape()));
      }));
  return ops::scatter_rows(x, positions, ops::broadcast_to(op.input(4), positions.shape()),
                           Reducer::None);
}

/// The corner moves as far as it must for the update to fit.
Value dynamic_update_slice(OpContext& op) {
  const Value x = op.input(0);
  const Value update = op.input(1);
  const Value corner = op.input(2);
  ops::expect_same_dtype(x, update);
  ops::expect_rank(update, x.rank(), "the update");
  ops::expect_integer(corner, "the indices");
  ops::same_shape(op.builder(), corner.shape(), {x.rank()});
  for (int k = 0; k < x.rank(); ++k) {
    op.builder().require(le(update.dim(k), x.dim(k)), "the update is larger than the input");
  }
  return op.builder().compute(x.shape(), [&](const Indices& i) {
    Indices at;
    Expr inside = boolean(true);
    for (int k = 0; k < x.rank(); ++k) {
      at.push_back(i[k] - clamp(cast(DType::Index, corner(k)), 0, x.dim(k) - update.dim(k)));
      inside = inside & le(0, at[k]) & lt(at[k], update.dim(k));
    }
    return guard(inside, update(at), x(i));
  });
}

Value concat_v1(OpContext& op) {
  return ops::concat(input_list(op, 1), static_int(op, 0, "the axis"));
}

Value concat_v2(OpContext& op) {
  const std::vector<Value> parts = input_list(op, 0, 1);
  return ops::concat(parts, static_int(op, op.input_count() - 1, "the axis"));
}

Value parallel_concat(OpContext& op) {
  op.ignore_attrs({"shape"});
  return ops::concat(input_list(op), 0);
}

void convert_split(OpContext& op) {
  op.set_outputs(
      ops::split_evenly(op.input(1), static_int(op, 0, "the axis"), op.int_attr("num_split")));
}

void split_v(OpContext& op) {
  Shape sizes = sizes_input(op, 1, true);
  if (std::ssize(sizes) != op.int_attr("num_split")) {
    ops::reject(op.builder(), cat("num_split does not count the sizes ", sizes));
  }
  op.set_outputs(ops::split(op.input(0), static_int(op, 2, "the axis"), sizes));
}

void unpack(OpContext& op) {
  op.set_outputs(ops::unstack(op.input(0), op.int_attr("axis", 0), op.int_attr("num")));
}

/// The two columns of a [count, 2] input, for the axes from `first_axis` on. Others get zeros.
struct Margins {
  Shape before;
  Shape after;
};

Margins read_margins(OpContext& op, int input, int first_axis, int count) {
  const int rank = op.input(0).rank();
  const Shape pairs = sizes_input(op, input);
  if (std::ssize(pairs) != 2 * int64_t{count} || first_axis + count > rank) {
    ops::reject(op.builder(), cat("the margins ", pairs, " do not fit ", op.input(0).type()));
  }
  Margins margins = {Shape(rank, 0), Shape(rank, 0)};
  for (size_t k = 0; k < pairs.size(); ++k) {
    ops::expect_sizes(op.builder(), {pairs[k]});
    (k % 2 == 0 ? margins.before : margins.after)[first_axis + k / 2] = pairs[k];
  }
  return margins;
}

Value convert_pad(OpContext& op) {
  const Value x = op.input(0);
  const Margins margins = read_margins(op, 1, 0, x.rank());
  const Expr filler = op.op() == "PadV2" ? ops::only_element(op.input(2), "the value") : Expr();
  return ops::pad(x, margins.before, margins.after, ops::PadMode::Constant, filler);
}

/// The blocks of SpaceToBatch and BatchToSpace: an input of the ND forms, or an attribute.
Dims batch_blocks(OpContext& op) {
  if (op.op().ends_with("ND")) return static_ints(op, 1, "the block shape");
  return Dims(2, op.int_attr("block_size"));
}

Value convert_space_to_batch(OpContext& op) {
  const Dims blocks = batch_blocks(op);
  const Margins pads = read_margins(op, op.input_count() - 1, 1, static_cast<int>(blocks.size()));
  return ops::space_to_batch(ops::pad(op.input(0), pads.before, pads.after), blocks);
}

Value convert_batch_to_space(OpContext& op) {
  const Dims blocks = batch_blocks(op);
  const Margins crops = read_margins(op, op.input_count() - 1, 1, static_cast<int>(blocks.size()));
  const Value whole = ops::batch_to_space(op.input(0), blocks);
  Shape shape = whole.shape();
  for (int k = 0; k < whole.rank(); ++k) shape[k] = shape[k] - crops.before[k] - crops.after[k];
  return ops::slice(whole, crops.before, shape);
}

Value move_depth(OpContext& op) {
  const bool first = channels_first(op);
  const int64_t block = op.int_attr("block_size");
  ops::expect_rank(op.input(0), 4, "the image");
  const Value x = first ? ops::to_channels_last(op.input(0)) : op.input(0);
  const Value moved =
      op.op() == "DepthToSpace" ? ops::depth_to_space(x, block) : ops::space_to_depth(x, block);
  return first ? ops::to_channels_first(moved) : moved;
}

}  // namespace

Value mirror_padded(OpContext& op, Value x, int position) {
  const Margins margins = read_margins(op, position, 0, x.rank());
  const bool reflects = op.choice_attr("mode", {"REFLECT", "SYMMETRIC"}) == "REFLECT";
  return ops::pad(x, margins.before, margins.after,
                  reflects ? ops::PadMode::Reflect : ops::PadMode::Symmetric);
}

void add_array_operators(Registry& registry) {
  static constexpr auto kRows = std::to_array<Simple>({
      {"BatchToSpace", convert_batch_to_space},
      {"BatchToSpaceND", convert_batch_to_space},
      {"BroadcastArgs", broadcast_args},
      {"BroadcastTo",
       [](OpContext& op) { return ops::broadcast_to(op.input(0), sizes_input(op, 1)); }},
      {"Concat", concat_v1},
      {"ConcatV2", concat_v2},
      {"DepthToSpace", move_depth},
      {"Empty", empty},
      {"ExpandDims", expand_dims},
      {"Fill", convert_fill},
      {"LinSpace", lin_space},
      {"MirrorPad", [](OpContext& op) { return mirror_padded(op, op.input(0), 1); }},
      {"OnesLike", ones_like},
      {"Pack", [](OpContext& op) { return ops::stack(input_list(op), op.int_attr("axis", 0)); }},
      {"Pad", convert_pad},
      {"PadV2", convert_pad},
      {"ParallelConcat", parallel_concat},
      {"Range", [](OpContext& op) { return ops::range(op.input(0), op.input(1), op.input(2)); }},
      {"Rank", rank_of},
      {"Reshape",
       [](OpContext& op) { return ops::reshape(op.input(0), sizes_input(op, 1, true)); }},
      {"Reverse", reverse_v1},
      {"ReverseV2", reverse_v2},
      {"Roll", roll},
      {"Shape", [](OpContext& op) { return ops::shape_of(op.input(0), size_type(op)); }},
      {"Size", [](OpContext& op) { return ops::size_of(op.input(0), size_type(op)); }},
      {"Slice", convert_slice},
      {"SpaceToBatch", convert_space_to_batch},
      {"SpaceToBatchND", convert_space_to_batch},
      {"SpaceToDepth", move_depth},
      {"Squeeze", convert_squeeze},
      {"StridedSlice", [](OpContext& op) { return strided_slice_of(op, op.input(0)); }},
      {"TensorStridedSliceUpdate", strided_slice_update},
      {"Tile", [](OpContext& op) { return ops::tile(op.input(0), sizes_input(op, 1)); }},
      {"Transpose", convert_transpose},
      {"XlaDynamicUpdateSlice", dynamic_update_slice},
      {"ZerosLike", zeros_like},
  });
  add_rows(registry, kRows);
  registry.add("ShapeN", shape_n, {"output"});
  registry.add("Split", convert_split, {"output"});
  registry.add("SplitV", split_v, {"output"});
  registry.add("Unpack", unpack, {"output"});
}

}  // namespace tw::tf
