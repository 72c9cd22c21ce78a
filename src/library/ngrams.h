#pragma once

#include "library/definition.h"

namespace tw::library {

/// (tokens, I64 row splits) -> each row's runs of tokens as one string each, and their I64 splits.
///
/// strings: the separator, and the tokens that pad a row on the left and on the right.
/// ints: how many of those, or -1 for one fewer than the width; whether a row that is too short for
/// every width gives one n-gram of all its tokens; then the widths.
void join_ngrams(const LibraryCall& call, Inputs inputs, Outputs outputs);

/// A vocabulary of n-grams over tokens that are numbered from 0, as a trie.
struct NgramTrie {
  /// `ngrams[k]` is counted in column `columns[k]`, and none is empty.
  NgramTrie(const std::vector<std::vector<int64_t>>& ngrams, std::span<const int64_t> columns,
            int64_t token_count);

  // Node `t` is the n-gram of token `t` alone, and edge `e` leads to node `token_count + e`.
  Tensor edges;            ///< I64, ascending: `node * token_count + token`.
  Tensor columns_of_node;  ///< I64. -1 for a mere prefix.
};

/// (edges, columns_of_node, I64 tokens [rows, length]) -> F32 [rows, columns]: how often each
/// n-gram occurs. An unknown token is -1.
/// ints: the number of columns, and the most tokens that are skipped, evenly, inside an n-gram.
void count_ngrams(const LibraryCall& call, Inputs inputs, Outputs outputs);
[[nodiscard]] Tasks count_ngrams_tasks(const LibraryCall& call, InputShapes shapes);

}  // namespace tw::library
