#include "library/library.h"

#include <map>

namespace tw {

LibraryFunction find_library_function(std::string_view name) {
  static const std::map<std::string_view, LibraryFunction> functions = {};
  const auto found = functions.find(name);
  return found == functions.end() ? nullptr : found->second;
}

}  // namespace tw
