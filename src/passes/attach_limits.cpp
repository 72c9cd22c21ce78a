#include "passes/attach_limits.h"

#include <algorithm>
#include <set>
#include <unordered_map>

#include "base/spelling.h"
#include "base/text.h"
#include "graph/access.h"
#include "graph/dependencies.h"
#include "graph/fusion_limits.h"
#include "graph/rewriter.h"

namespace tw {
namespace {

struct ModelNode {
  std::shared_ptr<const Origin> origin;
  std::vector<int> readers;
  FusionLimits limits{.is_view = true};
};

/// One name for an operator in every format and version.
std::string family_of(std::string op) {
  const size_t last_letter = op.find_last_not_of("0123456789");
  if (last_letter + 1 < op.size() && last_letter != std::string::npos && op[last_letter] == 'V')
    op.erase(last_letter);
  if (op == "FusedBatchNorm" || op == "BatchNormalization") return "BatchNorm";
  return op == "Conv" ? "Conv2D" : op;
}

bool is_operator(const std::string& pattern, const std::string& op) {
  return matches_glob(pattern, op) || family_of(pattern) == family_of(op);
}

/// A pattern names a node, or a name scope that holds it. ONNX exporters start names with a slash.
bool is_in_scope(std::string pattern, std::string_view name) {
  if (pattern.ends_with('/')) pattern.pop_back();
  if (name.starts_with('/') && !pattern.starts_with('/') && !pattern.starts_with('*'))
    name.remove_prefix(1);
  return matches_glob(pattern, name) || matches_glob(pattern + "/*", name);
}

class LimitResolver {
 public:
  explicit LimitResolver(const Graph& graph) { collect(graph); }

  LimitedGraph run(const Graph& graph, const FusionRules& rules) {
    std::vector<std::vector<bool>> members;
    for (const ScopeRules& scope : rules.scopes) set_limits(scope, members.emplace_back(in(scope)));
    // Later scopes override earlier ones, so their sequences claim nodes first.
    for (size_t i = rules.scopes.size(); i-- > 0;) {
      for (const auto& sequence : rules.scopes[i].fuse) match_sequence(sequence, members[i]);
    }
    for (ModelNode& node : nodes_) {
      node.origin = std::make_shared<const Origin>(Origin{
          node.origin->name, node.origin->op, std::make_shared<const FusionLimits>(node.limits)});
    }
    for (SequenceMatch& match : result_.sequences) replace_origins(match.nodes);
    result_.graph = with_limits(graph);
    return std::move(result_);
  }

 private:
  void collect(const Graph& graph) {
    for (const Node& node : graph.nodes()) {
      for (const auto& origin : node.origins) {
        const auto [entry, added] = numbers_.try_emplace(origin.get(), nodes_.size());
        if (added) nodes_.push_back({origin});
        if (node.as<Compute>() != nullptr) nodes_[entry->second].limits.is_view &= is_view(node);
      }
      for (const Graph* body : subgraphs_of(node)) collect(*body);
      if (node.origins.empty()) continue;
      const int reader = numbers_.at(node.origins[0].get());
      for (const ValueId input : node.inputs) {
        const Origins& source = graph.producer(input).origins;
        if (source.empty() || source[0] == node.origins[0]) continue;
        std::vector<int>& readers = nodes_[numbers_.at(source[0].get())].readers;
        if (readers.empty() || readers.back() != reader) readers.push_back(reader);
      }
    }
  }

  void complain(const std::string& where, const std::string& text) {
    result_.complaints.push_back(where.empty() ? text : cat(where, ": ", text));
  }

  /// Whether each node is in the scope.
  std::vector<bool> in(const ScopeRules& scope) {
    std::vector<bool> members(nodes_.size(), scope.patterns.empty());
    for (const auto& pattern : scope.patterns) {
      bool found = false;
      for (size_t i = 0; i < nodes_.size(); ++i) {
        if (is_in_scope(pattern.value, nodes_[i].origin->name)) found = members[i] = true;
      }
      if (!found) {
        complain(pattern.where, cat(quote(pattern.value), " matches no node; the nearest name is ",
                                    quote(nearest_word(pattern.value, names_and_scopes()))));
      }
    }
    return members;
  }

