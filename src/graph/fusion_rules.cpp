#include "graph/fusion_rules.h"

#include <algorithm>

#include "base/text.h"

namespace tw {
namespace {

std::string sorted_lines(std::vector<std::string> lines) {
  std::ranges::sort(lines);
  std::string text;
  for (const std::string& line : lines) text += line + '\n';
  return text;
}

std::string canonical_scope(const ScopeRules& scope) {
  std::vector<std::string> lines;
  for (const auto& pattern : scope.patterns) lines.push_back("match " + quote(pattern.value));
  for (const auto& name : scope.never) lines.push_back("never " + quote(name.value));
  if (scope.level) lines.push_back(cat("level ", scope.level->value));
  if (scope.max_nodes) lines.push_back(cat("max_nodes ", scope.max_nodes->value));
  if (scope.max_scratch_bytes)
    lines.push_back(cat("max_scratch_bytes ", scope.max_scratch_bytes->value));
  std::string text = sorted_lines(std::move(lines));
  // Their order decides between sequences that overlap.
  for (const auto& sequence : scope.fuse) {
    text += "fuse";
    for (const std::string& name : sequence.value) text += ' ' + quote(name);
    text += '\n';
  }
  return text.empty() ? "" : "scope\n" + text;
}

}  // namespace

std::optional<bool> switched(const std::vector<Switch>& switches, std::string_view name) {
  const auto found = std::ranges::find(switches, name, &Switch::name);
  return found == switches.end() ? std::nullopt : std::optional(found->on);
}

std::string canonical_text(const FusionRules& rules) {
  std::vector<std::string> switches;
  for (const Switch& pass : rules.passes)
    switches.push_back(cat("pass ", quote(pass.name), pass.on ? " on" : " off"));
  for (const Switch& rewrite : rules.rewrites)
    switches.push_back(cat("rewrite ", quote(rewrite.name), rewrite.on ? " on" : " off"));
  std::string text = sorted_lines(std::move(switches));
  for (const ScopeRules& scope : rules.scopes) text += canonical_scope(scope);
  return text;
}

}  // namespace tw
