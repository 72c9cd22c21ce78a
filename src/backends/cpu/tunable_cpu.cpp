#include "backends/cpu/compile_cpu.h"

#include <deque>
#include <map>

#include "backends/cpu/codegen/cpu_target.h"
#include "backends/cpu/codegen/native_code.h"
#include "backends/cpu/codegen/tile_for_cpu.h"
#include "backends/cpu/run/cpu_code.h"
#include "backends/cpu/self_check.h"
#include "base/parallel.h"
#include "compiler/build_routine.h"
#include "compiler/tuning_keys.h"
#include "passes/pipeline.h"
#include "runtime/compiled_model.h"

namespace tw {
namespace {

Target checked_target(const std::string& name) {
  const Target target = cpu_target(name);
  return is_host(name) ? without_failing(target, target.dots) : target;
}

class CpuTunable final : public Tunable {
 public:
  CpuTunable(const Graph& graph, const CompileOptions& options)
      : options_(options),
        target_(checked_target(options.target)),
        preferences_(cpu_preferences(target_, options)),
        graph_(optimize(graph, pass_options(options, preferences_),
                        [](std::string_view, const Graph&) {})) {
    if (options.tile_bytes > 0) target_.private_bytes = options.tile_bytes;
    lay_out({});
    const KernelTable& table = recent_.back();
    for (int number = 0; number < table.count(); ++number) sources_.push_back(table.source(number));
  }

  [[nodiscard]] std::string machine() const override { return machine_key(target_); }

  [[nodiscard]] std::vector<std::string> kernel_keys() const override {
    std::vector<std::string> keys;
    for (const Kernel& kernel : sources_) keys.push_back(kernel_key(kernel));
    return keys;
  }

  [[nodiscard]] std::optional<Candidate> consider(int kernel, const Picks& picks) const override {
    return consider_picks(sources_[kernel], picks, target_);
  }

  [[nodiscard]] std::unique_ptr<Executable> build(const PicksByKernel& picks) override {
    return load_program(program_for(picks));
  }

  [[nodiscard]] std::unique_ptr<Executable> build_exposed(const PicksByKernel& picks) override {
    Program program = program_for(picks);
    expose_results(program.main, recent_.back());
    return load_program(std::move(program));
  }

 private:
  using Code = std::shared_ptr<LoadedCode>;
  struct Compiled {
    KernelInfo info;
    Code code;
    int64_t last_build = 0;
  };

  /// A program that lacks only its compiled kernels, which are those of `recent_.back()`.
  Program lay_out(const PicksByKernel& picks) {
    constexpr size_t kTablesKept = 4;  // To borrow packed weights from. A guess.
    std::vector<const KernelTable*> earlier;
    for (const KernelTable& table : recent_) earlier.push_back(&table);
    KernelTable& table = recent_.emplace_back(cpu_tiler(target_, picks));
    table.borrow_weights_from(earlier);
    ProgramParts parts{table, options_.level, preferences_, 0, std::move(aligned_)};
    Program program;
    program.main = build_routine(graph_, parts);
    program.kernels = std::move(parts.library_kernels);
    program.segment_count = parts.segment_count;
    aligned_ = std::move(parts.aligned);
    table.borrow_weights_from({});
    if (recent_.size() > kTablesKept) recent_.pop_front();
    return program;
  }

  Program program_for(const PicksByKernel& picks) {
    constexpr int64_t kBuildsRemembered = 64;  // Unused code is kept this long. A guess.
    ++builds_;
    Program program = lay_out(picks);
    const KernelTable& table = recent_.back();
    compile_missing(table, picks);
    const auto owners = std::make_shared<std::vector<Code>>();
    program.kernels.insert(program.kernels.begin(), table.count(), {});
    for (int number = 0; number < table.count(); ++number) {
      Compiled& compiled = compiled_.at({number, table.picks(number)});
      compiled.last_build = builds_;
      program.kernels[number] = compiled.info;
      owners->push_back(compiled.code);
    }
    const PlanOptions planning{target_, options_.threads > 0 ? options_.threads : default_workers(),
                               options_.level >= 3};
    program.code = std::make_shared<CpuCode>(
        owners->empty() ? nullptr : Code(owners, owners->front().get()), PlanSources{planning});
    std::erase_if(compiled_, [&](const auto& entry) {
      return entry.second.last_build + kBuildsRemembered < builds_;
    });
    return program;
  }

  void compile_missing(const KernelTable& table, const PicksByKernel& picks) {
    KernelTable missing(cpu_tiler(target_, picks));
    std::vector<int> numbers;
    for (int number = 0; number < table.count(); ++number) {
      if (compiled_.contains({number, table.picks(number)})) continue;
      missing.add(table.source(number));
      numbers.push_back(number);
    }
    std::vector<KernelInfo> infos;
    Dump no_dump("");
    const Code code = compile_kernels(missing, target_, infos, no_dump);
    for (size_t i = 0; i < numbers.size(); ++i)
      compiled_[{numbers[i], table.picks(numbers[i])}] = {std::move(infos[i]), code};
  }

  CompileOptions options_;
  Target target_;
  Preferences preferences_;
  Graph graph_;
  std::vector<Kernel> sources_;
  std::deque<KernelTable> recent_;
  decltype(ProgramParts::aligned) aligned_;
  std::map<std::pair<int, Picks>, Compiled> compiled_;
  int64_t builds_ = 0;
};

}  // namespace

std::unique_ptr<Tunable> make_cpu_tunable(const Graph& graph, const CompileOptions& options) {
  return std::make_unique<CpuTunable>(graph, options);
}

}  // namespace tw
