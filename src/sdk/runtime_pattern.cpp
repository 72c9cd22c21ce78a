// The runtime-only library does not link RE2. It opens a module that does, for the first pattern.

#include <dlfcn.h>

#include "base/error.h"
#include "library/pattern.h"

namespace tw::library {
namespace {

using PatternCompiler = decltype(&compile_pattern);

/// The module is never closed. Its name holds the release, so both sides agree on Pattern.
PatternCompiler open_pattern_module() {
  void* const module = dlopen(TILEWRIGHT_PATTERN_MODULE, RTLD_NOW | RTLD_LOCAL);
  void* const entry = module != nullptr ? dlsym(module, "tilewright_compile_pattern") : nullptr;
  if (entry == nullptr) {
    throw UserError(
        cat("the model has a regular expression, and its module does not load: ", dlerror()),
        "install RE2, and keep " TILEWRIGHT_PATTERN_MODULE " beside libtilewright_runtime.so");
  }
  return *static_cast<const PatternCompiler*>(entry);
}

}  // namespace

std::unique_ptr<const Pattern> compile_pattern(std::string_view expression, MatchRule rule) {
  static const PatternCompiler compile = open_pattern_module();
  return compile(expression, rule);
}

}  // namespace tw::library
