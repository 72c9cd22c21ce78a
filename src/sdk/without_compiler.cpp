// What the runtime-only library has in place of the importers, the compiler and its options.

#include "api/config.h"
#include "api/devices.h"
#include "api/memory_budget.h"
#include "api/tuning_database.h"
#include "base/error.h"
#include "io/mapped_file.h"

namespace tw {
namespace {

constexpr const char* kAdviceWithoutCompiler =
    "run this release's `tilewright compile MODEL -o model.twm` for this machine, or link "
    "libtilewright in place of libtilewright_runtime";

}  // namespace

ModelOptions options_from_keywords(Setting keywords) {
  ModelOptions options;
  for (const Setting& entry : keywords.as_keywords()) {
    if (entry.key != "threads") {
      throw UserError(cat("the runtime-only library has no option ", quote(entry.key)),
                      "give it when compiling; only `threads` applies here");
    }
    options.compile.threads = static_cast<int>(entry.as_integer(1, 1024));
  }
  return options;
}

void check_device_options(const ModelOptions& /*options*/) {}

bool uses_gpu(const ModelOptions& /*options*/) { return false; }

bool uses_scratchpad(const ModelOptions& /*options*/) { return false; }

void apply_tuning_database(ModelOptions& /*options*/) {}

void review_options_for_twm(const std::string& /*path*/, const ModelOptions& /*options*/) {}

std::unique_ptr<ModelSource> open_source(const std::string& path, const ModelOptions& /*options*/) {
  return open_source(map_file(path));  // It says what is wrong with a file that cannot be read.
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): the full library keeps the file.
std::unique_ptr<ModelSource> open_source(MappedFile file) {
  throw UserError(cat(quote(file.path), " is not a .twm file, and this library has no compiler"),
                  kAdviceWithoutCompiler);
}

std::unique_ptr<Executable> make_executable(const Graph& /*graph*/,
                                            const ModelOptions& /*options*/) {
  throw UserError("this library has no compiler", kAdviceWithoutCompiler);
}

std::unique_ptr<Executable> make_budgeted(
    const Graph& graph, const ModelOptions& options,
    FunctionRef<std::unique_ptr<Executable>(const Graph&)> /*compile*/) {
  return make_executable(graph, options);
}

}  // namespace tw
