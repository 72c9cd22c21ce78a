#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "import/request.h"

namespace tw {

/// An output that the next request takes as an input.
struct StatePair {
  std::string input;
  std::string output;

  bool operator==(const StatePair&) const = default;
};

/// Pairs each input whose name has `past` with the output that has `present` in its place:
/// `past_key_values.0.key` with `present.0.key`, or `past_0` with `present_0`.
[[nodiscard]] std::vector<StatePair> default_pairs(std::span<const std::string> inputs,
                                                   std::span<const std::string> outputs);

/// An axis of an input or an output.
struct NamedAxis {
  std::string name;
  int axis = 0;
};

/// What a model's graph says about one pair.
struct CarriedTensor {
  StatePair pair;
  /// With the sizes that the graph requires filled in.
  DeclaredTensor declared;
  /// For each open size: the fed axis that it equals, such as the batch. Without one it starts at
  /// 0.
  std::vector<std::optional<NamedAxis>> follows;
  /// The open axis along which the output is the input with more rows, or -1.
  int growing_axis = -1;
  /// Whether the output is the input again, or is the empty placeholder that a merged decoder gives
  /// for the keys of its encoder. For a merged decoder, this holds only while its flag is set.
  bool stays = false;
};

/// What all the states of one model with the same pairs share. It holds no expression.
struct StateLayout {
  std::weak_ptr<const void> model;  ///< Only to tell models apart.
  std::vector<CarriedTensor> tensors;
  bool has_default_pairs = false;
  /// The outputs to import, where the model's options lack some of the pairs'.
  std::vector<std::string> outputs;
  /// The input that tells a merged decoder whether there is a past.
  std::optional<DeclaredTensor> cache_flag;
  /// The axes of the other outputs that run along the new tokens.
  std::vector<NamedAxis> token_axes;
  bool has_variables = false;  ///< Also set where that is not known.

  [[nodiscard]] bool grows() const;
};

/// Reads the layout off a graph with open sizes. Throws UserError if a pair's types differ.
[[nodiscard]] StateLayout layout_of(const Graph& graph, size_t variables,
                                    std::span<const StatePair> pairs);

/// For a model that has no such graph. Only an open leading size is known: it is the batch.
[[nodiscard]] StateLayout layout_of(std::span<const DeclaredTensor> inputs,
                                    std::span<const StatePair> pairs);

/// Which rewriting of a model's graphs an entry point runs. The default is none.
struct RequestForm {
  std::vector<std::string> outputs;  ///< Empty: those of the model's options.
  std::shared_ptr<const StateLayout> layout;
  bool has_past = true;  ///< The value of the layout's cache flag.
  bool slices = false;   ///< Whether a request may ask for only the last positions.

  bool operator==(const RequestForm&) const = default;
};

}  // namespace tw
