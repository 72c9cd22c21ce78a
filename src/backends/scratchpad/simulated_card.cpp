#include "backends/scratchpad/simulated_card.h"

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <map>
#include <mutex>
#include <sstream>

#include "base/process.h"
#include "runtime/trace_steps.h"

namespace tw::scratchpad {
namespace {

/// The lane of a pipe or a link, which runs beside the kernels and has a group of its own.
Trace::Call call_beside(Trace& trace, const std::string& name) {
  auto lane = std::ranges::find(trace.device.tracks, name, &Trace::Track::name);
  if (lane == trace.device.tracks.end()) lane = trace.device.tracks.insert(lane, {name, true});
  auto group = std::ranges::find(trace.groups, name, &Trace::Group::label);
  if (group == trace.groups.end()) group = trace.groups.insert(group, {-1, {}, name});
  return {static_cast<int>(group - trace.groups.begin()),
          static_cast<int>(lane - trace.device.tracks.begin())};
}

void start_estimates(Trace& trace, const Chip& chip) {
  const auto cores = static_cast<double>(chip.cores());
  trace.device = {cat("a simulated ", chip.name()),
                  {{"kernels"}},
                  true,
                  2e-3 * static_cast<double>(chip.matrix_units()) *
                      static_cast<double>(chip.matrix_products_per_us),
                  1e-3 * cores * static_cast<double>(chip.main_bytes_per_us)};
  // What the host has done so far moves to the new clock.
  int64_t now_ns = 0;
  for (Trace::Call& call : trace.calls) {
    call.end_ns += now_ns - call.start_ns;
    call.start_ns = std::exchange(now_ns, call.end_ns);
  }
}

/// A project that has been built against the simulator.
struct Built {
  ScratchFolder folder;
  Project project;
};

/// Returns false if a check failed.
bool execute(const Built& built, const Step& step, std::span<Tensor> slots) {
  const ScratchFolder& folder = built.folder;
  for (size_t i = 0; i < step.inputs.size(); ++i) {
    const Tensor& input = slots[step.inputs[i]];
    folder.write(cat("input", i, ".bin"),
                 {reinterpret_cast<const char*>(input.data()), static_cast<size_t>(input.bytes())});
  }
  folder.write("fault.bin", "");
  const ProgramResult result = run_program(
      {"env", cat("SIM_REPORT=", folder.file("report")), folder.file("host-sim"), folder.path()});
  if (!folder.read("fault.bin").empty()) return false;
  TW_ASSERT(result.succeeded, "the simulated card stopped: ", result.output);
  for (size_t i = 0; i < step.outputs.size(); ++i) {
    const std::string bytes = folder.read(cat("output", i, ".bin"));
    Tensor& output = slots[step.outputs[i]];
    TW_ASSERT(std::ssize(bytes) == output.bytes());
    std::ranges::copy(bytes, reinterpret_cast<char*>(output.data()));
  }
  return true;
}

/// Adds the simulator's report to the file that the user's own SIM_REPORT names, if it is set.
void pass_report_on(const Built& built) {
  const std::string path = environment_or("SIM_REPORT", "");
  if (path.empty()) return;
  if (!(std::ofstream(path, std::ios::app) << built.folder.read("report") << std::flush))
    throw UserError(cat("cannot write ", quote(path)),
                    "name another file in SIM_REPORT, or unset it");
}

class SimulatedCard final : public SharedRunner {
 public:
  SimulatedCard(ChipModel model, std::vector<KernelInfo> kernels, bool simulates, Dump dump)
      : model_(std::move(model)),
        kernels_(std::move(kernels)),
        simulates_(simulates),
        dump_(std::move(dump)) {}

  void run(const Routine& routine, const Step& step, const Sizes& sizes, std::span<Tensor> slots,
           RequestStats& stats) override {
    if (!simulates_) {
      throw UserError(
          cat("Tilewright cannot open a card of ", model_.chip.name()),
          cat("add --device ", kSimulators[model_.chip.language == "bang" ? 0 : 1].device,
              ", or write a project for the card with `compile --emit-source`"));
    }
    const std::scoped_lock lock(mutex_);
    const Built* own = &built(routine, step, sizes, true);
    if (!execute(*own, step, slots)) {
      // Run it again whole, so that the error's position counts from the start of the request.
      if (own->project.slices > 1) {
        own = &built(routine, step, sizes, false);
        execute(*own, step, slots);
      }
      throw_if_faulted(own->project.checks, own->folder.read("fault.bin").data());
    }
    pass_report_on(*own);
    stats.arena_bytes = std::max(stats.arena_bytes, own->project.memory_bytes);
    stats.launches += own->project.slices * std::ssize(own->project.launch_uses);
    if (Trace* const current = Trace::current())
      trace(*current, *own, std::get<SegmentStep>(step.action).segment, sizes);
  }

