#pragma once

#include <span>
#include <string>
#include <string_view>

namespace tw {

/// The candidate that the fewest typing slips turn into `word`, whatever the case of its letters.
/// Empty if there are none.
[[nodiscard]] std::string nearest_word(std::string_view word,
                                       std::span<const std::string> candidates);

/// Whether `text` is `pattern` with any run of letters for each `*`, and one letter for each `?`.
[[nodiscard]] bool matches_glob(std::string_view pattern, std::string_view text);

}  // namespace tw
