#include <vector>

#include "cli/commands.h"
#include "definitions.h"

namespace nb = nanobind;

namespace tw::python {

void define_command(nb::module_& module) {
  module.def("run_command_line", [](const nb::list& encoded_words) {
    std::vector<const char*> words;
    for (const nb::handle word : encoded_words) words.push_back(nb::cast<nb::bytes>(word).c_str());
    return cli::run_command_line(static_cast<int>(words.size()), words.data());
  });
}

}  // namespace tw::python
