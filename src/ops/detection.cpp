#include "ops/detection.h"

#include <limits>

#include "ops/elementwise.h"
#include "ops/gather.h"
#include "ops/shape.h"

namespace tw::ops {
namespace {

/// Where each of `count` samples of each box lies along one axis of the image: F32 [boxes, count].
Value sample_coordinates(Value boxes, int axis, Expr count, Expr size) {
  return boxes.builder().compute({boxes.dim(0), count}, [&](const Indices& i) {
    const Expr first = boxes(i[0], axis);
    const Expr last = boxes(i[0], axis + 2);
    const Expr span = cast(DType::F32, size - 1);
    const Expr step = (last - first) * span / cast(DType::F32, count - 1);
    return select(eq(count, 1), (first + last) * 0.5 * span,
                  first * span + cast(DType::F32, i[1]) * step);
  });
}

Expr interpolate(Expr from, Expr to, Expr coordinate) {
  return from + (to - from) * (coordinate - floor(coordinate));
}

}  // namespace

KeptBoxes suppress_non_maxima(Value boxes, Value scores, SuppressionLimits limits) {
  Builder& builder = boxes.builder();
  expect_rank(scores, 3, "the scores");
  same_shape(builder, boxes.shape(), {scores.dim(0), scores.dim(2), 4});
  if (!limits.score.defined()) {
    limits.score = scalar(builder, DType::F32, -std::numeric_limits<double>::infinity());
  }
  if (!limits.sigma.defined()) limits.sigma = scalar(builder, DType::F32, 0);
  expect_integer(limits.most, "the number of boxes to keep");
  const std::vector<Value> settings = {limits.most, limits.overlap, limits.score, limits.sigma};
  std::vector<Value> inputs = {cast(DType::F32, boxes), cast(DType::F32, scores)};
  for (const Value setting : settings) {
    expect_number(setting, "each limit");
    inputs.push_back(fill(builder, {}, only_element(setting, "each limit")));
  }
  const Expr kept = builder.fresh_symbol();
  const std::vector<Value> found =
      builder.add(LibraryCall{.function = "suppress_non_maxima"}, inputs,
                  {{DType::I64, {kept, 3}}, {DType::F32, {kept}}});
  return {found[0], cast(scores.dtype(), found[1])};
}

Value crop_and_resize(Value images, Value boxes, Value owners, Expr height, Expr width,
                      bool bilinear, double outside) {
  Builder& builder = images.builder();
  expect_rank(images, 4, "the images");
  expect_number(images, "the images");
  expect_dtype(boxes, DType::F32, "the boxes");
  expect_integer(owners, "the box indices");
  expect_rank(owners, 1, "the box indices");
  const Expr count = same_shape(builder, boxes.shape(), {owners.dim(0), 4})[0];
  expect_sizes(builder, {height, width});
  builder.require(gt(images.dim(1), 0) & gt(images.dim(2), 0), "the images are empty");
  const Value rows = sample_coordinates(boxes, 0, height, images.dim(1));
  const Value columns = sample_coordinates(boxes, 1, width, images.dim(2));

  return builder.compute({count, height, width, images.dim(3)}, [&](const Indices& i) {
    const Expr owner = read_index(owners, {i[0]}, images.dim(0), NegativeIndices::Refuse);
    const auto pixel = [&](Expr row, Expr column) {
      return cast(DType::F32,
                  images(owner, clamp(cast(DType::Index, row), 0, images.dim(1) - 1),
                         clamp(cast(DType::Index, column), 0, images.dim(2) - 1), i[3]));
    };
    const Expr y = rows(i[0], i[1]);
    const Expr x = columns(i[0], i[2]);
    const auto along_row = [&](Expr row) {
      return interpolate(pixel(row, floor(x)), pixel(row, unary(Op::Ceil, x)), x);
    };
    const Expr sample = bilinear
                            ? interpolate(along_row(floor(y)), along_row(unary(Op::Ceil, y)), y)
                            : pixel(floor(y + 0.5), floor(x + 0.5));
    const Expr inside = ge(y, 0) & le(y, cast(DType::F32, images.dim(1) - 1)) & ge(x, 0) &
                        le(x, cast(DType::F32, images.dim(2) - 1));
    return select(inside, sample, outside);
  });
}

}  // namespace tw::ops
