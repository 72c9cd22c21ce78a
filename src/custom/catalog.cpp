#include "custom/catalog.h"

#include <algorithm>

#include "base/spelling.h"
#include "custom/syntax.h"

namespace tw::custom {
namespace {

std::string_view without_domain(std::string_view name) { return name.substr(name.rfind('.') + 1); }

/// Adds the names of the model's nodes whose operators are among `definitions`.
void find_candidates(const Graph& graph, const std::vector<Definition>& definitions,
                     std::vector<std::string>& names) {
  for (const Node& node : graph.nodes()) {
    for (const auto& origin : node.origins) {
      const auto is_for_it = [&](const Definition& definition) {
        return without_domain(definition.name.text) == origin->op;
      };
      if (std::ranges::any_of(definitions, is_for_it)) names.push_back(origin->name);
    }
    if (const auto* loop = node.as<Loop>()) find_candidates(*loop->body, definitions, names);
    if (const auto* branch = node.as<Branch>()) {
      find_candidates(*branch->if_true, definitions, names);
      find_candidates(*branch->if_false, definitions, names);
    }
  }
}

}  // namespace

struct Catalog::Entry {
  std::vector<Definition> definitions;  ///< At least one, and all from one text.
  std::vector<std::string> nodes;
};

void Catalog::add(SourceText text, std::vector<std::string> nodes) {
  entries_.push_back(
      std::make_shared<const Entry>(Entry{parse_definitions(std::move(text)), std::move(nodes)}));
}

const Definition* Catalog::find(std::string_view domain, std::string_view op,
                                std::string_view node) const {
  for (size_t i = entries_.size(); i-- > 0;) {
    const Entry& entry = *entries_[i];
    const auto matches = [&](const std::string& glob) { return matches_glob(glob, node); };
    if (!entry.nodes.empty() && std::ranges::none_of(entry.nodes, matches)) continue;
    for (const std::string& name : {cat(domain, '.', op), cat(op)}) {
      for (const Definition& definition : entry.definitions) {
        if (definition.name.text == name) return &definition;
      }
    }
  }
  return nullptr;
}

std::vector<std::string> Catalog::unused_in(const Graph& graph) const {
  std::vector<std::string> notices;
  for (const auto& entry : entries_) {
    const std::string& text = entry->definitions[0].source->name;
    std::vector<std::string> candidates;
    find_candidates(graph, entry->definitions, candidates);
    if (candidates.empty()) {
      notices.push_back(cat("no node has an operator that ", quote(text),
                            " defines; tilewright inspect lists the model's operators"));
      continue;
    }
    for (const std::string& glob : entry->nodes) {
      const auto matches = [&](const std::string& name) { return matches_glob(glob, name); };
      if (std::ranges::any_of(candidates, matches)) continue;
      notices.push_back(cat(quote(glob), " matches no node that ", quote(text),
                            " could implement; the nearest is ",
                            quote(nearest_word(glob, candidates))));
    }
  }
  return notices;
}

std::string Catalog::canonical_text() const {
  std::string text;
  for (const auto& entry : entries_) {
    for (const std::string& glob : entry->nodes) text += quote(glob) + ' ';
    const SourceText& source = *entry->definitions[0].source;
    text += cat(quote(source.name), '=', quote(source.text), '\n');
  }
  return text;
}

}  // namespace tw::custom
