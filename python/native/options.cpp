#include "options.h"

#include "config/config.h"
#include "settings.h"

namespace nb = nanobind;

namespace tw::python {
namespace {

void warn(const std::string& notice) {
  const nb::gil_scoped_acquire gil;
  if (PyErr_WarnEx(PyExc_UserWarning, to_text(notice).c_str(), 1) < 0) throw nb::python_error();
}

}  // namespace

ModelOptions to_options(const nb::dict& checked) {
  ModelOptions options = options_from_keywords(to_settings(checked));
  options.notice = warn;
  return options;
}

std::string to_path(nb::handle bytes) { return nb::cast<nb::bytes>(bytes).c_str(); }

nb::str to_text(std::string_view text) {
  return nb::steal<nb::str>(
      PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "backslashreplace"));
}

}  // namespace tw::python
