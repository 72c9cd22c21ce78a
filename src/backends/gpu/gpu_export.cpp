// A standalone project: the kernels, a host program, and the plan for one set of sizes.

#include <algorithm>

#include "backends/gpu/gpu_host_program.h"
#include "backends/gpu/gpu_runtime.h"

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

std::string plan_header(const GpuRuntime& gpu, const ProjectPorts& ports, const GpuPlan& plan) {
  std::string text = print_ports(ports, [&](int slot, bool is_output) {
    const std::vector<GpuSlot>& placed = is_output ? plan.outputs : plan.inputs;
    const auto found = std::ranges::find(placed, slot, &GpuSlot::slot);
    return found != placed.end() ? cat(found->offset, ", ", found->bytes) : "-1, 0";
  });
  text += "const std::vector<Launch> kLaunches = {\n";
  for (const GpuLaunch& launch : plan.launches) {
    const GpuEntry& entry = gpu.code().entries[launch.entry];
    text += cat("    {\"", entry.name, "\", ", entry.threads, ", ", entry.dynamic_shared_bytes,
                ", ", launch.chunks, ", ", launch.header, ", ",
                launch.is_megakernel ? "true" : "false", "},\n");
  }
  return cat(text, "};\n", print_checks(gpu.code().checks),
             "constexpr size_t kFaultAt = ", plan.fault_at,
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
  std::vector<ProjectFile> files = gpu_project_files(code);
  files.push_back({"plan.h", plan_header(gpu, project_ports(program, request), plan)});
  add_data_files(files, plan.table, gpu.constants());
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
