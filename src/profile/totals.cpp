#include "profile/totals.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

namespace tw {
namespace {

using Keys = std::vector<std::string>;

Keys name_key(const ProfiledNode& node) { return {node.name}; }
Keys operator_key(const ProfiledNode& node) { return {node.op}; }

Keys scopes_of(const ProfiledNode& node) {
  constexpr size_t kDeepestScope = 16;
  Keys scopes;
  for (size_t slash = node.name.find('/', 1);
       slash != std::string::npos && scopes.size() < kDeepestScope;
       slash = node.name.find('/', slash + 1)) {
    scopes.push_back(node.name.substr(0, slash));
  }
  return scopes.empty() ? Keys{""} : scopes;
}

std::vector<ProfileTotal> totals_by(std::span<const ProfiledKernel> kernels,
                                    Keys (*keys_of)(const ProfiledNode&)) {
  std::map<std::string, ProfileTotal> by_key;
  for (const ProfiledKernel& kernel : kernels) {
    std::vector<const ProfiledNode*> owners;
    for (const ProfiledNode& node : kernel.nodes) {
      if (node.op == kernel.lead.op) owners.push_back(&node);
    }
    if (owners.empty()) owners.push_back(&kernel.lead);
    std::map<std::string, double> counts;
    for (const ProfiledNode* owner : owners) {
      for (const std::string& key : keys_of(*owner)) ++counts[key];
    }
    for (const auto& [key, count] : counts) {
      const double share = count / static_cast<double>(owners.size());
      ProfileTotal& total = by_key.try_emplace(key, ProfileTotal{key}).first->second;
      total.ms += share * kernel.ms;
      total.flops += share * kernel.flops;
      ++total.kernels;
    }
  }
  std::vector<ProfileTotal> totals;
  for (auto& [key, total] : by_key) totals.push_back(std::move(total));
  std::ranges::stable_sort(totals, std::greater(), &ProfileTotal::ms);
  return totals;
}

std::vector<ProfileChange> changes_between(const std::vector<ProfileTotal>& before,
                                           const std::vector<ProfileTotal>& after) {
  std::map<std::string, ProfileChange> by_name;
  for (const ProfileTotal& total : before) by_name[total.name].before_ms = total.ms;
  for (const ProfileTotal& total : after) by_name[total.name].after_ms = total.ms;
  std::vector<ProfileChange> changes;
  for (const auto& [name, change] : by_name)
    changes.push_back({name, change.before_ms, change.after_ms});
  std::ranges::stable_sort(changes, std::greater(),
                           [](const ProfileChange& change) { return std::abs(change.added_ms()); });
  return changes;
}

}  // namespace

std::vector<ProfileTotal> totals_by_operator(std::span<const ProfiledKernel> kernels) {
  return totals_by(kernels, operator_key);
}

std::vector<ProfileTotal> totals_by_scope(std::span<const ProfiledKernel> kernels) {
  return totals_by(kernels, scopes_of);
}

std::vector<ProfileTotal> telling_scopes(std::vector<ProfileTotal> scopes) {
  // Equal sums of the same terms in the same order are equal to the bit.
  std::set<std::pair<std::string, double>> parents;
  for (const ProfileTotal& scope : scopes) {
    const size_t slash = scope.name.rfind('/');
    if (slash != std::string::npos && slash > 0)
      parents.emplace(scope.name.substr(0, slash), scope.ms);
  }
  std::erase_if(
      scopes, [&](const ProfileTotal& scope) { return parents.contains({scope.name, scope.ms}); });
  return scopes;
}

ProfileComparison compare_profiles(const Profile& before, const Profile& after) {
  const auto changes = [&](auto keys_of) {
    return changes_between(totals_by(before.kernels, keys_of), totals_by(after.kernels, keys_of));
  };
  return {.before = before.summary,
          .kernels_before = before.kernels.size(),
          .nodes = changes(name_key),
          .operators = changes(operator_key),
          .scopes = changes(scopes_of)};
}

}  // namespace tw
