#include "tune/tune_model.h"

#include <algorithm>
#include <cmath>

#include "backends/registry.h"
#include "base/error.h"
#include "base/strings.h"
#include "base/trace.h"
#include "compiler/tuning_keys.h"
#include "config/tuning_database.h"
#include "io/json.h"
#include "load/full_toolchain.h"

namespace tw::tune {
namespace {

double steady_seconds() { return 1e-9 * static_cast<double>(Trace::now_ns()); }

/// The requests to tune for, which one compiled form of the model serves.
class Workload {
 public:
  Workload(const BenchRequests& source, const std::vector<int64_t>& asked, bool has_rows,
           const NoticeSink& notice)
      : source_(source), notice_(notice) {
    source.check_batches(asked);
    for (const int64_t batch : asked) add(batch);
    if (!asked.empty()) return;
    double seconds = add(source.batch_for(0));
    if (has_rows || source.fixed_batch()) return;
    // Slow requests would leave time for few rounds. A guess, in seconds.
    constexpr double kSlowRequest = 0.004;
    for (const int64_t batch : {16, 256}) {
      if (seconds > kSlowRequest) break;
      try {
        seconds = add(batch);
      } catch (const UserError& error) {
        notice(cat("leaving out batch ", batch, ": ", error.cause()));
        break;
      }
    }
  }

  std::shared_ptr<const Variant> variant;
  std::vector<int64_t> batches;
  std::vector<Request> requests;
  std::map<int, std::string> node_of_kernel;

 private:
  /// Returns the seconds that a request takes.
  double add(int64_t batch) {
    const std::vector<Tensor> inputs = source_.make(batch);
    std::vector<Tensor> outputs;
    const Trace trace;
    const std::shared_ptr<const Variant> ran = source_.entry().run(inputs, outputs).variant;
    const double start = steady_seconds();
    source_.entry().run(inputs, outputs);
    const double seconds = steady_seconds() - start;
    if (variant != nullptr && ran != variant) {
      notice_(cat("leaving out batch ", batch, ", which has kernels of its own; tune it apart"));
      return seconds;
    }
    variant = ran;
    for (const Trace::Group& group : trace.groups)
      node_of_kernel.emplace(group.kernel, group.nodes.empty() ? "" : group.nodes[0]->name);
    batches.push_back(batch);
    Request& request = requests.emplace_back();
    for (const size_t position : ran->order()) request.push_back(inputs[position]);
    for (const Tensor& variable : ran->variables()) request.push_back(variable);
    return seconds;
  }

  const BenchRequests& source_;
  const NoticeSink& notice_;
};

std::string database_to_write(const ModelOptions& options) {
  if (!backend_for(options).can_tune(options)) {
    throw UserError("only the CPU's and a GPU's kernels can be tuned",
                    "choose the --device cpu, cuda, musa or opencl, and leave out --target");
  }
  std::string path = tuning_database_path(options.tuning_db);
  if (path.empty())
    throw UserError("tuning has nowhere to keep its results", "name a file with --tuning-db");
  return path;
}

}  // namespace

Report tune_model(const std::string& path, ModelOptions options, const Options& tuning,
                  RowsReader rows_for) {
  const double start = steady_seconds();
  const auto progress = [&](const std::string& status) {
    const double done = std::min((steady_seconds() - start) / tuning.budget_seconds, 1.0);
    tuning.progress(std::llround(100 * done), 100, status);
  };
  Report report{.database = database_to_write(options)};
  progress("compiling");
  if (!tuning.batches.empty()) open_batch_sizes(options);
  options.tuning_db = "off";  // It is read below, where trouble with it is an error.
  const TemporaryExprs exprs;
  Model model(path, std::move(options), full_toolchain());
  write_tuning_database(report.database, "", {});

  const std::vector<NamedTensor> rows = rows_for(model);
  const BenchRequests source(model, rows);
  Workload workload(source, tuning.batches, !rows.empty(), model.options().notice);
  const StringScope scope;
  const Graph& graph = workload.variant->graph();
  const auto tunable = model.backend().make_tunable(graph, model.options());
  const std::string machine = tunable->machine();
  report.outcome = tune_kernels(
      *tunable, {.requests = workload.requests,
                 .saved = entry_or_empty(read_tuning_database(report.database), machine),
                 .from_plain = tuning.from_plain,
                 .clock = steady_seconds,
                 .deadline = start + tuning.budget_seconds,
                 .save =
                     [&](const PicksByKernel& picks) {
                       write_tuning_database(report.database, machine, picks);
                     },
                 .progress = progress});
  report.batches = workload.batches;
  for (const Outcome::Change& change : report.outcome.saved)
    report.nodes.push_back(workload.node_of_kernel[change.kernel]);
  report.seconds = steady_seconds() - start;
  return report;
}

std::string report_as_json(const Report& report) {
  const Outcome& outcome = report.outcome;
  std::string results;
  for (size_t i = 0; i < outcome.timings.size(); ++i) {
    const auto [start, before, tuned] = outcome.timings[i];
    results += cat(i == 0 ? "" : ",", "\n    {\"batch\": ", report.batches[i],
                   ", \"start_ms\": ", 1e3 * start, ", \"before_ms\": ", 1e3 * before,
                   ", \"tuned_ms\": ", 1e3 * tuned, "}");
  }
  std::string saved;
  for (size_t i = 0; i < outcome.saved.size(); ++i) {
    const Outcome::Change& change = outcome.saved[i];
    std::string picks;
    for (const auto& [name, value] : change.picks)
      picks += cat(picks.empty() ? "" : ", ", json_string(name), ": ", value);
    saved += cat(i == 0 ? "" : ",", "\n    {\"node\": ", json_string(report.nodes[i]),
                 ", \"share\": ", change.share, ", \"speedup\": ", change.speedup,
                 ", \"choices\": {", picks, "}}");
  }
  return cat("{\n  \"database\": ", json_string(report.database),
             ",\n  \"seconds\": ", report.seconds, ",\n  \"kernels\": ", outcome.kernels,
             ",\n  \"candidates\": ", outcome.candidates,
             ",\n  \"wrong_candidates\": ", outcome.wrong, ",\n  \"results\": [", results,
             "\n  ],\n  \"saved\": [", saved, "\n  ]\n}\n");
}

}  // namespace tw::tune
