// The one symbol of libtilewright_images, which runtime_codecs.cpp opens.

#include "library/image_codecs.h"

extern "C" [[gnu::visibility("default")]] const auto tilewright_image_codecs =
    &tw::library::image_codecs;
