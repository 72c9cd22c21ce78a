// Decoding of image files, and of a network's scores into labels.

#include "import/tensorflow/operators/families.h"
#include "ops/elementwise.h"
#include "ops/gather.h"
#include "ops/search.h"
#include "ops/shape.h"
#include "ops/slicing.h"

namespace tw::tf {
namespace {

Value image_file(const OpContext& op) {
  const Value file = string_input(op, 0);
  ops::expect_rank(file, 0, "the file's content");
  return file;
}

/// As in TensorFlow, each of these operators reads either format.
Value decode_image(OpContext& op) {
  Builder& builder = op.builder();
  const DType dtype = op.type_attr("dtype", DType::U8);
  if (dtype != DType::U8 && dtype != DType::U16 && dtype != DType::F32)
    op.unsupported(cat("an image of ", dtype));
  const int64_t channels = op.int_attr("channels", 0);
  if (channels < 0 || channels == 2 || channels > 4)
    ops::reject(builder, "channels must be 0, 1, 3 or 4");
  const int64_t ratio = op.int_attr("ratio", 1);
  if (ratio != 1 && ratio != 2 && ratio != 4 && ratio != 8)
    ops::reject(builder, "ratio must be 1, 2, 4 or 8");
  const std::string dct = op.choice_attr("dct_method", {"", "INTEGER_FAST", "INTEGER_ACCURATE"});
  // A file that is cut short or animated fails the request, whatever these say.
  op.ignore_attrs({"try_recover_truncated", "acceptable_fraction", "expand_animations"});
  const LibraryCall call{
      .function = "decode_image",
      .ints = {byte_size(dtype), channels, ratio, op.bool_attr("fancy_upscaling", true) ? 1 : 0,
               dct == "INTEGER_ACCURATE" ? 1 : 0}};
  const Shape shape = {builder.fresh_symbol(), builder.fresh_symbol(),
                       channels > 0 ? Expr(channels) : builder.fresh_symbol()};
  return builder.add(call, {image_file(op)}, {{dtype, shape}})[0];
}

Value decode_and_crop_jpeg(OpContext& op) {
  const Value image = decode_image(op);
  const Shape window = sizes_input(op, 1, true);
  if (window.size() != 4) ops::reject(op.builder(), "the crop window must have 4 elements");
  for (const int axis : {0, 1}) {
    op.builder().require(le(0, window[axis]) & lt(0, window[axis + 2]) &
                             le(window[axis] + window[axis + 2], image.dim(axis)),
                         "the crop window must lie within the image");
  }
  return ops::slice(image, {window[0], window[1], 0}, {window[2], window[3], image.dim(2)});
}

Value extract_jpeg_shape(OpContext& op) {
  const Value shape = op.builder().add(LibraryCall{.function = "jpeg_shape"}, {image_file(op)},
                                       {{DType::I64, {3}}})[0];
  return ops::cast(op.type_attr("output_type", DType::I32), shape);
}

void ctc_beam_search_decoder(OpContext& op) {
  constexpr int64_t kWidestBeam = 1 << 20;
  Builder& builder = op.builder();
  ops::expect_rank(op.input(0), 3, "the logits");
  const Value logits = ops::move_axis(op.input(0), 1, 0);
  if (logits.dtype() != DType::F64) ops::expect_dtype(logits, DType::F32, "the logits");
  builder.require(lt(0, logits.dim(2)), "the logits need a class for the blank");
  ops::expect_integer(op.input(1), "the lengths");
  const Expr batch = logits.dim(0);
  ops::same_shape(builder, op.input(1).shape(), {batch});
  const int64_t width = op.int_attr("beam_width");
  const int64_t paths = op.int_attr("top_paths");
  if (paths < 1 || paths > width || width > kWidestBeam)
    ops::reject(builder, cat("it needs 1 <= top_paths <= beam_width <= ", kWidestBeam));
  ops::expect_part_count(builder, paths);

  const LibraryCall call{.function = "ctc_beam_search",
                         .ints = {width, paths, op.bool_attr("merge_repeated", true) ? 1 : 0}};
  const std::vector<Value> found =
      builder.add(call, {logits, ops::cast(DType::I64, op.input(1))},
                  {{DType::I64, {batch, paths, logits.dim(1)}}, {logits.dtype(), {batch, paths}}});
  std::vector<Value> outputs(3 * paths);
  for (int64_t path = 0; path < paths; ++path) {
    const Value labels = ops::take(found[0], 1, path);
    const Value at = ops::nonzero(ops::map(labels, [](Expr label) { return ge(label, 0); }));
    outputs[path] = at;
    outputs[paths + path] = ops::gather_nd(labels, at, ops::NegativeIndices::Refuse);
    outputs[2 * paths + path] =
        ops::from_sizes(builder, DType::I64, {batch, ops::index_bound(ops::take(at, 1, 1))});
  }
  outputs.push_back(found[1]);
  op.set_outputs(std::move(outputs));
}

}  // namespace

void add_decoding_operators(Registry& registry) {
  static constexpr auto kRows = std::to_array<Simple>({
      {"DecodeAndCropJpeg", decode_and_crop_jpeg},
      {"DecodeImage", decode_image},
      {"DecodeJpeg", decode_image},
      {"DecodePng", decode_image},
      {"ExtractJpegShape", extract_jpeg_shape},
  });
  add_rows(registry, kRows);
  registry.add("CTCBeamSearchDecoder", ctc_beam_search_decoder,
               {"decoded_indices*top_paths", "decoded_values*top_paths", "decoded_shape*top_paths",
                "log_probability"});
}

}  // namespace tw::tf
