#include <nanobind/stl/vector.h>

#include "arrays.h"
#include "definitions.h"
#include "options.h"
#include "tune/tune_model.h"
#include "unlocked.h"

namespace nb = nanobind;

namespace tw::python {
namespace {

nb::str tune_file(const nb::bytes& path, const nb::dict& checked, nb::handle inputs,
                  std::vector<int64_t> batches, double budget, bool from_plain,
                  nb::handle progress) {
  const std::string file = to_path(path);
  const ModelOptions options = to_options(checked);
  const auto tell = [&](int64_t done, int64_t total, const std::string& status) {
    const nb::gil_scoped_acquire gil;
    progress(static_cast<double>(done) / static_cast<double>(total), to_text(status));
  };
  const tune::Options tuning{budget, std::move(batches), from_plain, tell};
  const std::vector<NamedTensor> rows = to_tensors(inputs);
  std::string json;
  {
    const Unlocked unlocked;
    json = tune::report_as_json(
        tune::tune_model(file, options, tuning, [&](const Model&) { return rows; }));
  }
  return to_text(json);
}

}  // namespace

void define_tune(nb::module_& module) { module.def("tune", tune_file); }

}  // namespace tw::python
