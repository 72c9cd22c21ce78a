#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "base/executable.h"
#include "compiler/options.h"
#include "custom/catalog.h"
#include "verify/compare.h"
#include "verify/reference.h"

namespace tw {

/// Where a wrong answer starts.
struct Divergence {
  enum class Stage : uint8_t {
    Pass,
    BackEnd,         ///< The graph is right after every pass, so its kernels or its plan are wrong.
    CustomOperator,  ///< Its definition differs from the built-in operator that it replaces.
    Model,  ///< The program and the reference interpreter agree, against the expected outputs.
  };

  std::string node;
  std::string op;
  std::string difference;  ///< In that node's result.
  Stage stage = Stage::BackEnd;
  std::string pass;
  std::string rewrite;  ///< The rewrite at fault, if the pass is `apply_rules`.
};

/// The node of the user's model that `value` comes from.
[[nodiscard]] Divergence divergence_at(const Graph& graph, ValueId value);

struct Search {
  /// Makes a graph ready to run on the device, as `options` say.
  std::function<std::unique_ptr<Executable>(const Graph&)> compile;
  CompileOptions options;
  Tolerance tolerance;
  std::function<void(const std::string& step)> progress = [](const std::string&) {};
  Preferences preferences;  ///< Of the back end.
};

/// Finds where the compiled form of the reference's graph goes wrong, by three bisections:
///
///  1. the shortest start of the model that is wrong when compiled, which gives the node;
///  2. the first pass after which the interpreter gets that wrong too;
///  3. the rewrite without which it does not.
///
/// Empty if compiling the whole graph again gives right answers.
/// Skips: the bodies of loops and branches, which count as one node.
[[nodiscard]] std::optional<Divergence> locate_divergence(Reference& reference,
                                                          const Search& search);

/// Finds the first node whose result differs between a model with custom `operators` and the same
/// model with built-in ones, among the nodes that they replace.
[[nodiscard]] std::optional<Divergence> locate_replacement(Reference& custom, Reference& built_in,
                                                           const custom::Catalog& operators,
                                                           const Tolerance& tolerance);

}  // namespace tw
