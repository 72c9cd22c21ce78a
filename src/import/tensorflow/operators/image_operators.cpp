#include "import/tensorflow/operators/families.h"
#include "ops/elementwise.h"
#include "ops/resize.h"

namespace tw::tf {
namespace {

template <ops::Interpolation kHow>
Value resize_row(OpContext& op) {
  const Value image = op.input(0);
  ops::expect_rank(image, 4, "the image");
  ops::expect_number(image, "the image");
  const Shape size = sizes_input(op, 1);
  if (size.size() != 2) ops::reject(op.builder(), cat("the size ", size, " must be two numbers"));
  const bool aligned = op.bool_attr("align_corners", false);
  const bool centred = op.bool_attr("half_pixel_centers", false);
  if (aligned && centred) {
    ops::reject(op.builder(), "align_corners and half_pixel_centers are both set");
  }

  constexpr bool kNearest = kHow == ops::Interpolation::Nearest;
  ops::ResizeOptions options = {.interpolation = kHow, .tensorflow_rounding = true};
  if (aligned) {
    options.coordinates = ops::Coordinates::AlignCorners;
    options.rounding = ops::Rounding::HalfUp;
  } else if (centred) {
    options.coordinates =
        kNearest ? ops::Coordinates::HalfPixelUnshifted : ops::Coordinates::HalfPixel;
    options.cubic_coefficient = -0.5;
    options.exclude_outside = kHow == ops::Interpolation::Cubic;
  }
  return ops::resize(kNearest ? image : ops::cast(DType::F32, image),
                     {{.axis = 1, .size = size[0]}, {.axis = 2, .size = size[1]}}, options);
}

}  // namespace

void add_image_operators(Registry& registry) {
  static constexpr auto kRows = std::to_array<Simple>({
      {"ResizeBicubic", resize_row<ops::Interpolation::Cubic>},
      {"ResizeBilinear", resize_row<ops::Interpolation::Linear>},
      {"ResizeNearestNeighbor", resize_row<ops::Interpolation::Nearest>},
  });
  add_rows(registry, kRows);
}

}  // namespace tw::tf
