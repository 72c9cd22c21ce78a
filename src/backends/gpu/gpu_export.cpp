// A standalone project: the kernels, a host program, and the plan for one set of sizes.

#include <algorithm>

#include "backends/gpu/gpu_host_program.h"
#include "backends/gpu/gpu_runtime.h"
#include "backends/source/expected_values.h"

namespace tw {
namespace {

GpuPlan plan_of(const GpuRuntime& gpu, const Program& program, const WholeRequest& whole,
                BlockFusion fusion) {
  const GpuRangePlan range(std::get<SegmentStep>(whole.step->action).segment, program.kernels);
  return bind_gpu_plan(range, whole.step->outputs, whole.sizes,
                       {gpu.code(), gpu.constants(), fusion});
}

/// The line of ptxas's report that holds `word`, from its first number on.
std::string report_line(const std::string& log, std::string_view word) {
  const size_t found = log.find(word);
  if (found == std::string::npos) return "";
  const size_t start = log.find_first_of("0123456789", log.rfind('\n', found) + 1);
  return log.substr(start, log.find('\n', found) - start);
}

std::string print_launches(const char* name, const GpuCode& code, const GpuPlan& plan) {
  std::string text = cat("const std::vector<Launch> ", name, " = {\n");
  for (const GpuLaunch& launch : plan.launches) {
    const GpuEntry& entry = code.entries[launch.entry];
    text += cat("    {\"", entry.name, "\", ", entry.threads, ", ", entry.dynamic_shared_bytes,
                ", ", launch.chunks, ", ", launch.header, ", ",
                launch.is_megakernel ? "true" : "false", "},\n");
  }
  return text + "};\n";
}

/// A step for each launch of a plan in which no launch serves two tasks.
CheckPlan check_plan_of(const GpuCode& code, const WholeRequest& whole, const GpuPlan& separate) {
  const Segment& segment = std::get<SegmentStep>(whole.step->action).segment;
  std::vector<int> tasks_left(segment.uses.size());
  for (const GpuCall& call : separate.calls) ++tasks_left[call.use];
  std::vector<std::string> functions(segment.uses.size());
  CheckPlan plan{code.target.name, whole.sizes};
  for (const GpuCall& call : separate.calls) {
    const KernelUse& use = segment.uses[call.use];
    const GpuLaunch& launch = separate.launches[call.launch];
    // Only a use's last task has results, so its step names the earlier functions too.
    std::string& names = functions[call.use];
    const int64_t first_task = separate.table[launch.header + 3];
    names += cat(names.empty() ? "" : ", ", "function_", separate.table[first_task]);
    CheckStep step{call.use, cat("kernel ", use.kernel, " (", names, ") in ",
                                 source_file_of(code.entries[launch.entry], code.target.dialect))};
    if (--tasks_left[call.use] == 0) {
      const auto arguments = separate.table.begin() + call.arguments;
      step.offsets.assign(arguments, arguments + std::ssize(use.operands));
    }
    plan.steps.push_back(std::move(step));
  }
  return plan;
}

std::string plan_header(const GpuRuntime& gpu, const ProjectPorts& ports, const GpuPlan& plan,
                        const GpuPlan& separate) {
  const std::string text = print_ports(ports, [&](int slot, bool is_output) {
    const std::vector<GpuSlot>& placed = is_output ? plan.outputs : plan.inputs;
    const auto found = std::ranges::find(placed, slot, &GpuSlot::slot);
    return found != placed.end() ? cat(found->offset, ", ", found->bytes) : "-1, 0";
  });
  return cat(text, print_launches("kLaunches", gpu.code(), plan),
             print_launches("kCheckLaunches", gpu.code(), separate),
             print_checks(gpu.code().checks), "constexpr size_t kFaultAt = ", plan.fault_at,
             ";\nconstexpr size_t kUploadEnd = ", plan.upload_end,
             ";\nconstexpr size_t kDownloadEnd = ", plan.download_end,
             ";\nconstexpr size_t kMemoryBytes = ", plan.memory_bytes, ";\n");
}

/// Compiles the kernels, and reports their registers and launches.
std::string build_gpu_code(const GpuRuntime& gpu, const Program& program,
                           const ExportRequest& request) {
  const GpuCode& code = gpu.code();
  std::string text;
  for (const GpuEntry& entry : code.entries) {
    if (entry.source.empty()) continue;
    const std::string log = gpu.kernel_store().binary(nullptr, entry).value_or(KernelBinary()).log;
    if (const std::string spills = report_line(log, "spill"); !spills.empty())
      text += cat(entry.name, ": ", report_line(log, "registers"), "; ", spills, '\n');
  }
  const WholeRequest whole = whole_request(program, request);
  if (!whole.obstacle.empty()) return text;
  return cat(text, "Launches on ", code.target.name,
             request.sizes_are_given ? "" : ", with every open size 1", ": ",
             plan_of(gpu, program, whole, gpu.options().fusion).launches.size(), '\n');
}

void write_gpu_project(const GpuRuntime& gpu, const Program& program,
                       const ExportRequest& request) {
  const GpuCode& code = gpu.code();
  // The OpenCL host program takes any device, and few of those let blocks wait.
  const bool any_device = code.target.dialect == GpuDialect::OpenCl;
  const WholeRequest whole = whole_request(program, request);
  whole.require_no_obstacle();
  const GpuPlan plan =
      plan_of(gpu, program, whole, any_device ? BlockFusion::Waves : gpu.options().fusion);
  const GpuPlan separate = plan_of(gpu, program, whole, BlockFusion::None);
  TW_ASSERT(separate.upload_end == plan.upload_end && separate.memory_bytes == plan.memory_bytes,
            "the host program lays out memory once for both plans");
  std::vector<ProjectFile> files = gpu_project_files(code);
  files.push_back({"plan.h", plan_header(gpu, project_ports(program, request), plan, separate)});
  add_data_files(files, plan.table, gpu.constants());
  files.push_back(table_file("check/table.bin", separate.table));
  add_expected_values(files, program, request, whole, check_plan_of(code, whole, separate));
  write_project(files, request.directory);
}

}  // namespace

ExportReport GpuRuntime::export_project(const Program& program,
                                        const ExportRequest& request) const {
  if (request.directory.empty()) return {.text = build_gpu_code(*this, program, request)};
  write_gpu_project(*this, program, request);
  return {};
}

}  // namespace tw
