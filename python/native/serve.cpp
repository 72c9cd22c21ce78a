#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

#include <algorithm>

#include "benchmark/bench_requests.h"
#include "cli/arguments.h"
#include "definitions.h"
#include "model.h"
#include "options.h"
#include "unlocked.h"

namespace nb = nanobind;

namespace tw::python {
namespace {

std::optional<cli::Arguments> parse_serve_command(const nb::list& encoded_words) {
  std::vector<const char*> words;
  for (const nb::handle word : encoded_words) words.push_back(nb::cast<nb::bytes>(word).c_str());
  return cli::parse_arguments(static_cast<int>(words.size()), words.data());
}

/// Runs a made-up request, which pages the weights in and starts the workers. Returns why it was
/// not tried, or else an empty text. Throws UserError if the model refuses it.
std::string run_made_up_request(PythonModel& self) {
  constexpr int64_t kOpenSize = 32;  // A guess: the least that an image classifier takes.
  const Unlocked unlocked;
  const std::shared_ptr<EntryPoint> entry = bench_entry_point(self.model(), {});
  const std::shared_ptr<const Variant> variant = entry->prepare();
  const auto is_declared = [](const DeclaredTensor& input) { return input.dtype && input.dims; };
  if (!variant || !std::ranges::all_of(entry->inputs(), is_declared))
    return "it compiles only once it has a request; --shape may help";
  if (variant->has_variables()) return "a request would change its variables";
  std::vector<Dims> shapes;
  for (const DeclaredTensor& input : entry->inputs()) {
    Dims& dims = shapes.emplace_back(input.dims.value_or(Dims{}));
    if (!dims.empty() && dims[0] < 0) dims[0] = 1;
    std::ranges::replace(dims, int64_t{-1}, kOpenSize);
  }
  const BenchRequests proved_by_running(self.model(), {}, std::move(shapes));
  return "";
}

}  // namespace

void define_serve(nb::module_& module) {
  using Line = const cli::Arguments&;
  nb::class_<cli::Arguments>(module, "ServeCommand")
      .def_prop_ro("model", [](Line line) { return nb::bytes(line.model.c_str()); })
      .def_prop_ro("name", [](Line line) { return to_text(line.serve.name); })
      .def_prop_ro("host", [](Line line) { return to_text(line.serve.host); })
      .def_prop_ro("port", [](Line line) { return line.serve.port; })
      .def_prop_ro("grpc_port", [](Line line) { return line.serve.grpc_port; })
      .def_prop_ro("max_body_bytes", [](Line line) { return line.serve.max_body_bytes; })
      .def_prop_ro("signature", [](Line line) { return to_text(line.options.signature); });
  module.def("parse_serve_command", parse_serve_command);
  module.def("warm_up", run_made_up_request);
}

}  // namespace tw::python
