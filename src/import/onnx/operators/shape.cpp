#include <algorithm>

#include "base/strings.h"
#include "expr/index.h"
#include "import/onnx/operators/common.h"
#include "import/onnx/scope.h"

namespace tw::onnx {
namespace {

Value stored_attribute(Call& call, std::string_view name) {
  const StoredTensor stored = call.tensor(name);
  call.set_result_type(stored.narrow);
  return add_stored_tensor(call.builder(), stored);
}

std::optional<Tensor> listed_constant(Call& call) {
  if (call.has("value_int"))
    return Tensor::of_ints(DType::I64, {}, Dims{call.integer("value_int")});
  if (call.has("value_float"))
    return Tensor::of_floats(DType::F32, {}, std::vector{call.real("value_float")});
  if (call.has("value_string")) return string_tensor({}, std::vector{call.text("value_string")});
  if (call.has("value_ints")) {
    const Dims values = call.ints("value_ints");
    return Tensor::of_ints(DType::I64, {std::ssize(values)}, values);
  }
  if (call.has("value_floats")) {
    const std::vector<double> values = call.reals("value_floats");
    return Tensor::of_floats(DType::F32, {std::ssize(values)}, values);
  }
  if (call.has("value_strings")) {
    const std::vector<std::string_view> values = call.texts("value_strings");
    return string_tensor({std::ssize(values)}, values);
  }
  return std::nullopt;
}

Value convert_constant(Call& call) {
  if (const std::optional<Tensor> listed = listed_constant(call))
    return call.builder().constant(*listed);
  return stored_attribute(call, call.has("sparse_value") ? "sparse_value" : "value");
}

Value constant_of_shape(Call& call) {
  if (!call.has("value")) return ops::zeros(call.builder(), DType::F32, call.sizes(0));
  const StoredTensor stored = call.tensor("value");
  if (stored.narrow != nullptr) {
    const Expr element = ops::only_element(stored_attribute(call, "value"), "the value");
    return ops::fill(call.builder(), call.sizes(0), element);
  }
  const Tensor& value = stored.tensor;
  if (value.size() != 1 || value.dtype() > DType::F64) call.reject("the value must be one number");
  return ops::fill(call.builder(), call.sizes(0), Expr(value.dtype(), value.at(0)));
}

Value eye_like(Call& call) {
  const Value like = call.input(0);
  ops::expect_rank(like, 2, "the input");
  const DType dtype = call.dtype("dtype", like.dtype());
  if (dtype > DType::F64) call.unsupported(cat("an identity matrix of ", dtype));
  const int64_t diagonal = std::clamp(call.integer("k", 0), -kMaxTensorBytes, kMaxTensorBytes);
  return call.builder().compute(like.shape(), [&](const Indices& i) {
    return select(eq(i[1] - i[0], diagonal), constant(dtype, 1), constant(dtype, 0));
  });
}

Value shape_slice(Call& call) {
  const Shape shape = input_of_any_type(call, 0).shape();
  const int64_t rank = std::ssize(shape);
  const auto bound = [&](int64_t axis) {
    return std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank);
  };
  const int64_t start = bound(call.integer("start", 0));
  const int64_t end = std::max(start, bound(call.integer("end", rank)));
  return ops::from_sizes(call.builder(), DType::I64, ops::sublist(shape, start, end));
}

/// Resolves a -1 that only the request can tell from a size.
Shape with_open_size_resolved(Call& call, Value x, Shape shape) {
  Expr given = 1;
  for (const Expr size : shape) {
    call.builder().require(le(-1, size), "a size in the new shape is below -1");
    given = given * select(lt(size, 0), 1, max(size, 0));
  }
  const Expr rest = product(x.shape()) / max(given, 1);
  for (Expr& size : shape) size = select(lt(size, 0), rest, max(size, 0));
  return shape;
}

Value reshape(Call& call) {
  const Value x = call.input(0);
  Shape shape = call.has("shape") ? to_shape(call.ints("shape")) : call.sizes(1, true);
  const bool zero_copies = !call.flag("allowzero");
  bool decided = true;
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    Expr& size = shape[axis];
    // A size taken from some tensor's shape means itself, also when that is empty.
    const bool from_data =
        !size.is_const() && !provably_le(0, size) && !call.builder().known_sizes(call.input(1));
    if (zero_copies && size == 0 && axis >= x.rank()) {
      call.reject(cat("the new shape ", shape, " copies an axis that ", x.shape(), " lacks"));
    }
    if (zero_copies && axis < x.rank() && (size == 0 || from_data))
      size = select(eq(size, 0), x.dim(axis), size);
    decided &= !from_data;
  }
  return ops::reshape(x, decided ? shape : with_open_size_resolved(call, x, shape));
}

