#pragma once

#include <span>
#include <string>
#include <vector>

#include "compiler/options.h"
#include "graph/graph.h"
#include "io/named_tensor.h"
#include "runtime/program.h"
#include "saved/blobs.h"

namespace tw {

/// What every later release can read of a .twm file, on any machine. See docs/twm-format.md.
struct PortableModel {
  Graph graph;  ///< As it was imported. Any further graphs have the same inputs and outputs.
  /// The values of the graph's last inputs, whose next values are its last outputs.
  std::vector<NamedTensor> variables;
  /// Inputs that decided the graph's shape. It ignores them, so a request must give these values.
  std::vector<NamedTensor> fixed_inputs;
};

/// A graph's text form, with its constants added to `blobs`.
[[nodiscard]] std::string encode_graph(const Graph& graph, Blobs& blobs);

/// Bytes that differ whenever the options could give different code for one target. They are made
/// from every field, so a new option counts unless it is cleared here.
[[nodiscard]] std::string code_options(CompileOptions options);

/// The same, as a .twm file records it. Tuning does not count, so a file keeps the schedules that
/// it was given on a machine with another database.
[[nodiscard]] std::string twm_options(CompileOptions options);

/// A graph, and its program or null. After all those may come programs without a graph, for
/// rewritings that this release makes again.
struct SavedGraph {
  const Graph* graph = nullptr;
  const Program* program = nullptr;
};

/// The parts of a .twm file. Either all of `graphs` have a program or none has. `options` stands
/// for those that they were compiled with. Throws UserError.
[[nodiscard]] std::vector<Blob> twm_parts(std::span<const SavedGraph> graphs,
                                          const std::vector<NamedTensor>& variables,
                                          const std::vector<NamedTensor>& fixed_inputs,
                                          const std::string& options);

/// The parts of the file at `path`, which stay as they are whatever is done to it. If it has to be
/// copied for that, the compile cache keeps the copy for later processes. Throws UserError.
[[nodiscard]] std::vector<Blob> read_twm_parts(const std::string& path, bool no_cache);

class TwmFile {
 public:
  /// `path` is for messages. Throws UserError if the parts make no sense to this release.
  TwmFile(const std::string& path, std::vector<Blob> parts);

  [[nodiscard]] const PortableModel& model() const { return model_; }
  [[nodiscard]] int graph_count() const { return static_cast<int>(graph_texts_.size()); }
  /// Only the first is kept in memory, since few requests need another. Throws UserError.
  [[nodiscard]] Graph graph(int number) const;

  // Of the program. All are empty if there is none.
  [[nodiscard]] std::string target() const;
  [[nodiscard]] std::string release() const;
  [[nodiscard]] std::string options() const;

  // These require `release()` to be this one.
  [[nodiscard]] int program_count() const;
  [[nodiscard]] std::string_view code(int number) const;
  [[nodiscard]] const Blobs& blobs() const { return blobs_; }

 private:
  std::string path_;
  Blobs blobs_;
  std::vector<std::string_view> graph_texts_;
  PortableModel model_;
};

}  // namespace tw
