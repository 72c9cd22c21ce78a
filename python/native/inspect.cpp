#include <nanobind/stl/string.h>

#include "cli/commands.h"
#include "definitions.h"
#include "load/fusion_report.h"
#include "model.h"
#include "options.h"
#include "unlocked.h"

namespace nb = nanobind;

namespace tw::python {

void define_inspect(nb::module_& module) {
  module.def("inspect", [](PythonModel& model) {
    std::string json;
    {
      const Unlocked unlocked;
      json = cli::inspect_as_json(model.model());
    }
    return to_text(json);
  });
  module.def("explain", [](PythonModel& model, const std::string& node) {
    std::string text;
    {
      const Unlocked unlocked;
      text = explain_nodes(model.model(), {node});
    }
    return to_text(text);
  });
}

}  // namespace tw::python
