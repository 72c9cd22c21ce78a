#pragma once

#include <memory>
#include <string>

#include "import/request.h"
#include "model/state_layout.h"
#include "model/toolchain.h"
#include "saved/twm_file.h"

namespace tw {

struct LoadedModel;

/// A .twm file as a model. It gives the graph of the number that is asked for, whatever the
/// request's sizes are.
class TwmSource final : public ModelSource {
 public:
  TwmSource(const std::string& path, std::vector<Blob> parts)
      : path_(path), file_(path, std::move(parts)) {}

  [[nodiscard]] ModelSummary summarize(const ImportRequest& request) const override;
  [[nodiscard]] ImportedModel import(const ImportRequest& request) const override;

  [[nodiscard]] int graph_count() const { return file_.graph_count(); }

  /// The file's own program, if it suits this machine, this release and the model's options.
  /// Otherwise `graph`, which `import` gave, is compiled again, and a notice says why.
  [[nodiscard]] std::unique_ptr<Executable> executable_for(const Graph& graph, int number,
                                                           const LoadedModel& model) const;

  /// The `number` of the file's program for its first graph in this form, if it has a usable one.
  /// After the graphs' own come a decoder's default state's: with a past, and if merged, without.
  [[nodiscard]] std::optional<int> program_for(const RequestForm& form,
                                               const LoadedModel& model) const;

 private:
  [[nodiscard]] std::vector<Output> chosen_outputs(const Graph& graph,
                                                   const std::vector<std::string>& names) const;
  void check_fixed_inputs(const std::vector<Feed>& feeds) const;
  /// Empty if the program can be used.
  [[nodiscard]] std::string objection(const LoadedModel& model) const;

  std::string path_;
  TwmFile file_;
};

}  // namespace tw
