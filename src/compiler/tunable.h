#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/executable.h"
#include "kernel/choices.h"

namespace tw {

/// One graph on one back end, which can be built again and again under different picks. This is
/// all that the tuner knows of a back end, besides the times that its executables give to a Trace.
class Tunable {
 public:
  virtual ~Tunable() = default;

  /// The name under which compiles look up picks in `CompileOptions::tuned`.
  [[nodiscard]] virtual std::string machine() const = 0;

  /// The `kernel_key` of each kernel, as traces number them. No picks change this list.
  [[nodiscard]] virtual std::vector<std::string> kernel_keys() const = 0;

  /// What picks make of one kernel, without compiling it. Nothing if the result is illegal, which
  /// with no picks it never is. May be called from several threads at once.
  [[nodiscard]] virtual std::optional<Candidate> consider(int kernel, const Picks& picks) const = 0;

  /// Exactly what a compile gives that finds these picks.
  [[nodiscard]] virtual std::unique_ptr<Executable> build(const PicksByKernel& picks) = 0;

  /// The same, with further outputs that show what each kernel has computed.
  [[nodiscard]] virtual std::unique_ptr<Executable> build_exposed(const PicksByKernel& picks) = 0;
};

}  // namespace tw
