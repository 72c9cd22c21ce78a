#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace tw {

// What a user asks of fusion, as written. docs/configuration.md gives the meaning. Each `where` is
// the place in the configuration, for messages.

template <typename T>
struct Stated {
  T value{};
  std::string where;
};

/// The rules for the model nodes that `patterns` match, or for all if there are none.
struct ScopeRules {
  std::vector<Stated<std::string>> patterns;
  std::optional<Stated<int64_t>> level;
  std::optional<Stated<int64_t>> max_nodes;
  std::optional<Stated<int64_t>> max_scratch_bytes;
  std::vector<Stated<std::vector<std::string>>> fuse;
  std::vector<Stated<std::string>> never;
};

/// Turns a pass or a rewrite on or off.
struct Switch {
  std::string name;
  bool on = false;
  std::string where;
};

struct FusionRules {
  std::vector<ScopeRules> scopes;  ///< A later one overrides an earlier one.
  std::vector<Switch> passes;
  std::vector<Switch> rewrites;
};

/// What the first of `switches` with this name says, if there is one.
[[nodiscard]] std::optional<bool> switched(const std::vector<Switch>& switches,
                                           std::string_view name);

/// The rules as text, without their places, and sorted wherever order does not matter. Rules with
/// equal texts give equal programs. Empty if there are none.
[[nodiscard]] std::string canonical_text(const FusionRules& rules);

}  // namespace tw
