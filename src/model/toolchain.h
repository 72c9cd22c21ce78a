#pragma once

#include <memory>

#include "backends/backend.h"
#include "base/function_ref.h"
#include "import/request.h"
#include "io/mapped_file.h"
#include "io/setting.h"

namespace tw {

/// What a model needs of the importers and the compiler. load/ has the whole of them, and the
/// runtime-only library has one that refuses all but .twm files. Every call may throw UserError.
class Toolchain {
 public:
  virtual ~Toolchain() = default;

  /// See `options_from_keywords`.
  [[nodiscard]] virtual ModelOptions read_options(Setting keywords) const = 0;
  /// Checks the options, fills in what has been tuned, and returns the back end that they name.
  [[nodiscard]] virtual const Backend& settle_options(ModelOptions& options) const = 0;
  /// Refuses, or gives notice of, the options that come too late for a compiled file.
  virtual void review_for_twm(const std::string& /*path*/, const ModelOptions& /*options*/) const {}

  /// These read a model that is not compiled yet.
  [[nodiscard]] virtual std::unique_ptr<ModelSource> open(const std::string& path,
                                                          const ModelOptions& options) const = 0;
  [[nodiscard]] virtual std::unique_ptr<ModelSource> open(const MappedFile& file) const = 0;

  [[nodiscard]] virtual bool has_compiler() const { return true; }
  /// Makes a graph ready to run on the options' back end. It ignores their memory budget.
  [[nodiscard]] virtual std::unique_ptr<Executable> compile(const Graph& graph,
                                                            const ModelOptions& options) const = 0;

  /// Keeps to the budget, if there is one. `build` is given the graph, or one that leaves its large
  /// tables in slow memory.
  using Build = FunctionRef<std::unique_ptr<Executable>(const Graph&)>;
  [[nodiscard]] virtual std::unique_ptr<Executable> within_budget(const Graph& graph,
                                                                  const ModelOptions& /*options*/,
                                                                  Build build) const {
    return build(graph);
  }
};

}  // namespace tw
