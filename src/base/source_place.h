#pragma once

#include <string>

#include "base/error.h"

namespace tw {

/// A position in a text that a user wrote, with enough of that text to show it.
struct SourcePlace {
  std::string position;  ///< `file:line:column`, counted from 1.
  std::string before;    ///< The line up to the position.
  std::string after;     ///< The rest of the line.

  /// An error that starts with the position, and shows the line with a caret under it.
  [[nodiscard]] UserError error(const std::string& cause, const std::string& fix) const;
  bool operator==(const SourcePlace&) const = default;
};

/// A text whose lines end in `\n`, and the name that errors call it by.
struct SourceText {
  std::string name;
  std::string text;

  [[nodiscard]] SourcePlace place(size_t offset) const;
};

}  // namespace tw