Value flatten(Call& call) {
  const Value x = call.input(0);
  const int64_t given = call.integer("axis", 1);
  const int axis = given == x.rank() ? x.rank() : ops::axis_of(x, given);
  const Shape shape = x.shape();
  return ops::reshape(x,
                      {product(ops::sublist(shape, 0, axis)), product(ops::sublist(shape, axis))});
}

Value identity(Call& call) { return call.input(0); }

Value tile(Call& call) { return ops::tile(call.input(0), call.sizes(1)); }

Value unsqueeze(Call& call) { return ops::unsqueeze(call.input(0), axes_argument(call)); }

Value squeeze(Call& call) {
  const ops::Axes axes = axes_argument(call);
  return axes.empty() ? ops::squeeze_all(call.input(0)) : ops::squeeze(call.input(0), axes);
}

Value transpose(Call& call) {
  ops::Axes order = ops::all_axes(call.input(0).rank());
  std::ranges::reverse(order);
  return ops::transpose(call.input(0), call.has("perm") ? call.ints("perm") : order);
}

/// Both sides broadcast, so a wanted size of 1 keeps the axis as it is.
Value expand(Call& call) {
  const Value x = call.input(0);
  Shape shape = call.sizes(1);
  if (std::ssize(shape) < x.rank()) shape.insert(shape.begin(), x.rank() - shape.size(), 1);
  for (int axis = -x.rank(); axis < 0; ++axis) {
    Expr& size = shape.end()[axis];
    const Expr own = x.dim(axis);
    if (own == 1 || own == size || (size.is_const() && size != 1)) continue;
    const std::string cause = cat("cannot expand ", x.shape(), " to ", shape);
    if (size == 1 || own.is_const() || call.builder().assume_equal_sizes()) {
      call.builder().require(eq(size, 1) | eq(size, own), cause);
      size = own;
    } else {
      size = ops::broadcast_sizes(call.builder(), own, size, cause);
    }
  }
  return ops::broadcast_to(x, shape);
}

/// The `count` axes that are `listed`, or the first `count` if none is.
std::vector<int> listed_axes(Call& call, Value x, const ops::Axes& listed, size_t count) {
  const ops::Axes axes = listed.empty() ? ops::all_axes(static_cast<int>(count)) : listed;
  if (axes.size() != count) call.reject(cat("the axes ", axes, " do not match ", count, " values"));
  std::vector<int> result;
  for (const int64_t axis : axes) {
    const int normalized = ops::axis_of(x, axis);
    if (std::ranges::count(result, normalized) > 0) call.reject(cat("the axes ", axes, " repeat"));
    result.push_back(normalized);
  }
  return result;
}

Dims optional_ints(Call& call, int position, const std::string& role) {
  return call.has_input(position) ? call.static_ints(position, role) : Dims();
}

/// A tensor of one integer, as another tensor plus a constant.
std::pair<ValueId, int64_t> base_and_offset(Value x) {
  Builder& builder = x.builder();
  const Node& node = builder.graph().producer(x.id());
  const auto* compute = node.as<Compute>();
  if (compute == nullptr || compute->reducer != Reducer::None || compute->body.op() != Op::Add ||
      node.inputs.size() != 2)
    return {x.id(), 0};
  for (const int side : {1, 0}) {
    const Expr base = compute->body.arg(1 - side);
    const Expr added = compute->body.arg(side);
    if (base.op() != Op::Load || added.op() != Op::Load || base.has_check()) break;
    const Value whole(builder, node.inputs[base.id()]);
    const std::optional<Tensor> offset = builder.known_tensor({builder, node.inputs[added.id()]});
    if (offset && offset->size() == 1 && product(whole.shape()) == 1 && offset->int_at(0) >= 0)
      return {whole.id(), offset->int_at(0)};
  }
  return {x.id(), 0};
}

