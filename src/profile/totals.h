#pragma once

#include <span>
#include <vector>

#include "profile/profile.h"

namespace tw {

// A fused kernel cannot be timed node by node, so its time goes to its leading node. Other nodes of
// the same type get equal shares, as when the products of several branches have been merged.
// Each list has the slowest first.

[[nodiscard]] std::vector<ProfileTotal> totals_by_operator(std::span<const ProfiledKernel> kernels);

/// The node `a/b/c` counts in the scopes `a` and `a/b`. A node in no scope counts under "".
[[nodiscard]] std::vector<ProfileTotal> totals_by_scope(std::span<const ProfiledKernel> kernels);

/// Without the scopes whose whole time is in one inner scope, which would only repeat it.
[[nodiscard]] std::vector<ProfileTotal> telling_scopes(std::vector<ProfileTotal> scopes);

/// Matches by name, so the two may be fused differently.
[[nodiscard]] ProfileComparison compare_profiles(const Profile& before, const Profile& after);

}  // namespace tw
