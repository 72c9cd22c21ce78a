#include "config/sections.h"

#include <algorithm>

#include "base/tensor.h"
#include "io/encoding.h"
#include "passes/pipeline.h"
#include "passes/rules.h"

namespace tw {
namespace {

constexpr size_t kLongestSequence = 64;

/// Either `"Conv2D, Relu"` or `["Conv2D", "Relu"]`.
std::vector<std::string> read_sequence(const Setting& sequence) {
  std::vector<std::string> operators;
  for (const Setting& item : sequence.as_list()) {
    std::string_view rest = item.as_text();
    for (size_t end = 0; end != std::string_view::npos; rest.remove_prefix(end + 1))
      operators.emplace_back(trimmed(rest.substr(0, end = rest.find(','))));
  }
  if (operators.size() < 2 || operators.size() > kLongestSequence ||
      std::ranges::count(operators, "") > 0)
    sequence.refuse_value(R"(list sequences of 2 to 64 operators, as in ["Conv2D, Relu"])");
  return operators;
}

/// `own_key` is the one further key that the table may have, and that the caller reads.
ScopeRules read_scope(const Setting& table, const std::string& own_key) {
  ScopeRules scope;
  for (const Setting& entry : table.as_keywords()) {
    const std::string key = entry.plain_key();
    if (key == "level") {
      scope.level = {entry.as_integer(0, 3), entry.where};
    } else if (key == "max_nodes") {
      scope.max_nodes = {entry.as_integer(1, INT32_MAX), entry.where};
    } else if (key == "max_scratch_bytes") {
      scope.max_scratch_bytes = {entry.as_integer(0, kMaxTensorBytes), entry.where};
    } else if (key == "never") {
      for (const Setting& op : entry.as_list()) scope.never.push_back({op.as_text(), op.where});
    } else if (key == "fuse") {
      for (const Setting& sequence : entry.as_list())
        scope.fuse.push_back({read_sequence(sequence), sequence.where});
    } else if (key != own_key) {
      entry.refuse_key(std::vector<std::string>{"level", "max_nodes", "max_scratch_bytes", "never",
                                                "fuse", own_key});
    }
  }
  return scope;
}

void read_switches(const Setting& table, const std::vector<std::string>& names,
                   std::vector<Switch>& switches) {
  for (const Setting& entry : table.as_keywords()) {
    const auto found = std::ranges::find(names, entry.plain_key(), [](const std::string& name) {
      return Setting{.key = name}.plain_key();
    });
    if (found == names.end()) entry.refuse_key(names);
    const std::string& name = *found;
    const bool on = entry.as_flag();
    if (!switched(switches, name).has_value()) switches.push_back({name, on, entry.where});
  }
}

}  // namespace

void read_fusion_table(const Setting& table, FusionRules& rules) {
  std::vector<ScopeRules> scopes = {read_scope(table, "scope")};
  if (const Setting* listed = table.find("scope")) {
    for (const Setting& item : listed->as_list()) {
      ScopeRules& scope = scopes.emplace_back(read_scope(item, "match"));
      const Setting* patterns = item.find("match");
      if (patterns == nullptr || patterns->as_list().empty())
        item.refuse_value(R"(say which nodes it is for, as in match = "backbone")");
      for (const Setting& pattern : patterns->as_list())
        scope.patterns.push_back({pattern.as_text(), pattern.where});
    }
  }
  rules.scopes.insert(rules.scopes.begin(), scopes.begin(), scopes.end());
}

void read_pass_table(const Setting& table, FusionRules& rules) {
  for (const Setting& entry : table.as_keywords()) {
    if (is_required_pass(entry.plain_key()))
      entry.refuse_value("every program needs this pass, so leave it out");
  }
  read_switches(table, optional_pass_names(), rules.passes);
}

void read_rewrite_table(const Setting& table, FusionRules& rules) {
  read_switches(table, rewrite_names(), rules.rewrites);
}

}  // namespace tw
