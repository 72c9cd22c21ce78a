#include "cli/terminal.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdio>
#include <cstring>

#include "base/error.h"

namespace tw::cli {
namespace {

/// Takes the cursor back over a progress bar, on a terminal.
std::string_view erase_line() { return isatty(STDERR_FILENO) != 0 ? "\r\x1b[K" : ""; }

void print_aside(const std::string& text) { std::fputs(text.c_str(), stderr); }

}  // namespace

void print(std::string_view text) {
  const bool written =
      std::fwrite(text.data(), 1, text.size(), stdout) == text.size() && std::fflush(stdout) == 0;
  if (written || errno == EPIPE) return;
  throw UserError(cat("cannot write to standard output: ", std::strerror(errno)),
                  "check where it is redirected to");
}

void print_notice(const std::string& text) { print_aside(cat(erase_line(), "note: ", text, '\n')); }

std::string printable(std::string_view text) {
  const bool plain =
      std::ranges::none_of(text, [](unsigned char byte) { return byte < 0x20 || byte == 0x7f; });
  return plain ? std::string(text) : quote(text);
}

std::string with_decimals(double number, int decimals) {
  std::array<char, 64> digits{};
  std::snprintf(digits.data(), digits.size(), "%.*f", decimals, number);
  return digits.data();
}

std::string format_table(const Table& rows, Align align) {
  std::vector<size_t> widths;
  for (const auto& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  std::string text;
  for (const auto& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) {
      const std::string padding(widths[i] - row[i].size(), ' ');
      text += align == Align::Right ? cat("  ", padding, row[i]) : cat("  ", row[i], padding);
    }
    text.erase(text.find_last_not_of(' ') + 1);
    text += '\n';
  }
  return text;
}

Progress::~Progress() { print_aside(std::string(erase_line())); }

void Progress::show(int64_t done, int64_t total, std::string_view label) {
  constexpr int64_t kBarWidth = 24;
  constexpr std::chrono::seconds kLogInterval(2);
  const bool in_place = !erase_line().empty();
  const auto now = std::chrono::steady_clock::now();
  if (!in_place && now - last_line_ < kLogInterval) return;
  last_line_ = now;
  const int64_t filled = kBarWidth * done / std::max<int64_t>(total, 1);
  print_aside(cat(erase_line(), '[', std::string(filled, '#'), std::string(kBarWidth - filled, '.'),
                  "] ", label, in_place ? "" : "\n"));
}

}  // namespace tw::cli
