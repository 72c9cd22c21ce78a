#include "options.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

namespace nb = nanobind;

namespace tw::python {
namespace {

void warn(const std::string& notice) {
  const nb::gil_scoped_acquire gil;
  if (PyErr_WarnEx(PyExc_UserWarning, to_text(notice).c_str(), 1) < 0) throw nb::python_error();
}

}  // namespace

ModelOptions to_options(const nb::dict& checked) {
  const auto read = [&]<typename Field>(const char* keyword, Field& field) {
    if (checked.contains(keyword)) field = nb::cast<Field>(checked[keyword]);
  };
  const auto read_path = [&](const char* keyword, std::string& field) {
    if (checked.contains(keyword)) field = to_path(checked[keyword]);
  };
  ModelOptions options{.notice = warn};
  read("outputs", options.outputs);
  read("shapes", options.shapes);
  read("signature", options.signature);
  read("device", options.device);
  read("target", options.compile.target);
  read("threads", options.compile.threads);
  read("opt_level", options.compile.level);
  read("tile_bytes", options.compile.tile_bytes);
  read("relaxed_math", options.compile.relaxed_math);
  read_path("dump_ir", options.compile.dump_directory);
  return options;
}

std::string to_path(nb::handle bytes) { return nb::cast<nb::bytes>(bytes).c_str(); }

nb::str to_text(std::string_view text) {
  return nb::steal<nb::str>(
      PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "backslashreplace"));
}

}  // namespace tw::python
