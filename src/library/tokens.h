#pragma once

#include "library/definition.h"
#include "library/pattern.h"

namespace tw::library {

// ONNX's ways to cut strings up. Each takes a vector, and gives I64 row splits and the tokens.

/// ints: the most splits, or -1. strings: the separator; an empty one stands for a run of blanks,
/// and drops those at both ends. An empty string has no tokens.
void split_tokens(const LibraryCall& call, Inputs inputs, Outputs outputs);

/// Cuts UTF-8 text. ints: the Cut, and the fewest characters of a token. strings: the patterns.
class FindTokens final : public Prepared {
 public:
  enum class Cut : uint8_t {
    Characters,
    Matches,     ///< Of the one pattern.
    Separators,  ///< What lies between matches. Each pattern cuts what the one before left.
  };

  FindTokens(const LibraryCall& call, Inputs constants);
  void run(const LibraryCall& call, Inputs inputs, Outputs outputs) const override;

 private:
  std::vector<std::unique_ptr<const Pattern>> patterns_;
};

/// For either, at about `kNs` a string.
template <int kNs>
Tasks token_tasks(const LibraryCall& /*call*/, InputShapes /*shapes*/) {
  return {.row_axes = 1, .joins = {Join::RowSplits, Join::Concatenate}, .element_ns = kNs};
}

}  // namespace tw::library