/// Whether the node's bounds are `i` and `i + 1`, for an `i` that comes from data.
bool slices_one_at_data(Call& call) {
  const Value start = call.integers(1);
  const Value end = call.integers(2);
  if (start.shape() != Shape{1} || end.shape() != Shape{1} || call.builder().known_sizes(start))
    return false;
  const auto [end_base, end_offset] = base_and_offset(end);
  const auto [start_base, start_offset] = base_and_offset(start);
  return (end_base == start.id() && end_offset == 1) ||
         (end_base == start_base && end_offset - 1 == start_offset);
}

Value slice(Call& call) {
  const Value x = call.input(0);
  const bool as_inputs = !call.has("starts");
  const std::vector<Expr> starts = as_inputs ? call.sizes(1, true) : to_shape(call.ints("starts"));
  const std::vector<Expr> ends = as_inputs ? call.sizes(2, true) : to_shape(call.ints("ends"));
  const std::vector<int> axes = listed_axes(
      call, x, as_inputs ? optional_ints(call, 3, "the axes") : call.ints("axes"), starts.size());
  Dims steps = optional_ints(call, 4, "the steps");
  if (steps.empty()) steps.resize(starts.size(), 1);
  if (ends.size() != starts.size() || steps.size() != starts.size()) {
    call.reject("the starts, ends and steps differ in length");
  }
  // A loop that collects pieces reads their bounds as `offsets[i:i + 1]`, and needs a fixed shape.
  const bool reads_offset =
      x.rank() == 1 && is_integer(x.dtype()) &&
      std::ranges::count(call.scope().graph().nodes, std::string_view("SequenceInsert"),
                         &NodeProto::op) > 0;
  if (as_inputs && steps == Dims{1} && reads_offset && slices_one_at_data(call))
    return ops::take(ops::unsqueeze(x, {1}), 0, starts[0]);
  std::vector<ops::Slice> slices(x.rank());
  for (size_t k = 0; k < axes.size(); ++k) {
    Expr start = starts[k];
    // Going backwards from before the first element still takes that one, unlike in Python.
    if (steps[k] < 0 && start != -1 && start.as_int().value_or(-1) < 0) {
      start = max(start.is_const() ? max(start, -kMaxTensorBytes) : start, -x.dim(axes[k]));
    }
    slices[axes[k]] = {start, ends[k], steps[k]};
  }
  return ops::strided_slice(x, slices);
}

Values split(Call& call) {
  const Value x = call.input(0);
  const int axis = ops::axis_of(x, call.integer("axis", 0));
  const int parts = call.output_count();
  std::vector<Expr> sizes = call.has_input(1) ? call.sizes(1) : to_shape(call.ints("split"));
  if (call.integer("num_outputs", parts) != parts ||
      (!sizes.empty() && std::ssize(sizes) != parts)) {
    call.reject(cat("the number of parts differs from the node's ", parts, " outputs"));
  }
  if (sizes.empty() && call.opset() < 18) return ops::split_evenly(x, axis, parts);
  if (sizes.empty()) {
    const Expr each = ceil_div(x.dim(axis), parts);
    sizes.assign(parts - 1, each);
    sizes.push_back(x.dim(axis) - each * (parts - 1));
  }
  for (const Expr size : sizes) call.builder().require(le(0, size), "a part's size is negative");
  return ops::split(x, axis, sizes);
}