  [[nodiscard]] std::vector<std::string> names_and_scopes() const {
    std::set<std::string> names;
    for (const ModelNode& node : nodes_) {
      const std::string& name = node.origin->name;
      for (size_t end = 0; end != std::string::npos;)
        names.insert(name.substr(0, end = name.find('/', end + 1)));
    }
    return {names.begin(), names.end()};
  }

  /// Complains, and returns false, if the scope has no such operator.
  bool has_operator(const std::string& pattern, const std::string& where,
                    const std::vector<bool>& members) {
    std::set<std::string> present;
    for (size_t i = 0; i < nodes_.size(); ++i) {
      if (members[i]) present.insert(nodes_[i].origin->op);
    }
    if (present.empty()) return false;  // The scope's own complaint says why.
    if (std::ranges::any_of(present, [&](const auto& op) { return is_operator(pattern, op); }))
      return true;
    const std::vector<std::string> known(present.begin(), present.end());
    complain(where, cat(quote(pattern), " matches no operator here; the nearest is ",
                        quote(nearest_word(pattern, known))));
    return false;
  }

  void set_limits(const ScopeRules& scope, const std::vector<bool>& members) {
    for (const auto& never : scope.never) has_operator(never.value, never.where, members);
    for (size_t i = 0; i < nodes_.size(); ++i) {
      if (!members[i]) continue;
      FusionLimits& limits = nodes_[i].limits;
      limits.level = scope.level.value_or(limits.level);
      limits.max_nodes = scope.max_nodes.value_or(limits.max_nodes);
      limits.max_scratch_bytes = scope.max_scratch_bytes.value_or(limits.max_scratch_bytes);
      for (const auto& never : scope.never) {
        if (is_operator(never.value, nodes_[i].origin->op)) limits.never = {true, never.where};
      }
    }
  }

  void match_sequence(const Stated<std::vector<std::string>>& rule,
                      const std::vector<bool>& members) {
    for (const std::string& pattern : rule.value) {
      if (!has_operator(pattern, rule.where, members)) return;
    }
    const size_t known = result_.sequences.size();
    // Claimed nodes are never released, so a match that has failed at a node fails there again.
    std::set<std::pair<int, size_t>> dead_ends;
    for (int first = 0; first < std::ssize(nodes_); ++first) {
      std::vector<int> path;
      if (!extend(path, first, rule.value, members, dead_ends)) continue;
      SequenceMatch match{.where = rule.where};
      for (const int member : path) {
        nodes_[member].limits.sequence = static_cast<int>(result_.sequences.size());
        match.nodes.push_back(nodes_[member].origin);
      }
      result_.sequences.push_back(std::move(match));
    }
    if (result_.sequences.size() > known) return;
    std::string names;
    for (const std::string& name : rule.value) names += (names.empty() ? "" : ", ") + quote(name);
    complain(rule.where, cat("no nodes that are still free follow each other as ", names));
  }

  bool extend(std::vector<int>& path, int next, const std::vector<std::string>& operators,
              const std::vector<bool>& members, std::set<std::pair<int, size_t>>& dead_ends) const {
    const ModelNode& node = nodes_[next];
    if (!members[next] || node.limits.sequence >= 0 || dead_ends.contains({next, path.size()}) ||
        !is_operator(operators[path.size()], node.origin->op))
      return false;
    path.push_back(next);
    if (path.size() == operators.size()) return true;
    for (const int reader : node.readers) {
      if (extend(path, reader, operators, members, dead_ends)) return true;
    }
    path.pop_back();
    dead_ends.emplace(next, path.size());
    return false;
  }

  void replace_origins(Origins& origins) const {
    for (auto& origin : origins) origin = nodes_[numbers_.at(origin.get())].origin;
  }

  [[nodiscard]] Graph with_limits(const Graph& graph) const {
    Rewriter rewriter(graph, [&](const Graph& body) { return with_limits(body); });
    for (const Node& node : graph.nodes()) {
      Rewriter::Draft draft = rewriter.draft(node);
      replace_origins(draft.node.origins);
      rewriter.commit(node, std::move(draft));
    }
    return rewriter.finish();
  }

  std::vector<ModelNode> nodes_;
  std::unordered_map<const Origin*, int> numbers_;
  LimitedGraph result_;
};

}  // namespace

LimitedGraph attach_limits(const Graph& graph, const FusionRules& rules) {
  return LimitResolver(graph).run(graph, rules);
}

}  // namespace tw
