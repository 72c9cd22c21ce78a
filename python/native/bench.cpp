#include <nanobind/stl/vector.h>

#include "api/benchmark.h"
#include "arrays.h"
#include "definitions.h"
#include "options.h"
#include "unlocked.h"

namespace nb = nanobind;

namespace tw::python {
namespace {

nb::str bench(const nb::bytes& path, const nb::dict& checked, nb::handle inputs,
              std::vector<int64_t> batches, int streams) {
  const std::string file = to_path(path);
  const ModelOptions options = to_options(checked);
  const SweepOptions sweep{
      .batches = std::move(batches), .streams = streams, .notice = options.notice};
  const std::vector<NamedTensor> rows = to_tensors(inputs);
  std::string json;
  {
    const Unlocked unlocked;
    json = benchmark_as_json(benchmark(file, options, sweep, [&](const Model&) { return rows; }));
  }
  return to_text(json);
}

}  // namespace

void define_bench(nb::module_& module) { module.def("bench", bench); }

}  // namespace tw::python
