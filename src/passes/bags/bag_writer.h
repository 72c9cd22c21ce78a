#pragma once

#include <optional>
#include <string>
#include <vector>

#include "graph/graph.h"

namespace tw {

// Every Load here names a value of the graph that is being written.

/// The items that bags are made of: the points of some variables, numbered in row-major order.
struct Entries {
  Indices at;
  Expr keep = boolean(true);  ///< Any other entry is in no bag, and fails no check.
};

/// Which entries each bag has, as `BagLookup` says it.
struct Bags {
  Expr count;
  ValueId starts = 0;
  std::optional<ValueId> ends;
  std::optional<ValueId> order;
};

/// What an entry adds to its bag: a float32 for each value of `column`.
struct BagTerm {
  Expr value;
  Expr column;  ///< A variable, or 0 if the width is 1.
  int64_t width = 1;
};

/// Adds the library calls for bags to a graph, and the kernels that compute their operands.
class BagWriter {
 public:
  /// With `is_main`, the graph's inputs are the user's, and errors may name them.
  BagWriter(Graph& graph, bool is_main) : graph_(graph), is_main_(is_main) {}

  /// New nodes stand for these.
  void set_origins(Origins origins) { origins_ = std::move(origins); }

  /// A tensor with an axis for each of `at`, whose elements are `element`. If that only reads a
  /// tensor in row-major order, it is that tensor, whatever its shape.
  ValueId store(Expr element, const Indices& at);

  /// Puts each entry in the bag `row`, an integer. One that is negative is in no bag, unless a
  /// check in `row` refuses it. Of those in a bag that have the same `key`, if given, the last
  /// counts.
  Bags group(Expr count, const Entries& entries, Expr row, Expr key = {});

  /// The number of entries of one of the bags that `group` made, as an int64.
  [[nodiscard]] Expr length(const Bags& bags, Expr bag) const;

  /// The Sum or Max of each bag's terms: [bags, width].
  ValueId pool(const Bags& bags, const Entries& entries, Reducer reducer, const BagTerm& term);

 private:
  ValueId store_for_entries(Expr element, const Entries& entries, Expr column = 0);
  ValueId bag_numbers(Expr count);
  ValueId as_bytes(ValueId table);
  /// What errors call the input that `value` comes from, or nothing.
  std::string input_behind(ValueId value);

  Graph& graph_;
  bool is_main_;
  Origins origins_;
  std::vector<int> first_inputs_;  ///< For each value so far: an Input that it needs, or -1.
};

}  // namespace tw
