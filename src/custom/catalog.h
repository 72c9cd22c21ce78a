#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/source_place.h"

namespace tw {
class Graph;
}

namespace tw::custom {

struct Definition;

/// The operators that a user has defined, and the nodes that each is for. Copies are cheap.
class Catalog {
 public:
  /// Adds the operators of a text, for the nodes whose names match one of the globs in `nodes`, or
  /// for all if there are none. They win over those added before. Throws UserError.
  void add(SourceText text, std::vector<std::string> nodes);

  /// What implements a node, or null. A definition with no domain serves every domain.
  [[nodiscard]] const Definition* find(std::string_view domain, std::string_view op,
                                       std::string_view node) const;

  /// A notice for each text, and each glob, that had no part in an imported graph.
  [[nodiscard]] std::vector<std::string> unused_in(const Graph& graph) const;

  /// Equal for catalogs that give equal graphs. Empty if there are no operators.
  [[nodiscard]] std::string canonical_text() const;

 private:
  struct Entry;
  std::vector<std::shared_ptr<const Entry>> entries_;
};

}  // namespace tw::custom
