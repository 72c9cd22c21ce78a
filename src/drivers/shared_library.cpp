#include "drivers/shared_library.h"

#include <dlfcn.h>

#include <cstdlib>

#include "base/error.h"

namespace tw {

SharedLibrary::SharedLibrary(const std::string& what, const char* variable,
                             std::vector<std::string> files, const std::string& fix) {
  const char* const chosen = std::getenv(variable);
  const bool is_chosen = chosen != nullptr && *chosen != '\0';
  if (is_chosen) files = {chosen};
  std::string reason;
  for (const std::string& file : files) {
    handle_ = dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL);
    if (handle_ != nullptr) {
      file_ = file;
      return;
    }
    const char* const error = dlerror();
    if (reason.empty() && error != nullptr) reason = error;
  }
  throw UserError(cat("cannot open ", what, " (", reason, ")"),
                  is_chosen ? cat("correct or unset ", variable)
                            : cat(fix, ", or set ", variable, " to the library's file"));
}

void* SharedLibrary::find(const std::string& name) const { return dlsym(handle_, name.c_str()); }

void* SharedLibrary::require(const std::string& name) const {
  if (void* const function = find(name)) return function;
  throw UserError(cat(quote(file_), " has no function ", name), "install a newer version of it");
}

}  // namespace tw
