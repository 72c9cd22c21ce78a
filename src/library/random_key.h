#pragma once

#include <string_view>

// A graph is a pure function, so one with random operators takes a key as its last variable, and
// the model gives each request another. Nothing that depends on an input is folded, and each
// operator derives a stream of its own from the key, so none is shared. See docs/twm-format.md.

namespace tw::random_key {

/// Of the graph's input, and of the output that holds the next request's key.
inline constexpr std::string_view kName = "random key";

// The key is a U64 vector with these elements.
inline constexpr int kSeed = 0;       ///< The `seed` option, or else entropy.
inline constexpr int kFixedSeed = 1;  ///< The `seed` option, or else 0. For nodes with a seed.
inline constexpr int kRequest = 2;    ///< How many requests came before.
inline constexpr int kIteration = 3;  ///< 0. A graph may count its loops' iterations here.
inline constexpr int kWords = 4;

}  // namespace tw::random_key
