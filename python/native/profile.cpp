#include "arrays.h"
#include "definitions.h"
#include "options.h"
#include "profile/formats.h"
#include "profile/profile_model.h"
#include "unlocked.h"

namespace nb = nanobind;

namespace tw::python {
namespace {

nb::str profile(const nb::bytes& path, const nb::dict& checked, nb::handle inputs, int64_t batch,
                const nb::dict& files) {
  const std::string file = to_path(path);
  const ModelOptions options = to_options(checked);
  const auto path_of = [&](const char* key) {
    return files.contains(key) ? to_path(files[key]) : "";
  };
  const ProfileOptions profiling{.batch = batch,
                                 .baseline_file = path_of("baseline"),
                                 .json_file = path_of("json"),
                                 .trace_file = path_of("trace"),
                                 .report_file = path_of("report")};
  const std::vector<NamedTensor> rows = to_tensors(inputs);
  std::string json;
  {
    const Unlocked unlocked;
    json = profile_as_json(
        profile_model(file, options, profiling, [&](const Model&) { return rows; }));
  }
  return to_text(json);
}

}  // namespace

void define_profile(nb::module_& module) { module.def("profile", profile); }

}  // namespace tw::python
