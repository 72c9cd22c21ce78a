#include <nanobind/stl/optional.h>

#include "arrays.h"
#include "definitions.h"
#include "options.h"
#include "unlocked.h"
#include "verify/verify_model.h"

namespace nb = nanobind;

namespace tw::python {
namespace {

nb::str verify(const nb::bytes& path, const nb::dict& checked, nb::handle inputs,
               nb::handle expected, int64_t batch, std::optional<double> rtol,
               std::optional<double> atol) {
  const std::string file = to_path(path);
  const ModelOptions options = to_options(checked);
  const VerifyOptions verifying{
      .expected = to_tensors(expected), .batch = batch, .tolerance = {rtol, atol}};
  const std::vector<NamedTensor> given = to_tensors(inputs);
  std::string json;
  {
    const Unlocked unlocked;
    json = verification_as_json(
        verify_model(file, options, verifying, [&](const Model&) { return given; }));
  }
  return to_text(json);
}

}  // namespace

void define_verify(nb::module_& module) {
  module.def("verify", verify, nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(),
             nb::arg().none(), nb::arg().none());
}

}  // namespace tw::python
