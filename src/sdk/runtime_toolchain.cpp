#include "sdk/runtime_toolchain.h"

#include "backends/cpu/run/cpu_loader.h"

namespace tw {
namespace {

constexpr const char* kAdviceWithoutCompiler =
    "run this release's `tilewright compile MODEL -o model.twm` for this machine, or link "
    "libtilewright in place of libtilewright_runtime";

class RuntimeToolchain final : public Toolchain, public CpuLoader {
  ModelOptions read_options(Setting keywords) const override {
    ModelOptions options;
    for (const Setting& entry : keywords.as_keywords()) {
      if (entry.key == "seed") {
        options.seed = entry.as_integer(0, INT64_MAX);
        continue;
      }
      if (entry.key != "threads") {
        throw UserError(cat("the runtime-only library has no option ", quote(entry.key)),
                        "give it when compiling; only `threads` and `seed` apply here");
      }
      options.compile.threads = static_cast<int>(entry.as_integer(1, 1024));
    }
    return options;
  }

  const Backend& settle_options(ModelOptions& /*options*/) const override { return *this; }

  std::unique_ptr<ModelSource> open(const std::string& path,
                                    const ModelOptions& /*options*/) const override {
    return open(map_file(path));  // It says what is wrong with a file that cannot be read.
  }

  std::unique_ptr<ModelSource> open(const MappedFile& file) const override {
    throw UserError(cat(quote(file.path), " is not a .twm file, and this library has no compiler"),
                    kAdviceWithoutCompiler);
  }

  bool has_compiler() const override { return false; }

  std::unique_ptr<Executable> compile(const Graph& /*graph*/,
                                      const ModelOptions& /*options*/) const override {
    throw UserError("this library has no compiler", kAdviceWithoutCompiler);
  }
};

}  // namespace

const Toolchain& runtime_toolchain() {
  static const auto* const toolchain = new RuntimeToolchain;
  return *toolchain;
}

}  // namespace tw
