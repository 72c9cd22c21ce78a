#include "library/icu.h"

#include <dlfcn.h>

#include "base/error.h"

namespace tw::library {
namespace {

/// ICU puts its major version in the names of its file and its functions, but keeps its C interface
/// from one version to the next. So any version will do.
class IcuFile {
 public:
  IcuFile() {
    constexpr int kNewest = 120;
    constexpr int kOldest = 60;  // Earlier ones cut malformed UTF-8 into other pieces.
    if (try_version(U_ICU_VERSION_MAJOR_NUM)) return;
    for (int version = kNewest; version >= kOldest; --version) {
      if (try_version(version)) return;
    }
    throw UserError("the model needs Unicode's tables, and this system has no libicuuc.so",
                    kInstall);
  }

  template <typename Function>
  void bind(Function*& function, std::string_view name) const {
    function = reinterpret_cast<Function*>(dlsym(handle_, cat(name, '_', version_).c_str()));
    if (function == nullptr)
      throw UserError(cat("libicuuc.so.", version_, " has no function ", name), kInstall);
  }

 private:
  static constexpr const char* kInstall = "install the system's package of ICU, such as libicu72";

  bool try_version(int version) {
    version_ = version;
    handle_ = dlopen(cat("libicuuc.so.", version).c_str(), RTLD_NOW | RTLD_LOCAL);
    return handle_ != nullptr;
  }

  void* handle_ = nullptr;  ///< Never closed.
  int version_ = 0;
};

Icu open_system_icu() {
  const IcuFile file;
  Icu functions;
  file.bind(functions.lower_text, "ucasemap_utf8ToLower");
  file.bind(functions.upper_text, "ucasemap_utf8ToUpper");
  file.bind(functions.lower_character, "u_tolower");
  file.bind(functions.upper_character, "u_toupper");
  file.bind(functions.script_of, "uscript_getScript");
  file.bind(functions.open_converter, "ucnv_open");
  file.bind(functions.close_converter, "ucnv_close");
  file.bind(functions.reset_converter, "ucnv_reset");
  file.bind(functions.next_character, "ucnv_getNextUChar");
  file.bind(functions.set_error_callback, "ucnv_setToUCallBack");
  file.bind(functions.substitute, "UCNV_TO_U_CALLBACK_SUBSTITUTE");

  decltype(&ucasemap_open) open_case_map = nullptr;
  file.bind(open_case_map, "ucasemap_open");
  UErrorCode status = U_ZERO_ERROR;
  functions.root_case_map = open_case_map("", 0, &status);
  if (U_FAILURE(status)) throw std::bad_alloc();
  return functions;
}

}  // namespace

const Icu& system_icu() {
  static const Icu functions = open_system_icu();
  return functions;
}

}  // namespace tw::library
