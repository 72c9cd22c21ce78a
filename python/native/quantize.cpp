#include <nanobind/stl/vector.h>

#include "arrays.h"
#include "definitions.h"
#include "options.h"
#include "quantize/quantize_model.h"
#include "unlocked.h"

namespace nb = nanobind;

namespace tw::python {
namespace {

nb::str quantize_file(const nb::bytes& path, const nb::bytes& output, const nb::dict& checked,
                      const nb::list& inputs, double max_error, std::vector<int64_t> batches,
                      bool timed, nb::handle progress) {
  const std::string file = to_path(path);
  const ModelOptions options = to_options(checked);
  const auto tell = [&](int64_t done, int64_t total, const std::string& status) {
    const nb::gil_scoped_acquire gil;
    progress(static_cast<double>(done) / static_cast<double>(total), to_text(status));
  };
  const quantize::Options quantizing{to_path(output), max_error, std::move(batches), timed, tell};
  std::vector<std::vector<NamedTensor>> samples;
  for (const nb::handle request : inputs) samples.push_back(to_tensors(request));
  std::string json;
  {
    const Unlocked unlocked;
    json = report_as_json(
        quantize::quantize_model(file, options, quantizing, [&](const Model&) { return samples; }));
  }
  return to_text(json);
}

}  // namespace

void define_quantize(nb::module_& module) { module.def("quantize", quantize_file); }

}  // namespace tw::python
