#include "load/memory_budget.h"

#include <algorithm>
#include <mutex>

#include "backends/registry.h"
#include "base/file_mappings.h"
#include "compiler/dump.h"
#include "graph/dependencies.h"
#include "graph/rows.h"
#include "model/chunks.h"
#include "passes/take_rows_on_host.h"
#include "runtime/compiled_model.h"
#include "runtime/tiers/tiered_runner.h"

namespace tw {
namespace {

/// The positions of the inputs to slice. None if the rows of a batch may depend on each other.
std::vector<size_t> sliceable_inputs(const Graph& graph) {
  const Expr batch = leading_symbol(graph);
  if (!batch.defined() || !rows_stay_apart(graph, batch)) return {};
  std::vector<size_t> positions;
  for (size_t i = 0; i < graph.inputs().size(); ++i) {
    const Shape& shape = graph.type(graph.inputs()[i]).shape;
    if (!shape.empty() && shape[0] == batch) positions.push_back(i);
  }
  return positions;
}

class BudgetedModel final : public Executable {
 public:
  BudgetedModel(std::shared_ptr<TieredRunner> runner, std::vector<size_t> sliceable)
      : runner_(std::move(runner)), sliceable_(std::move(sliceable)) {
    Program program = runner_->program();
    program.code = runner_;
    whole_ = load_program(std::move(program));
  }

  RequestStats run(std::span<const Tensor> inputs, std::vector<Tensor>& outputs) override {
    const std::scoped_lock lock(mutex_);
    runner_->start_request();
    const int64_t rows = rows_of(inputs);
    const int64_t slice = slice_for(inputs, rows);
    if (slice >= rows) return whole_->run(inputs, outputs);

    RequestStats total;
    for (int64_t done = 0; done < rows; done += slice) {
      // The last slice overlaps the one before, so that all have one plan.
      const int64_t first = std::min(done, rows - slice);
      RequestStats stats;
      try {
        stats = whole_->run(slice_of(inputs, first, slice), parts_);
      } catch (const UserError& error) {
        if (first == 0) throw;
        throw UserError(cat("counting from row ", first, ": ", error.cause()), error.fix());
      }
      outputs.resize(parts_.size());
      for (size_t i = 0; i < parts_.size(); ++i) place_rows(parts_[i], first, rows, outputs[i]);
      total = {stats.arena_bytes, total.launches + stats.launches};
    }
    return total;
  }

  [[nodiscard]] int kernel_count() const override { return whole_->kernel_count(); }

 private:
  /// Zero if the request cannot be sliced.
  [[nodiscard]] int64_t rows_of(std::span<const Tensor> inputs) const {
    if (sliceable_.empty()) return 0;
    const int64_t rows = inputs[sliceable_[0]].dims()[0];
    return std::ranges::all_of(sliceable_, [&](size_t i) { return inputs[i].dims()[0] == rows; })
               ? rows
               : 0;
  }

  [[nodiscard]] std::vector<Tensor> slice_of(std::span<const Tensor> inputs, int64_t first,
                                             int64_t count) const {
    std::vector<Tensor> slice(inputs.begin(), inputs.end());
    for (const size_t i : sliceable_) slice[i] = borrow_rows(inputs[i], first, count);
    return slice;
  }

  int64_t slice_for(std::span<const Tensor> inputs, int64_t rows) {
    constexpr size_t kChoicesKept = 256;
    if (rows <= 1) return rows;
    Dims key;
    for (const Tensor& input : inputs)
      key.insert(key.end(), input.dims().begin(), input.dims().end());
    if (const auto found = slices_.find(key); found != slices_.end()) return found->second;
    if (slices_.size() >= kChoicesKept) slices_.clear();
    const int64_t slice = choose_slice(inputs, rows);
    return slices_[key] = slice;
  }

  /// Smaller slices leave more room to prefetch in, but each reads the weights again.
  int64_t choose_slice(std::span<const Tensor> inputs, int64_t rows) {
    const Routine& main = runner_->program().main;
    int64_t best = 0;
    double best_ns = INFINITY;
    for (int64_t slice = rows;; slice = (slice + 1) / 2) {
      const Sizes sizes = sizes_of_inputs(main, slice_of(inputs, 0, slice));
      // Sizes that break an assumption have an error of their own.
      if (!meets_requirements(main, sizes)) return best > 0 ? best : rows;
      if (const std::optional<double> ns = runner_->estimate(sizes)) {
        const int64_t slices = (rows + slice - 1) / slice;
        if (*ns * static_cast<double>(slices) >= best_ns) return best;
        std::tie(best, best_ns) = std::pair(slice, *ns * static_cast<double>(slices));
      }
      if (slice == 1 && best == 0) runner_->refuse(sizes);
      if (slice == 1) return best;
    }
  }

  std::shared_ptr<TieredRunner> runner_;
  std::vector<size_t> sliceable_;
  std::unique_ptr<Executable> whole_;
  std::mutex mutex_;
  std::map<Dims, int64_t> slices_;  ///< By the shapes of the inputs.
  std::vector<Tensor> parts_;
};

void report_weights_in_memory(const Program& program, const NoticeSink& notice) {
  int64_t bytes = 0;
  for_each_segment(program.main, [&](const Segment& segment) {
    for (const SegmentTensor& tensor : segment.tensors) {
      if (!is_in_mapped_file(tensor.constant.data())) bytes += tensor.constant.bytes();
    }
  });
  if (bytes >> 20 == 0) return;
  notice(cat(bytes >> 20,
             " MB of weights stay in memory beside the budget, since they are in no file; "
             "load the model again from the compile cache, or from a .twm file"));
}

}  // namespace

ModelOptions for_budget(const Graph& graph, ModelOptions options) {
  const auto is_flat = [](const Node& node) { return subgraphs_of(node).empty(); };
  if (std::ranges::all_of(graph.nodes(), is_flat)) return options;
  // The user's own switches come first, and so win.
  for (const char* pass : {"hoist_invariants", "hoist_projections"})
    options.compile.rules.passes.push_back({pass, false, "--memory-budget"});
  return options;
}

std::unique_ptr<Executable> make_budgeted(
    const Graph& graph, const ModelOptions& options,
    FunctionRef<std::unique_ptr<Executable>(const Graph&)> compile) {
  const std::optional<Graph> without_tables = take_rows_on_host(graph, options.memory_budget / 2);
  Program program = *compile(without_tables ? *without_tables : graph)->program();
  if (!backend_for(options).abilities().has_own_memory)
    report_weights_in_memory(program, options.notice);
  drop_mapped_pages();
  const auto observer = [dump = Dump(options.compile.dump_directory)](const std::string& name,
                                                                      const std::string& text) {
    if (dump.enabled()) dump.file(name, text);
  };
  return std::make_unique<BudgetedModel>(
      std::make_shared<TieredRunner>(std::move(program), options.memory_budget, observer),
      sliceable_inputs(graph));
}

}  // namespace tw
