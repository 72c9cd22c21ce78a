#include "base/source_place.h"

#include <algorithm>

namespace tw {
namespace {

size_t count_characters(std::string_view utf8) {
  return std::ranges::count_if(utf8, [](char byte) { return (byte & 0xc0) != 0x80; });
}

/// A tab or an escape would put the caret in the wrong column.
std::string with_controls_blanked(std::string_view text) {
  std::string plain(text);
  std::ranges::replace_if(
      plain, [](unsigned char byte) { return byte < ' ' || byte == 0x7f; }, ' ');
  return plain;
}

}  // namespace

UserError SourcePlace::error(const std::string& cause, const std::string& fix) const {
  return {cat(position, ": ", cause, "\n    ", before, after, "\n    ",
              std::string(count_characters(before), ' '), '^'),
          fix};
}

SourcePlace SourceText::place(size_t offset) const {
  constexpr size_t kMostShown = 100;
  const std::string_view passed = std::string_view(text).substr(0, offset);
  const std::string_view line = passed.substr(passed.rfind('\n') + 1);
  const std::string_view rest = std::string_view(text).substr(passed.size(), kMostShown);
  return {cat(name, ':', std::ranges::count(passed, '\n') + 1, ':', count_characters(line) + 1),
          with_controls_blanked(line.substr(line.size() - std::min(line.size(), kMostShown))),
          with_controls_blanked(rest.substr(0, rest.find('\n')))};
}

}  // namespace tw
