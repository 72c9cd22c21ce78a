// The runtime-only library links neither libpng nor libjpeg. It opens a module that does, for the
// first image.

#include <dlfcn.h>

#include "base/error.h"
#include "library/image_codecs.h"

namespace tw::library {
namespace {

/// The module is never closed. Its name holds the release, so both sides agree on ImageCodecs.
const ImageCodecs& open_codec_module() {
  void* const module = dlopen(TILEWRIGHT_CODEC_MODULE, RTLD_NOW | RTLD_LOCAL);
  void* const entry = module != nullptr ? dlsym(module, "tilewright_image_codecs") : nullptr;
  if (entry == nullptr) {
    throw UserError(cat("the model decodes images, and its module does not load: ", dlerror()),
                    "install libpng and libjpeg-turbo, and keep " TILEWRIGHT_CODEC_MODULE
                    " beside libtilewright_runtime.so");
  }
  return (*static_cast<const decltype(&image_codecs)*>(entry))();
}

}  // namespace

const ImageCodecs& image_codecs() {
  static const ImageCodecs& codecs = open_codec_module();
  return codecs;
}

}  // namespace tw::library
