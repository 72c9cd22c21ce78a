#include "backends/gpu/drivers/shared_library.h"

#include <dlfcn.h>

#include <cstdlib>

#include "base/error.h"

namespace tw {

SharedLibrary::SharedLibrary(const std::string& what, const char* variable,
                             std::vector<std::string> files, const std::string& fix)
    : untried_(std::move(files)) {
  const char* const chosen = std::getenv(variable);
  const bool is_chosen = chosen != nullptr && *chosen != '\0';
  if (is_chosen) untried_ = {chosen};
  if (open_next()) return;
  throw UserError(cat("cannot open ", what, " (", first_failure_, ")"),
                  is_chosen ? cat("correct or unset ", variable)
                            : cat(fix, ", or set ", variable, " to the library's file"));
}

bool SharedLibrary::open_next() {
  while (!untried_.empty()) {
    const std::string file = std::move(untried_.front());
    untried_.erase(untried_.begin());
    void* const handle = dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL);
    if (handle == nullptr) {
      const char* const error = dlerror();
      if (first_failure_.empty() && error != nullptr) first_failure_ = error;
    } else if (handle != handle_) {  // Several names may be links to one file.
      handle_ = handle;
      file_ = file;
      return true;
    }
  }
  return false;
}

void* SharedLibrary::find(const std::string& name) const { return dlsym(handle_, name.c_str()); }

void* SharedLibrary::require(const std::string& name) const {
  if (void* const function = find(name)) return function;
  throw UserError(cat(quote(file_), " has no function ", name), "install a newer version of it");
}

}  // namespace tw
