#include "library/images.h"

#include <algorithm>

#include "library/image_codecs.h"
#include "library/texts.h"

namespace tw::library {
namespace {

/// A file of a few bytes can claim any size.
constexpr int64_t kMostPixels = int64_t{1} << 27;

bool is_jpeg(std::string_view file) { return file.starts_with("\xff\xd8\xff"); }

void run_codec(std::string_view file, const DecodeOptions& options,
               const PixelAllocator& allocate) {
  if (!is_jpeg(file) && !file.starts_with("\x89PNG\r\n\x1a\n")) {
    throw UserError(cat("its ", file.size(), " bytes are neither a PNG nor a JPEG file"),
                    "give the file's content, in one of those formats");
  }
  const ImageCodecs& codecs = image_codecs();
  try {
    (is_jpeg(file) ? codecs.jpeg : codecs.png)(file, options, allocate);
  } catch (const std::invalid_argument& error) {
    throw UserError(
        cat("the ", is_jpeg(file) ? "JPEG" : "PNG", " image cannot be decoded: ", error.what()),
        "check that the file is whole, or encode it again");
  }
}

/// As TensorFlow scales them, which for JPEG leaves white short of the largest U16.
template <typename Sample>
void widen_samples(const Tensor& decoded, bool from_jpeg, Tensor& output) {
  const std::span<const Sample> samples = decoded.as<Sample>();
  const int png_factor = sizeof(Sample) == 1 ? 257 : 1;
  if (output.dtype() == DType::U16) {
    const int factor = from_jpeg ? 256 : png_factor;
    std::ranges::transform(samples, output.as<uint16_t>().begin(),
                           [&](int sample) { return static_cast<uint16_t>(sample * factor); });
    return;
  }
  const int factor = from_jpeg ? 1 : png_factor;
  const float unit = from_jpeg ? 1.0F / 255 : 1.0F / 65535;
  std::ranges::transform(samples, output.as<float>().begin(),
                         [&](int sample) { return static_cast<float>(sample * factor) * unit; });
}

}  // namespace

void decode_image(const LibraryCall& call, Inputs inputs, Outputs outputs) {
  const std::string_view file = Texts(inputs[0])[0];
  const int64_t sample_bytes = call.ints[0];
  const DecodeOptions options{.channels = static_cast<int>(call.ints[1]),
                              .keep_16_bits = sample_bytes > 1,
                              .shrink = static_cast<int>(call.ints[2]),
                              .fancy_upsampling = call.ints[3] != 0,
                              .accurate_dct = call.ints[4] != 0};
  Tensor narrow;
  Tensor& decoded = sample_bytes == 1 ? outputs[0] : narrow;
  run_codec(file, options, [&](const ImageHeader& header) {
    const int64_t height = header.height * (is_jpeg(file) ? options.shrink : 1);
    const int64_t width = header.width * (is_jpeg(file) ? options.shrink : 1);
    if (height * width > kMostPixels) {
      throw UserError(cat("an image of ", width, " by ", height, " is past the limit of ",
                          with_commas(kMostPixels), " pixels"),
                      "scale it down first");
    }
    decoded.reset(header.sample_bytes == 1 ? DType::U8 : DType::U16,
                  std::array<int64_t, 3>{header.height, header.width, header.channels});
    return decoded.as<uint8_t>().data();
  });
  if (sample_bytes == 1) return;
  outputs[0].reset(sample_bytes == 2 ? DType::U16 : DType::F32, decoded.dims());
  const auto widen =
      decoded.dtype() == DType::U8 ? widen_samples<uint8_t> : widen_samples<uint16_t>;
  widen(decoded, is_jpeg(file), outputs[0]);
}

Tasks decode_image_tasks(const LibraryCall& /*call*/, InputShapes /*shapes*/) {
  constexpr double kImageNs = 1e6;  // A guess.
  return {.element_ns = kImageNs};
}

void jpeg_shape(const LibraryCall& /*call*/, Inputs inputs, Outputs outputs) {
  const std::string_view file = Texts(inputs[0])[0];
  if (!is_jpeg(file)) throw UserError("its bytes are not a JPEG file", "give the file's content");
  outputs[0].reset(DType::I64, std::array<int64_t, 1>{3});
  run_codec(file, {}, [&](const ImageHeader& header) {
    std::ranges::copy(std::array<int64_t, 3>{header.height, header.width, header.file_channels},
                      outputs[0].as<int64_t>().begin());
    return nullptr;
  });
}

}  // namespace tw::library
