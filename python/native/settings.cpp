#include "settings.h"

namespace nb = nanobind;

namespace tw::python {
namespace {

/// Of a str, bytes or a path. Lone surrogates stand for the bytes of a file's name.
std::string bytes_of_text(nb::handle value) {
  const auto bytes = nb::cast<nb::bytes>(nb::module_::import_("os").attr("fsencode")(value));
  return {bytes.c_str(), bytes.size()};
}

Setting to_setting(nb::handle value, const std::string& key, const std::string& where, int depth);

void add_entries(Setting& table, nb::handle mapping, int depth) {
  for (const nb::handle key : mapping.attr("keys")()) {
    if (!PyUnicode_Check(key.ptr())) table.refuse_value("use strings as keys");
    const nb::object value = mapping[key];
    if (value.is_none()) continue;
    const std::string name = bytes_of_text(key);
    const std::string where = table.where.empty() ? table.key : table.where + '.' + table.key;
    table.items.push_back(to_setting(value, name, where, depth + 1));
  }
}

Setting to_setting(nb::handle value, const std::string& key, const std::string& where, int depth) {
  using enum Setting::Kind;
  Setting setting{.key = key, .where = where};
  if (depth > Setting::kDeepest) setting.refuse_value("it nests too deeply, or holds itself");
  PyObject* const object = value.ptr();
  if (PyUnicode_Check(object) || PyBytes_Check(object) || nb::hasattr(value, "__fspath__")) {
    setting.kind = Text;
    setting.text = bytes_of_text(value);
  } else if (nb::hasattr(value, "keys")) {
    add_entries(setting, value, depth);
  } else if (nb::hasattr(value, "tolist")) {  // NumPy's arrays and numbers.
    return to_setting(value.attr("tolist")(), key, where, depth + 1);
  } else if (nb::hasattr(value, "__iter__")) {
    setting.kind = List;
    for (const nb::handle item : value)
      setting.items.push_back(to_setting(item, key, where, depth + 1));
  } else {
    setting.kind = PyFloat_Check(object) ? Real : Other;
    setting.text = nb::repr(value).c_str();
    if (nb::hasattr(value, "__index__") && nb::try_cast(value.attr("__index__")(), setting.number))
      setting.kind = PyBool_Check(object) ? Flag : Integer;
  }
  return setting;
}

}  // namespace

Setting to_settings(const nb::dict& keywords) { return to_setting(keywords, "", "", 0); }

}  // namespace tw::python
