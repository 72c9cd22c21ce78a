#include "compiler/explain.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/spelling.h"
#include "passes/attach_limits.h"

namespace tw {
namespace {

constexpr size_t kMostNodesShown = 12;

std::string fate_of(const FusionMap::ModelNode& node) {
  const std::string& pass = node.removed_by;
  if (pass.empty()) return "it is a constant, or no output needs its elements";
  if (pass == "inline_views" || pass == "choose_layouts")
    return "it only rearranges elements, and became part of its readers' subscripts";
  if (pass.starts_with("fold_")) return cat("it was computed at compile time, by ", pass);
  if (pass == "merge_operators") return "merge_operators made it part of a like node";
  return cat("it was simplified away, by ", pass);
}

std::string explain_part(const FusionMap& map, int number, const std::string& name) {
  const FusionMap::Part& part = map.parts[number];
  std::string text = !part.is_kernel          ? "  is a step of its own, and no kernel\n"
                     : part.nodes.size() == 1 ? cat("  is alone in group ", number, '\n')
                                              : cat("  is in group ", number, ", fused with\n");
  for (const auto& other : part.nodes) {
    if (other->name != name) text += cat("    ", describe({other}), '\n');
  }
  std::set<std::string> said;
  for (const FusionMap::Edge& edge : map.edges) {
    if (edge.from != number && edge.to != number) continue;
    const bool reads = edge.to == number;
    const std::string line =
        cat("  the group ", reads ? "reads " : "writes ", edge.type, reads ? " from " : " for ",
            describe(reads ? edge.maker : edge.reader));
    if (said.insert(line).second) text += cat(line, "\n    not fused: ", edge.reason, '\n');
  }
  return text;
}

/// A Graphviz string, in which each line is left-justified.
std::string dot_label(const std::string& lines) {
  std::string label = "\"";
  for (const char letter : lines) {
    if (letter == '\n') {
      label += "\\l";
    } else if (letter == '&') {
      label += "&amp;";
    } else {
      if (letter == '"' || letter == '\\') label += '\\';
      label += static_cast<unsigned char>(letter) < ' ' ? '?' : letter;
    }
  }
  return label + '"';
}

/// Why no group holds all of a sequence that is still computed. Empty if one does.
std::string why_apart(const FusionMap& map, const Origins& sequence) {
  std::map<int, size_t> members_in;
  size_t computed = 0;
  std::set<std::string> names;
  for (const auto& origin : sequence) {
    const auto node = map.nodes.find(origin->name);
    if (node == map.nodes.end() || node->second.parts.empty()) continue;
    ++computed;
    names.insert(origin->name);
    for (const int part : node->second.parts) ++members_in[part];
  }
  if (computed == 0 ||
      std::ranges::any_of(members_in, [&](const auto& entry) { return entry.second == computed; }))
    return "";
  const auto is_member = [&](const auto& origin) { return names.contains(origin->name); };
  for (const FusionMap::Edge& edge : map.edges) {
    if (std::ranges::any_of(edge.maker, is_member) && std::ranges::any_of(edge.reader, is_member) &&
        edge.maker[0] != edge.reader[0]) {
      return cat(describe(edge.reader), " stays apart from ", describe(edge.maker), ": ",
                 edge.reason);
    }
  }
  return cat("the nodes from ", describe(sequence), " on end up in different groups");
}

}  // namespace

std::string explain_node(const FusionMap& map, const std::string& name) {
  auto found = map.nodes.find(name);
  if (found == map.nodes.end() && name.ends_with(":0"))
    found = map.nodes.find(name.substr(0, name.size() - 2));
  if (found == map.nodes.end()) {
    std::vector<std::string> names;
    for (const auto& [known, node] : map.nodes) names.push_back(known);
    throw UserError(
        cat("there is no node ", quote(name), " that computes something for the outputs"),
        cat("the nearest name is ", quote(nearest_word(name, names)),
            "; `inspect --dot` shows the others"));
  }
  const FusionMap::ModelNode& node = found->second;
  std::string text = describe({node.origin}) + '\n';
  if (node.parts.empty()) text += cat("  is in no kernel: ", fate_of(node), '\n');
  for (const int part : node.parts) text += explain_part(map, part, found->first);
  return text;
}

std::string draw_parts(const FusionMap& map) {
  std::string text =
      "digraph groups {\n  node [shape=box, fontname=monospace, fontsize=10];\n"
      "  edge [fontname=monospace, fontsize=9];\n";
  for (size_t number = 0; number < map.parts.size(); ++number) {
    const FusionMap::Part& part = map.parts[number];
    std::string lines = part.is_kernel ? cat("group ", number, '\n') : "";
    for (size_t i = 0; i < std::min(part.nodes.size(), kMostNodesShown); ++i)
      lines += describe({part.nodes[i]}) + '\n';
    if (part.nodes.size() > kMostNodesShown)
      lines += cat("and ", part.nodes.size() - kMostNodesShown, " more\n");
    text += cat("  g", number, " [label=", dot_label(lines),
                part.is_kernel ? ", style=filled, fillcolor=lightblue" : ", style=rounded", "];\n");
  }
  std::set<std::pair<int, int>> drawn;
  for (const FusionMap::Edge& edge : map.edges) {
    if (!drawn.emplace(edge.from, edge.to).second) continue;
    text += cat("  g", edge.from, " -> g", edge.to, " [label=", dot_label(edge.type),
                ", tooltip=", dot_label(edge.reason), "];\n");
  }
  return text + "}\n";
}

std::vector<std::string> review_rules(const Graph& graph, const CompileOptions& options,
                                      const Preferences& preferences) {
  const FusionRules& rules = options.rules;
  std::vector<std::string> complaints;
  const auto complain = [&](const std::string& where, const std::string& text) {
    complaints.push_back(where.empty() ? text : cat(where, ": ", text));
  };
  for (const Switch& rewrite : rules.rewrites) {
    if (rewrite.on && !switched(rules.passes, "apply_rules").value_or(options.level > 0))
      complain(rewrite.where, cat(quote(rewrite.name), " is not used, since apply_rules is off"));
  }
  if (rules.scopes.empty()) return complaints;

  for (const ScopeRules& scope : rules.scopes) {
    if (scope.level && scope.level->value > options.level) {
      complain(scope.level->where,
               cat("level ", scope.level->value, " cannot be honoured under -O", options.level));
    }
  }
  const LimitedGraph limited = attach_limits(graph, rules);
  complaints.insert(complaints.end(), limited.complaints.begin(), limited.complaints.end());
  if (limited.sequences.empty()) return complaints;

  // A rule gets one complaint, however many of its matches fail.
  const FusionMap map = map_fusion(graph, options, preferences);
  std::map<std::string, std::pair<int, std::string>> failures;
  for (const SequenceMatch& match : limited.sequences) {
    const std::string reason = why_apart(map, match.nodes);
    if (!reason.empty()) ++failures.try_emplace(match.where, 0, reason).first->second.first;
  }
  for (const auto& [where, failure] : failures) {
    const auto& [count, reason] = failure;
    complain(where, cat("`fuse` cannot be honoured in ", count, count == 1 ? " place" : " places",
                        "; ", reason));
  }
  return complaints;
}

}  // namespace tw
