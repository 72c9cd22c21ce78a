#pragma once

#include <span>
#include <vector>

#include "library/library.h"

namespace tw::library {

/// A split, or a leaf. Its *numbers* are a threshold, the members of a set, or a leaf's weights.
struct ForestNode {
  enum Test : int32_t { kLeaf, kAtMost, kBelow, kMember };

  int32_t test = kLeaf;
  int32_t feature = 0;
  int32_t missing_is_true = 0;  ///< Whether NaN passes the test.
  int32_t if_false = 0;
  int32_t if_true = 0;
  int32_t first = 0;  ///< Of its numbers.
  int32_t count = 0;
};

/// Decision trees. A sample goes down each to a leaf, whose weights are votes for some targets.
struct Forest {
  std::vector<int32_t> roots;
  std::vector<ForestNode> nodes;
  std::vector<double> numbers;
  std::vector<int32_t> targets;  ///< One a number. Only those of leaves count.

  [[nodiscard]] std::span<const double> numbers_of(const ForestNode& node) const {
    return std::span(numbers).subspan(node.first, node.count);
  }
  /// Appends a node, whose numbers are those added since the last one, and returns its position.
  int32_t add(ForestNode node);
  void add_number(double number, int32_t target = 0);
};

enum class Aggregate : uint8_t { Sum, Min, Max };

/// What a target without votes gets: 0 or an infinity.
[[nodiscard]] double identity_of(Aggregate aggregate);

/// `total` with one more vote. NaN propagates.
[[nodiscard]] inline double with_vote(Aggregate aggregate, double total, double weight) {
  if (aggregate == Aggregate::Sum) return total + weight;
  const bool wins = aggregate == Aggregate::Min ? weight < total : weight > total;
  return wins || weight != weight ? weight : total;
}

// The call `forest`: (a forest's tables, samples [rows, features]) -> F64 [rows, targets]. Votes
// meet in the order of the trees.

inline constexpr int kForestTables = 4;

struct ForestSettings {
  int64_t targets = 1;
  Aggregate aggregate = Aggregate::Sum;
  DType dtype = DType::F32;  ///< Of the samples: F32 or F64. It holds every threshold and member.
};

[[nodiscard]] LibraryCall forest_call(const ForestSettings& settings);
[[nodiscard]] std::vector<Tensor> forest_tables(const Forest& forest);

// The inverses. They throw UserError unless every number is in range, children come before their
// parents, which rules out cycles, and the nodes' numbers follow each other.

[[nodiscard]] ForestSettings read_forest_settings(const LibraryCall& call);
[[nodiscard]] Forest read_forest(const ForestSettings& settings, Inputs tables);

}  // namespace tw::library
