#include "load/full_toolchain.h"

#include "backends/registry.h"
#include "base/file_mappings.h"
#include "compiler/explain.h"
#include "config/config.h"
#include "config/tuning_database.h"
#include "import/open.h"
#include "load/memory_budget.h"
#include "saved/cached_models.h"

#include <algorithm>

namespace tw {
namespace {

void check_options(const ModelOptions& options, const Abilities& abilities) {
  constexpr int kMostThreads = 1024;
  const CompileOptions& compile = options.compile;
  if (options.memory_budget > 0 && !abilities.keeps_budget) {
    throw UserError("only the CPU and GPUs can keep to a memory budget",
                    "leave out --memory-budget, or choose another device");
  }
  if (compile.precision != ProductPrecision::F32 &&
      std::ranges::count(abilities.precisions, compile.precision) == 0) {
    throw UserError(cat("the device ", quote(options.device), " cannot multiply in ",
                        kProductPrecisionNames[static_cast<size_t>(compile.precision)]),
                    "leave out --precision, or choose bf16 on the CPU, or add --device cuda");
  }
  if (compile.level < 0 || compile.level > 3) {
    throw UserError(cat("there is no optimisation level ", compile.level), "choose 0, 1, 2 or 3");
  }
  if (compile.threads < 0 || compile.threads > kMostThreads) {
    throw UserError(cat("cannot run on ", compile.threads, " threads"),
                    cat("choose from 1 to ", kMostThreads));
  }
  if (compile.tile_bytes < 0 || compile.tile_bytes > kMaxTensorBytes) {
    throw UserError(cat("tiles cannot be cut to ", compile.tile_bytes, " bytes"),
                    "give a size such as 4096");
  }
}

class FullToolchain final : public Toolchain {
  ModelOptions read_options(Setting keywords) const override {
    return options_from_keywords(std::move(keywords));
  }

  const Backend& settle_options(ModelOptions& options) const override {
    const Backend& backend = backend_for(options);
    check_options(options, backend.abilities());
    if (backend.abilities().has_kernels) apply_tuning_database(options);
    return backend;
  }

  void review_for_twm(const std::string& path, const ModelOptions& options) const override {
    if (!options.signature.empty()) {
      throw UserError(cat(quote(path), " is compiled, and has no signatures to choose from"),
                      "give the signature when compiling, and leave it out here");
    }
    if (!options.operators.canonical_text().empty())
      options.notice(cat(quote(path), " keeps the operators that it was compiled with, not these"));
  }

  std::unique_ptr<ModelSource> open(const std::string& path,
                                    const ModelOptions& options) const override {
    const Abilities abilities = backend_for(options).abilities();
    const bool cached = abilities.saves_code && !abilities.has_own_memory && !options.no_cache;
    return open_model(path, [&](const std::string& name) {
      MappedFile file = cached ? read_through_cache(name) : map_file(name);
      if (options.memory_budget > 0) map_in_small_pieces(file.bytes.data(), std::ssize(file.bytes));
      return file;
    });
  }

  std::unique_ptr<ModelSource> open(const MappedFile& file) const override {
    return open_model(file);
  }

  std::unique_ptr<Executable> compile(const Graph& graph,
                                      const ModelOptions& options) const override {
    const Backend& backend = backend_for(options);
    for (const std::string& notice : options.operators.unused_in(graph)) options.notice(notice);
    if (backend.abilities().has_kernels) {
      for (const std::string& complaint :
           review_rules(graph, options.compile, backend.preferences(options.compile)))
        options.notice(complaint);
    }
    return backend.compile(graph, options.memory_budget > 0 ? for_budget(graph, options) : options);
  }

  std::unique_ptr<Executable> within_budget(const Graph& graph, const ModelOptions& options,
                                            Build build) const override {
    return options.memory_budget > 0 ? make_budgeted(graph, options, build) : build(graph);
  }
};

}  // namespace

const Toolchain& full_toolchain() {
  static const auto* const toolchain = new FullToolchain;
  return *toolchain;
}

}  // namespace tw
