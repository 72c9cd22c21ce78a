#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/text.h"

namespace tw::cli {

// Results go to standard output; notices, progress and errors go to standard error.

/// Throws UserError if the text cannot be written. A reader that has left, as `head` does, is not
/// an error.
void print(std::string_view text);
void print_notice(const std::string& text);

/// A user's text with control characters escaped, so that it cannot drive the terminal.
[[nodiscard]] std::string printable(std::string_view text);

[[nodiscard]] std::string with_decimals(double number, int decimals);

enum class Align : uint8_t { Left, Right };
using Table = std::vector<std::vector<std::string>>;

/// Indented lines, with each column as wide as its widest cell.
[[nodiscard]] std::string format_table(const Table& rows, Align align);

/// A bar that is redrawn in place and erased at the end. In a log it is a line every few seconds.
class Progress {
 public:
  Progress() = default;
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();

  void show(int64_t done, int64_t total, std::string_view label);

 private:
  std::chrono::steady_clock::time_point last_line_;
};

}  // namespace tw::cli
