#include "graph/fusion_limits.h"

#include <algorithm>

#include "base/text.h"

namespace tw {
namespace {

template <typename Test>
bool any_limits(const Origins& origins, Test test) {
  return has_limits(origins) &&
         std::ranges::any_of(origins, [&](const auto& origin) { return test(*origin->limits); });
}

Origins distinct_origins(const Origins& origins) {
  Origins distinct;
  for (const auto& origin : origins) {
    if (std::ranges::count(distinct, origin) == 0) distinct.push_back(origin);
  }
  return distinct;
}

std::string rule_at(const std::string& where) {
  return where.empty() ? "a rule" : "the rule at " + where;
}

}  // namespace

bool has_limits(const Origins& origins) { return !origins.empty() && origins[0]->limits; }

std::string rule_against_fusing(const Origins& a, const Origins& b, int level) {
  if (!has_limits(a) || !has_limits(b)) return "";
  Origins both = a;
  both.insert(both.end(), b.begin(), b.end());
  both = distinct_origins(both);
  if (both.size() == std::min(distinct_origins(a).size(), distinct_origins(b).size())) return "";
  const bool asked_for = in_one_sequence(a, b);
  for (const auto& origin : both) {
    const FusionLimits& limits = *origin->limits;
    if (limits.never.value)
      return cat(rule_at(limits.never.where), " says never to fuse ", describe({origin}));
    if (limits.level.value < level && !asked_for) {
      return cat(rule_at(limits.level.where), " puts ", describe({origin}), " at level ",
                 limits.level.value);
    }
    if (std::ssize(both) > limits.max_nodes.value)
      return cat(rule_at(limits.max_nodes.where), " sets max_nodes to ", limits.max_nodes.value);
  }
  return "";
}

bool in_one_sequence(const Origins& a, const Origins& b) {
  if (!has_limits(a) || !has_limits(b)) return false;
  const int sequence = a[0]->limits->sequence;
  const auto is_outside = [&](const FusionLimits& limits) { return limits.sequence != sequence; };
  return sequence >= 0 && !any_limits(a, is_outside) && !any_limits(b, is_outside);
}

bool in_any_sequence(const Origins& origins) {
  return any_limits(origins, [](const FusionLimits& limits) { return limits.sequence >= 0; });
}

bool must_be_copied(const Origins& view) {
  return any_limits(view, [](const FusionLimits& limits) {
    return limits.is_view &&
           (limits.never.value || (limits.level.value == 0 && limits.sequence < 0));
  });
}

bool may_restructure(const Origins& origins) {
  return !any_limits(origins, [](const FusionLimits& limits) { return limits.level.value < 3; });
}

bool may_merge(const Origins& origins) {
  return !any_limits(origins, [](const FusionLimits& limits) {
    return limits.level.value < 3 || limits.never.value || limits.sequence >= 0 ||
           limits.max_nodes.value != FusionLimits::kUnlimited;
  });
}

Stated<int64_t> scratch_cap(const Origins& origins) {
  Stated<int64_t> cap{FusionLimits::kUnlimited};
  for (const auto& origin : origins) {
    if (origin->limits && origin->limits->max_scratch_bytes.value < cap.value)
      cap = origin->limits->max_scratch_bytes;
  }
  return cap;
}

}  // namespace tw