Value pad(Call& call) {
  using ops::PadMode;
  const Value x = call.input(0);
  const auto mode = call.choice<PadMode>("mode", {{"constant", PadMode::Constant},
                                                  {"reflect", PadMode::Reflect},
                                                  {"edge", PadMode::Edge},
                                                  {"wrap", PadMode::Wrap}});
  std::vector<Expr> pads;
  Expr filler;
  if (!call.has_input(1)) {
    pads = to_shape(call.ints(call.has("paddings") ? "paddings" : "pads"));
    filler = constant(call.numbers(0).dtype(), call.real("value", 0));
  } else {
    pads = call.sizes(1, true);
    if (call.has_input(2) && call.input(2).shape() != Shape{0}) {
      ops::expect_same_dtype(x, call.input(2));
      filler = ops::only_element(call.input(2), "the constant value");
    }
  }
  const ops::Axes listed = optional_ints(call, 3, "the axes");
  const std::vector<int> axes =
      listed_axes(call, x, listed, listed.empty() ? x.rank() : listed.size());
  if (pads.size() != 2 * axes.size())
    call.reject(cat("the pads ", pads, " do not fit ", x.shape()));
  std::vector<Expr> before(x.rank(), 0);
  std::vector<Expr> after(x.rank(), 0);
  for (size_t k = 0; k < axes.size(); ++k) {
    before[axes[k]] = pads[k];
    after[axes[k]] = pads[k + axes.size()];
  }
  if (mode == PadMode::Constant) return ops::pad(x, before, after, mode, filler);
  // What negative pads remove is gone before the rest is mirrored or wrapped.
  const auto limited = [](std::vector<Expr> amounts, Op bound) {
    for (Expr& amount : amounts) amount = binary(bound, amount, 0);
    return amounts;
  };
  const Value cropped = ops::pad(x, limited(before, Op::Min), limited(after, Op::Min));
  return ops::pad(cropped, limited(before, Op::Max), limited(after, Op::Max), mode);
}

Value center_crop_pad(Call& call) {
  const Value x = call.input(0);
  const Shape sizes = call.sizes(1);
  const std::vector<int> axes = listed_axes(call, x, call.ints("axes"), sizes.size());
  std::vector<Expr> before(x.rank(), 0);
  std::vector<Expr> after(x.rank(), 0);
  for (size_t k = 0; k < axes.size(); ++k) {
    const Expr growth = sizes[k] - x.dim(axes[k]);
    before[axes[k]] = max(growth, 0) / 2 - max(-growth, 0) / 2;
    after[axes[k]] = growth - before[axes[k]];
  }
  return ops::pad(x, before, after);
}

Value range(Call& call) {
  call.ignore({"stash_type"});  // 16-bit floats always count in float32.
  const auto wide = [&](int position) { return ops::in_working_type(call.input(position)); };
  return ops::cast(call.input(0).dtype(), ops::range(wide(0), wide(1), wide(2)));
}

Value concat(Call& call) {
  (void)call.input(0);
  return ops::concat(call.inputs(),
                     call.opset() < 4 ? call.integer("axis", 1) : call.integer("axis"));
}

Value triangle(Call& call) {
  Expr diagonal = 0;
  if (call.has_input(1)) {
    const Expr given = cast(DType::I64, ops::only_element(call.integers(1), "k"));
    diagonal = cast(DType::Index, clamp(given, -kMaxTensorBytes, kMaxTensorBytes));
  }
  const bool upper = call.flag("upper", true);
  return ops::band(call.input(0), upper ? diagonal : Expr(), upper ? Expr() : diagonal);
}

}  // namespace

OperatorTable shape_operators() {
  return {
      {"CenterCropPad", center_crop_pad},
      {"Concat", keeping_type<concat>},
      {"Constant", convert_constant},
      {"ConstantOfShape", constant_of_shape},
      {"Expand", keeping_type<expand>},
      {"EyeLike", eye_like},
      {"Flatten", keeping_type<flatten>},
      {"Identity", keeping_type<identity>},
      {"Pad", keeping_type<pad>},
      {"Range", range},
      {"Reshape", keeping_type<reshape>},
      {"Shape", shape_slice},
      {"Size", [](Call& c) { return ops::size_of(input_of_any_type(c, 0), DType::I64); }},
      {"Slice", keeping_type<slice>},
      {"Split", keeping_type<split>},
      {"Squeeze", keeping_type<squeeze>},
      {"Tile", keeping_type<tile>},
      {"Transpose", keeping_type<transpose>},
      {"Trilu", triangle},
      {"Unsqueeze", keeping_type<unsqueeze>},
  };
}

}  // namespace tw::onnx
