#pragma once

#include <vector>

#include "graph/graph.h"
#include "model/state_layout.h"

namespace tw {

/// What a program's inputs and outputs mean to a request that carries tensors to the next one.
struct StateWiring {
  struct Argument {
    enum Kind : uint8_t {
      Fed,       ///< `index` is a position among the inputs of the imported graph.
      Variable,  ///< `index` counts the graph's variables.
      Buffer,    ///< Of the pair `index`.
      Length,    ///< An empty tensor of shape [L,0], where the pair `index` holds L rows.
      Last,      ///< See `keep_last_positions`.
    };
    Kind kind = Fed;
    int index = 0;
  };

  /// How a pair gets its next value. The numbers are positions among the outputs, or -1.
  struct Update {
    int value = -1;  ///< All of it, or with an `axis` only the new rows. None: it stays as it is.
    int axis = -1;
    /// Where each sample's rows go, and the length afterwards. Without them, rows go at the end.
    int starts = -1;
    int length = -1;
    /// The first pair whose buffer the graph takes to have the same capacity.
    int capacity_of = -1;
  };

  struct Result {
    int output = 0;
    int uncut_axis = -1;  ///< Along the tokens, if the program gives them all whatever is asked.
  };

  std::vector<Argument> arguments;
  std::vector<Update> updates;  ///< For each pair.
  std::vector<Result> results;  ///< What the caller gets. The variables are the last outputs.
  int output_count = 0;
};

/// For running an imported graph as it is: each pair's output replaces its input whole.
[[nodiscard]] StateWiring wiring_of(const Graph& graph, size_t variables, const RequestForm& form);

struct StatefulGraph {
  Graph graph;
  StateWiring wiring;
};

/// Rewrites an imported graph so that a pair which only gains rows is never copied. Its input
/// becomes a buffer with an open capacity, whose used length is a size of its own, and its output
/// becomes the new rows. The concatenation remains for its other readers, as an ordinary map:
///
///     $0: float32[P,0] = input                 $3: float32[N,P+T] = map i1 < P ? $1[i0,i1]
///     $1: float32[N,capacity] = input                                          : $2[i0,i1-P]
///     $2: float32[N,T] = ...                   output 'present' = $2
///
/// Requires a form with a layout. Equal arguments give an equal graph, so a .twm file holds only
/// the program.
[[nodiscard]] StatefulGraph with_state(const Graph& graph, size_t variables,
                                       const RequestForm& form);

}  // namespace tw
