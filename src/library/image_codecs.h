#pragma once

#include <cstdint>
#include <functional>
#include <stdexcept>
#include <string_view>

namespace tw::library {

// This is all that Tilewright asks of libpng and libjpeg-turbo. It needs no other part of
// Tilewright, so that the runtime-only library can keep them in a module, which it opens when a
// model decodes an image.

struct DecodeOptions {
  int channels = 0;  ///< 1, 3 or 4. With 0, those of the file.
  bool keep_16_bits = false;
  // For JPEG.
  int shrink = 1;  ///< 1, 2, 4 or 8.
  bool fancy_upsampling = true;
  bool accurate_dct = false;
};

struct ImageHeader {
  int64_t height = 0;
  int64_t width = 0;
  int channels = 0;
  int sample_bytes = 1;
  int file_channels = 0;  ///< Of a JPEG file: 4 where `channels` are made from inks.
};

/// Gives the memory for an image's rows, end to end, or null to stop there. It may throw, and is
/// called before anything of the image's size is allocated.
using PixelAllocator = std::function<uint8_t*(const ImageHeader&)>;

/// Each throws std::invalid_argument with the library's words if the file is damaged. Many threads
/// may call them at once.
struct ImageCodecs {
  using Decoder = void (*)(std::string_view file, const DecodeOptions&, const PixelAllocator&);
  Decoder png;
  Decoder jpeg;
};

/// Defined in image_codecs.cpp, and for the runtime-only library in sdk/runtime_codecs.cpp.
[[nodiscard]] const ImageCodecs& image_codecs();

}  // namespace tw::library