  /// Reports the on-chip memory of each kernel.
  [[nodiscard]] ExportReport export_project(const Program& program,
                                            const ExportRequest& request) const override {
    const WholeRequest whole = whole_request(program, request);
    if (request.directory.empty() && !whole.obstacle.empty())
      return {{{cat("Its kernels get their sizes in a request, because of ", whole.obstacle)}}};
    whole.require_no_obstacle();
    Project project = make_project(model_, program.main, *whole.step, whole.sizes,
                                   project_ports(program, request));
    if (!request.directory.empty()) {
      add_expected_values(project.files, program, request, whole, project.check);
      write_project(project.files, request.directory);
    }
    return {project.memory_table};
  }

 private:
  const Built& built(const Routine& routine, const Step& step, const Sizes& sizes, bool may_slice) {
    constexpr size_t kProjectsKept = 64;  // A guess.
    const auto& action = std::get<SegmentStep>(step.action);
    Dims key = sizes(action.symbols);
    std::string name = cat("kernels-", action.number);
    for (const int64_t size : key) name += cat('-', size);
    key.insert(key.end(), {action.number, may_slice ? 1 : 0});
    if (const auto found = projects_.find(key); found != projects_.end()) return *found->second;

    ProjectPorts ports;
    for (const int slot : step.inputs) ports.inputs.push_back({slot, routine.slots[slot].name});
    for (const int slot : step.outputs) ports.outputs.push_back({slot, routine.slots[slot].name});
    auto own = std::make_unique<Built>();
    own->project = make_project(model_, routine, step, sizes, ports, may_slice);
    if (dump_.enabled()) dump_.file(name, own->project.files[0].contents);
    write_project(std::exchange(own->project.files, {}), own->folder.path());
    if (objects_ == nullptr) objects_ = std::make_unique<ScratchFolder>();
    const ProgramResult result = run_program({"sh", own->folder.file("simulator/build.sh"),
                                              std::filesystem::absolute(objects_->path())});
    if (!result.succeeded) {
      objects_.reset();
      constexpr size_t kLongestLog = 2000;
      throw UserError(cat("cannot build the simulator: ", result.output.substr(0, kLongestLog)),
                      "install g++, or name a C++17 compiler in CXX");
    }
    if (projects_.size() >= kProjectsKept) projects_.clear();
    return *(projects_[key] = std::move(own));
  }

  /// simulator/card.cpp describes the report.
  void trace(Trace& trace, const Built& built, const Segment& segment, const Sizes& sizes) const {
    if (!trace.device.estimated) start_estimates(trace, model_.chip);
    const int64_t zero_ns = trace.last_end_ns();
    const auto [groups, added] = trace.first_groups.try_emplace(&segment, trace.groups.size());
    if (added) {
      for (const KernelUse& use : segment.uses) trace.groups.push_back({use.kernel, use.nodes});
    }
    trace.runs.push_back({trace.calls.size(), 1, std::make_shared<std::vector<Trace::Block>>()});
    std::vector<Trace::Call> work = whole_calls(segment, kernels_, sizes);
    const std::vector<int>& uses = built.project.launch_uses;
    size_t launches = 0;
    std::istringstream report(built.folder.read("report"));
    for (std::string line; std::getline(report, line);) {
      std::istringstream words(line);
      std::string kind;
      std::string name;
      Trace::Call call;
      words >> kind >> name;
      if (kind == "busy" || kind == "work" || kind == "total") continue;
      if (kind == "launch") {
        const int use = uses[launches++ % uses.size()];
        call = std::exchange(work[use], {});
        call.group = groups->second + use;
        trace.runs.back().outside_bytes += call.outside_bytes;
      } else {
        call = call_beside(trace, kind == "span" ? cat(name, " pipe of one core") : name);
      }
      words >> call.start_ns >> call.end_ns;
      if (kind == "copy") words >> call.bytes;
      call.start_ns += zero_ns;
      call.end_ns += zero_ns;
      trace.calls.push_back(call);
    }
  }

  ChipModel model_;
  std::vector<KernelInfo> kernels_;
  bool simulates_;
  Dump dump_;
  std::mutex mutex_;
  std::unique_ptr<ScratchFolder> objects_;  ///< Of the emulation, which all projects share.
  std::map<Dims, std::unique_ptr<Built>> projects_;
};

}  // namespace

std::shared_ptr<ProgramCode> make_simulated_card(ChipModel model, std::vector<KernelInfo> kernels,
                                                 bool simulates, Dump dump) {
  return std::make_shared<SimulatedCard>(std::move(model), std::move(kernels), simulates,
                                         std::move(dump));
}

}  // namespace tw::scratchpad
