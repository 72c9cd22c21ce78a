#include "base/spelling.h"

#include <algorithm>
#include <cctype>
#include <cstdint>
#include <numeric>
#include <vector>

namespace tw {
namespace {

/// Levenshtein's distance between the ends of two words, which is where long names differ.
size_t edit_distance(std::string_view a, std::string_view b) {
  constexpr size_t kLongestCompared = 100;
  a.remove_prefix(a.size() - std::min(a.size(), kLongestCompared));
  b.remove_prefix(b.size() - std::min(b.size(), kLongestCompared));
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const unsigned char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 0; j < b.size(); ++j) {
      const bool same = std::tolower(letter) == std::tolower(static_cast<unsigned char>(b[j]));
      const size_t replaced = diagonal + (same ? 0 : 1);
      diagonal = row[j + 1];
      row[j + 1] = std::min({replaced, row[j] + 1, row[j + 1] + 1});
    }
  }
  return row.back();
}

}  // namespace

std::string nearest_word(std::string_view word, std::span<const std::string> candidates) {
  std::string nearest;
  size_t least = SIZE_MAX;
  for (const std::string& candidate : candidates) {
    // A word that is part of a candidate was more likely shortened than mistyped.
    const bool shortened = word.size() > 2 && candidate.find(word) != std::string::npos;
    const size_t distance = edit_distance(word, candidate) * (shortened ? 1 : 4);
    if (distance >= least) continue;
    least = distance;
    nearest = candidate;
  }
  return nearest;
}

bool matches_glob(std::string_view pattern, std::string_view text) {
  // Only the latest star ever needs to take more letters.
  size_t after_star = 0;
  size_t star_end = 0;
  size_t next = 0;
  for (size_t at = 0; at < text.size();) {
    if (next < pattern.size() && pattern[next] == '*') {
      after_star = ++next;
      star_end = at;
    } else if (next < pattern.size() && (pattern[next] == '?' || pattern[next] == text[at])) {
      ++next;
      ++at;
    } else if (after_star > 0) {
      next = after_star;
      at = ++star_end;
    } else {
      return false;
    }
  }
  return pattern.find_first_not_of('*', next) == std::string_view::npos;
}

}  // namespace tw
