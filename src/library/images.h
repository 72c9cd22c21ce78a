#pragma once

#include "library/definition.h"

namespace tw::library {

/// (a String scalar with a PNG or JPEG file) -> [height, width, channels], with TensorFlow's
/// values. ints: the bytes of a sample (1: U8, 2: U16, 4: F32 from 0 to 1), then `channels`,
/// `shrink`, `fancy_upsampling` and `accurate_dct` of DecodeOptions.
void decode_image(const LibraryCall& call, Inputs inputs, Outputs outputs);
[[nodiscard]] Tasks decode_image_tasks(const LibraryCall& call, InputShapes shapes);

/// (a String scalar with a JPEG file) -> I64 [3]: its height, width and channels.
void jpeg_shape(const LibraryCall& call, Inputs inputs, Outputs outputs);

}  // namespace tw::library
