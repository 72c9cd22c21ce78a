#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace tw {

/// Instructions beyond those of a target's base.
struct Extension {
  std::string_view name;   ///< As LLVM spells it.
  std::string_view base;   ///< The only target that it can be added to.
  std::string_view needs;  ///< Another extension, which every CPU with this one has.
  /// Tilewright's code for it has run on a real processor. Otherwise it is used by default only
  /// after a self-check.
  bool has_run = false;
};

[[nodiscard]] std::span<const Extension> known_extensions();

/// Whether this machine has it, and lets this process use it.
[[nodiscard]] bool has_extension(std::string_view name);

/// A target's name taken apart, as `cpu:x86-64-v4` and `avx512vnni` from
/// `cpu:x86-64-v4+avx512vnni`.
struct TargetName {
  explicit TargetName(std::string_view name);
  std::string base;
  std::vector<std::string> extensions;
};

}  // namespace tw
