// Conversions between colour types follow TensorFlow's. Both libraries report an error through a
// function that must not return. Ours throw, through C frames that own nothing.

#include "library/image_codecs.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstdio>
#include <memory>
#include <vector>

#include <png.h>

#include <jpeglib.h>

#include <jerror.h>

namespace tw::library {
namespace {

struct PngReader {
  PngReader() = default;
  PngReader(const PngReader&) = delete;
  PngReader& operator=(const PngReader&) = delete;
  ~PngReader() { png_destroy_read_struct(&png, &info, nullptr); }

  png_structp png = png_create_read_struct(
      PNG_LIBPNG_VER_STRING, nullptr,
      [](png_structp, const char* cause) { throw std::invalid_argument(cause); },
      [](png_structp, const char* /*warning*/) {});
  png_infop info = png_create_info_struct(png);
};

void read_png_bytes(png_structp png, png_bytep to, size_t count) {
  auto& rest = *static_cast<std::string_view*>(png_get_io_ptr(png));
  if (count > rest.size()) png_error(png, "the file ends early");
  std::copy_n(rest.begin(), count, to);
  rest.remove_prefix(count);
}

/// Returns the number of channels that a row will have.
int choose_png_conversions(png_structp png, png_infop info, const DecodeOptions& options) {
  const int colour = png_get_color_type(png, info);
  const int depth = png_get_bit_depth(png, info);
  const bool has_palette = colour == PNG_COLOR_TYPE_PALETTE;
  const bool is_grey = (colour & PNG_COLOR_MASK_COLOR) == 0;
  const bool has_alpha = (colour & PNG_COLOR_MASK_ALPHA) != 0;
  const bool has_transparency = png_get_valid(png, info, PNG_INFO_tRNS) != 0;
  int channels = options.channels;
  if (channels == 0 && has_palette) channels = has_transparency ? 4 : 3;
  if (channels == 0) channels = png_get_channels(png, info);

  if (channels % 2 == 1) {
    if (has_alpha || has_transparency) png_set_strip_alpha(png);
  } else if (has_transparency) {
    png_set_tRNS_to_alpha(png);
  } else if (!has_alpha) {
    png_set_add_alpha(png, (1U << depth) - 1, PNG_FILLER_AFTER);
  }
  if (!options.keep_16_bits) png_set_strip_16(png);
  if (std::endian::native == std::endian::little) png_set_swap(png);
  png_set_packing(png);
  if (has_palette) png_set_palette_to_rgb(png);
  if (is_grey && depth < 8) png_set_expand_gray_1_2_4_to_8(png);
  if (is_grey && channels >= 3) png_set_gray_to_rgb(png);
  if (!is_grey && channels < 3) png_set_rgb_to_gray(png, PNG_ERROR_ACTION_NONE, 0.299, 0.587);
  return channels;
}

void decode_png(std::string_view file, const DecodeOptions& options,
                const PixelAllocator& allocate) {
  const PngReader reader;
  if (reader.info == nullptr) throw std::bad_alloc();
  png_structp png = reader.png;
  png_set_read_fn(png, &file, read_png_bytes);
  // Text and colour profiles go unused, and can inflate without end.
  png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_NEVER,
                              reinterpret_cast<png_const_bytep>("zTXt\0iTXt\0iCCP"), 3);
  png_read_info(png, reader.info);
  const bool is_wide = options.keep_16_bits && png_get_bit_depth(png, reader.info) == 16;
  const ImageHeader header{png_get_image_height(png, reader.info),
                           png_get_image_width(png, reader.info),
                           choose_png_conversions(png, reader.info, options), is_wide ? 2 : 1};
  uint8_t* const pixels = allocate(header);
  if (pixels == nullptr) return;
  const int passes = png_set_interlace_handling(png);
  png_read_update_info(png, reader.info);
  const size_t row_bytes = header.width * header.channels * header.sample_bytes;
  if (png_get_rowbytes(png, reader.info) != row_bytes)
    png_error(png, "its colours cannot be converted to these channels");
  for (int pass = 0; pass < passes; ++pass) {
    for (int64_t y = 0; y < header.height; ++y) png_read_row(png, pixels + y * row_bytes, nullptr);
  }
  png_read_end(png, nullptr);
}

[[noreturn]] void throw_jpeg_error(j_common_ptr jpeg) {
  std::array<char, JMSG_LENGTH_MAX> cause{};
  jpeg->err->format_message(jpeg, cause.data());
  throw std::invalid_argument(cause.data());
}

/// After these warnings libjpeg would make pixels up.
void review_jpeg_message(j_common_ptr jpeg, int /*level*/) {
  switch (jpeg->err->msg_code) {
    case JWRN_JPEG_EOF:
    case JWRN_HIT_MARKER:
    case JWRN_HUFF_BAD_CODE:
    case JWRN_MUST_RESYNC: throw_jpeg_error(jpeg);
    default: break;
  }
}

/// Each scan of a progressive file costs a pass over the image, however few bytes it has.
void limit_jpeg_scans(j_common_ptr jpeg) {
  constexpr int kMostScans = 500;  // A guess. Encoders write about ten.
  if (reinterpret_cast<j_decompress_ptr>(jpeg)->input_scan_number > kMostScans)
    throw std::invalid_argument("it has more than the limit of 500 scans");
}

/// Adobe's programs store inks inverted.
void inks_to_rgb(const std::vector<uint8_t>& inks, bool inverted, uint8_t* rgb) {
  const auto light = [&](size_t at) { return inverted ? inks[at] : 255 - inks[at]; };
  for (size_t pixel = 0; pixel < inks.size(); pixel += 4) {
    for (size_t ink = 0; ink < 3; ++ink) *rgb++ = light(pixel + ink) * light(pixel + 3) / 255;
  }
}

void decode_jpeg(std::string_view file, const DecodeOptions& options,
                 const PixelAllocator& allocate) {
  jpeg_error_mgr errors{};
  jpeg_progress_mgr progress{.progress_monitor = limit_jpeg_scans};
  jpeg_decompress_struct jpeg{.err = jpeg_std_error(&errors)};
  errors.error_exit = throw_jpeg_error;
  errors.emit_message = review_jpeg_message;
  const std::unique_ptr<jpeg_decompress_struct, void (*)(j_decompress_ptr)> owner(
      &jpeg, jpeg_destroy_decompress);
  jpeg_create_decompress(&jpeg);
  jpeg.progress = &progress;
  jpeg_mem_src(&jpeg, reinterpret_cast<const uint8_t*>(file.data()), file.size());
  jpeg_read_header(&jpeg, TRUE);

  const int channels = options.channels != 0 ? options.channels : std::min(jpeg.num_components, 3);
  if (channels != 1 && channels != 3) throw std::invalid_argument("JPEG gives 1 or 3 channels");
  const bool has_inks = channels == 3 && jpeg.out_color_space == JCS_CMYK;
  if (!has_inks) jpeg.out_color_space = channels == 1 ? JCS_GRAYSCALE : JCS_RGB;
  jpeg.scale_num = 1;
  jpeg.scale_denom = options.shrink;
  jpeg.do_fancy_upsampling = options.fancy_upsampling ? TRUE : FALSE;
  jpeg.dct_method = options.accurate_dct ? JDCT_ISLOW : JDCT_IFAST;
  jpeg_calc_output_dimensions(&jpeg);
  uint8_t* pixels =
      allocate({jpeg.output_height, jpeg.output_width, channels, 1, jpeg.num_components});
  if (pixels == nullptr) return;

  jpeg_start_decompress(&jpeg);
  std::vector<uint8_t> inks(has_inks ? size_t{4} * jpeg.output_width : 0);
  for (JDIMENSION y = 0; y < jpeg.output_height; ++y) {
    JSAMPROW row = has_inks ? inks.data() : pixels;
    if (jpeg_read_scanlines(&jpeg, &row, 1) != 1) throw std::invalid_argument("a row is missing");
    if (has_inks) inks_to_rgb(inks, jpeg.saw_Adobe_marker != 0, pixels);
    pixels += size_t{jpeg.output_width} * channels;
  }
}

}  // namespace

const ImageCodecs& image_codecs() {
  static constexpr ImageCodecs kCodecs = {decode_png, decode_jpeg};
  return kCodecs;
}

}  // namespace tw::library
