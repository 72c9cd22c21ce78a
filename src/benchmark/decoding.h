#pragma once

#include <string_view>

#include "benchmark/sweep.h"

namespace tw {

/// A decoder takes its KV cache in inputs named `past_key_values.X`, and returns it as `present.X`.
inline constexpr std::string_view kPastPrefix = "past_key_values.";

/// Times a decoder token by token, on a state, so that every
/// request has a new length. The prompt and the first token after it are not timed. Tokens are made
/// up. A `batch` of 0 is the one that the model fixes, or else 1. Throws UserError if the model is
/// no such decoder.
[[nodiscard]] BatchTiming time_decoding(Model& model, int64_t batch, int64_t prompt, int64_t tokens,
                                        const ProgressSink& progress);

}  // namespace tw
