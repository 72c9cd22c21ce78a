#include "kernel/choices.h"

#include <algorithm>

namespace tw {

int64_t Choices::pick(const std::string& name, int64_t rule, std::vector<int64_t> values) {
  values.push_back(rule);
  std::ranges::sort(values);
  values.erase(std::unique(values.begin(), values.end()), values.end());
  const auto picked = picks_.find(name);
  const bool is_offered =
      picked != picks_.end() && std::ranges::binary_search(values, picked->second);
  const int64_t value = is_offered ? picked->second : rule;
  std::erase_if(made_, [&](const Choice& choice) { return choice.name == name; });
  if (values.size() > 1) made_.push_back({name, std::move(values), rule, value});
  return value;
}

bool Choices::pick_whether(const std::string& name, bool rule) {
  return pick(name, rule ? 1 : 0, {0, 1}) != 0;
}

Picks Candidate::picks() const {
  Picks picks;
  for (const Choice& choice : choices) {
    if (choice.value != choice.rule) picks[choice.name] = choice.value;
  }
  return picks;
}

}  // namespace tw
