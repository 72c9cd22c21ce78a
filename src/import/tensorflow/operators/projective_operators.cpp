// Projective transforms of images. Coordinates are float32 whatever the image's type, and go
// through TensorFlow's own steps, which decide the cells at the edges.

#include "import/tensorflow/operators/families.h"
#include "ops/elementwise.h"

namespace tw::tf {
namespace {

/// Brings a coordinate into an axis of `size` cells, unless the `mode` is CONSTANT.
Expr fold_coordinate(Expr x, Expr size, std::string_view mode) {
  if (mode == "CONSTANT") return x;
  const Expr length = cast(DType::F32, size);
  const Expr last = length - 1.0;
  const auto times_in = [&](Expr period) { return unary(Op::Trunc, abs(x) / period); };
  Expr below = x;
  Expr above = x;
  if (mode == "REFLECT") {
    const Expr period = length * 2.0;
    below = x + period * times_in(period);
    below = select(lt(below, -length), below + period, -below - 1.0);
    above = x - period * times_in(period);
    above = select(ge(above, length), period - above - 1.0, above);
  } else if (mode == "WRAP") {
    below = x + length * (times_in(max(last, 1.0)) + 1.0);
    above = x - length * times_in(max(last, 1.0));
  }
  return clamp(select(lt(x, 0.0), below, select(gt(x, last), above, x)), 0.0, last);
}

Expr round_half_away(Expr x) {
  const Expr whole = unary(Op::Trunc, x);
  return select(ge(abs(x - whole), 0.5), whole + ops::sign(x), whole);
}

Value projective_transform(OpContext& op) {
  Builder& builder = op.builder();
  const Value images = op.input(0);
  const Value transforms = op.input(1);
  const DType dtype = images.dtype();
  ops::expect_rank(images, 4, "the images");
  ops::expect_number(images, "the images");
  ops::expect_rank(transforms, 2, "the transforms");
  ops::expect_dtype(transforms, DType::F32, "the transforms");
  ops::same_shape(builder, {transforms.dim(1)}, {8});
  const Expr count = transforms.dim(0);
  builder.require(eq(count, 1) | eq(count, images.dim(0)),
                  "there must be one transform, or one for each image");
  builder.require(lt(0, images.dim(1)) & lt(0, images.dim(2)), "the images have no pixels");
  const Shape size = height_and_width(op, 2);
  const bool blends = op.choice_attr("interpolation", {"NEAREST", "BILINEAR"}) == "BILINEAR";
  const std::string mode = op.choice_attr("fill_mode", {"CONSTANT", "REFLECT", "WRAP", "NEAREST"});
  const Expr filler = op.op().ends_with("V3")
                          ? cast(dtype, ops::only_element(op.input(3), "the fill value"))
                          : constant(dtype, 0);

  // Row 0 of a transform gives x, row 1 gives y, and row 2 their divisor.
  const auto project = [&](const Indices& i, int row) {
    const auto entry = [&](int k) { return transforms(min(i[0], count - 1), 3 * row + k); };
    return entry(0) * cast(DType::F32, i[2]) + entry(1) * cast(DType::F32, i[1]) +
           (row < 2 ? entry(2) : constant(DType::F32, 1));
  };
  const auto coordinates = [&](int row, Expr extent) {
    return builder.compute({images.dim(0), size[0], size[1]}, [&](const Indices& i) {
      // A point at infinity lies outside, in every mode.
      return select(eq(project(i, 2), 0.0), constant(DType::F32, -2),
                    fold_coordinate(project(i, row) / project(i, 2), extent, mode));
    });
  };
  const Value xs = coordinates(0, images.dim(2));
  const Value ys = coordinates(1, images.dim(1));

  return builder.compute({images.dim(0), size[0], size[1], images.dim(3)}, [&](const Indices& i) {
    const auto pixel = [&](Expr y, Expr x) {
      Indices at = i;
      Expr inside = boolean(true);
      for (const auto& [axis, whole] : {std::pair(1, y), std::pair(2, x)}) {
        const Expr within = le(0.0, whole) & lt(whole, cast(DType::F32, images.dim(axis)));
        const Expr cell = cast(DType::I32, select(within, whole, constant(DType::F32, 0)));
        at[axis] = clamp(cast(DType::Index, cell), 0, images.dim(axis) - 1);
        inside = inside & within;
      }
      return select(inside, images(at), filler);
    };
    const Expr x = xs(i[0], i[1], i[2]);
    const Expr y = ys(i[0], i[1], i[2]);
    if (!blends) return pixel(round_half_away(y), round_half_away(x));
    const auto along_row = [&](Expr row) {
      return (floor(x) + 1.0 - x) * cast(DType::F32, pixel(row, floor(x))) +
             (x - floor(x)) * cast(DType::F32, pixel(row, floor(x) + 1.0));
    };
    return cast(dtype, (floor(y) + 1.0 - y) * along_row(floor(y)) +
                           (y - floor(y)) * along_row(floor(y) + 1.0));
  });
}

}  // namespace

void add_projective_operators(Registry& registry) {
  registry.add({"ImageProjectiveTransformV2", "ImageProjectiveTransformV3"},
               [](OpContext& op) { op.set_output(projective_transform(op)); });
}

}  // namespace tw::tf
