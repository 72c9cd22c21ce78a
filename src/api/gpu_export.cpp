#include "api/gpu_export.h"

#include <algorithm>
#include <array>
#include <cstdio>
#include <filesystem>

#include "api/gpu_host_program.h"
#include "io/write_file.h"
#include "runtime/gpu_runtime.h"

namespace tw {
namespace {

/// A request as one segment's plan, or else what stands in the way of that.
struct WholePlan {
  GpuPlan plan;
  Sizes sizes;
  std::string obstacle;
};

WholePlan plan_whole_request(const Variant& variant, std::span<const Tensor> inputs,
                             BlockFusion fusion) {
  if (variant.has_variables()) return {.obstacle = "the update of its variables"};
  const Program& program = *variant.program();
  const Routine& main = program.main;
  WholePlan whole{.sizes = variant.sizes_for(inputs)};
  for (const Step& step : main.steps) {
    if (const auto* action = std::get_if<SegmentStep>(&step.action)) {
      whole.plan = make_gpu_plan(
          action->segment, step.outputs, whole.sizes,
          {gpu_of(program).code(), gpu_of(program).constants(), program.kernels, fusion});
    } else if (const auto* require = std::get_if<RequireStep>(&step.action)) {
      if (whole.sizes(require->condition) == 0)
        return {.obstacle = cat(step.name, " with these sizes (", require->cause, ')')};
    } else {
      return {.obstacle = step.name};
    }
  }
  return whole;
}

/// The line of ptxas's report that holds `word`, from its first number on.
std::string report_line(const std::string& log, std::string_view word) {
  const size_t found = log.find(word);
  if (found == std::string::npos) return "";
  const size_t start = log.find_first_of("0123456789", log.rfind('\n', found) + 1);
  return log.substr(start, log.find('\n', found) - start);
}

/// A user's text as a C string. Octal escapes leave nothing that could end it.
std::string c_string(std::string_view text) {
  std::string result = "\"";
  for (const unsigned char letter : text) {
    std::array<char, 8> escape{};
    std::snprintf(escape.data(), escape.size(), "\\%03o", letter);
    const bool plain =
        letter >= ' ' && letter <= '~' && letter != '"' && letter != '\\' && letter != '?';
    result += plain ? std::string(1, static_cast<char>(letter)) : escape.data();
  }
  return result + '"';
}

std::string plan_header(const Variant& variant, const WholePlan& whole) {
  const Program& program = *variant.program();
  const GpuPlan& plan = whole.plan;
  const auto port = [&](const std::string& name, int index, const std::vector<GpuSlot>& placed) {
    const Slot& slot = program.main.slots[index];
    if (slot.dtype == DType::String)
      throw UserError(cat(quote(name), " is text, which a standalone project cannot hold"),
                      "feed or fetch a numeric tensor in its place");
    const auto found = std::ranges::find(placed, index, &GpuSlot::slot);
    const GpuSlot place = found != placed.end() ? *found : GpuSlot{.offset = -1};
    return cat("    {", c_string(cat(quote(name), ' ', slot.dtype, whole.sizes(slot.shape))), ", ",
               place.offset, ", ", place.bytes, "},\n");
  };
  const Graph& graph = variant.graph();
  std::string text = "// The plan, for one set of sizes.\n\nconst std::vector<Port> kInputs = {\n";
  for (size_t i = 0; i < graph.inputs().size(); ++i)
    text += port(graph.producer(graph.inputs()[i]).as<Input>()->name, program.main.inputs[i],
                 plan.inputs);
  text += "};\nconst std::vector<Port> kOutputs = {\n";
  for (size_t i = 0; i < graph.outputs().size(); ++i)
    text += port(graph.outputs()[i].name, program.main.outputs[i], plan.outputs);
  text += "};\nconst std::vector<Launch> kLaunches = {\n";
  for (const GpuLaunch& launch : plan.launches) {
    text += cat("    {\"", kGpuEntries[launch.entry], "\", ", launch.blocks, ", ", launch.header,
                ", ", launch.persistent ? "true" : "false", "},\n");
  }
  text += "};\nconst std::vector<const char*> kChecks = {\n";
  for (const Expr check : gpu_of(program).code().checks)
    text += cat("    ", c_string(check.name()), ",\n");
  return cat(text, "};\nconstexpr int kThreads = ", gpu_of(program).code().target.block_threads,
             ";\nconstexpr size_t kFaultAt = ", plan.fault_at,
             ";\nconstexpr size_t kUploadEnd = ", plan.upload_end,
             ";\nconstexpr size_t kDownloadEnd = ", plan.download_end,
             ";\nconstexpr size_t kMemoryBytes = ", plan.memory_bytes, ";\n");
}

}  // namespace

std::string build_gpu_code(const Variant& variant, std::span<const Tensor> inputs) {
  const GpuRuntime& gpu = gpu_of(*variant.program());
  const GpuCode& code = gpu.code();
  std::string text;
  for (size_t entry = 0; entry < kGpuEntries.size(); ++entry) {
    if (code.sources[entry].empty()) continue;
    const std::string log = compile_for_gpu(code.target.name, code.sources[entry]).log;
    if (const std::string spills = report_line(log, "spill"); !spills.empty())
      text += cat(kGpuEntries[entry], ": ", report_line(log, "registers"), "; ", spills, '\n');
  }
  const WholePlan whole = plan_whole_request(variant, inputs, gpu.options().fusion);
  if (!whole.obstacle.empty()) return text;
  return cat(text, "Launches on ", code.target.name,
             inputs.empty() ? ", with every open size 1" : "", ": ", whole.plan.launches.size(),
             '\n');
}

void write_gpu_project(const Variant& variant, std::span<const Tensor> inputs,
                       const std::string& directory) {
  const GpuRuntime& gpu = gpu_of(*variant.program());
  const GpuCode& code = gpu.code();
  // The OpenCL host program takes any device, and few of those let blocks wait.
  const bool any_device = code.target.dialect == GpuDialect::OpenCl;
  const WholePlan whole =
      plan_whole_request(variant, inputs, any_device ? BlockFusion::Waves : gpu.options().fusion);
  if (!whole.obstacle.empty()) {
    throw UserError(cat("a standalone project cannot run ", whole.obstacle),
                    "leave it out with --output or --input, or give other sizes with --inputs");
  }
  std::vector<ProjectFile> files = gpu_project_files(code);
  files.push_back({"plan.h", plan_header(variant, whole)});
  files.push_back({"table.bin",
                   {reinterpret_cast<const char*>(whole.plan.table.data()),
                    whole.plan.table.size() * sizeof(int64_t)}});
  std::string& weights = files.emplace_back(ProjectFile{"weights.bin"}).contents;
  weights.resize(gpu.constants().bytes());
  for (const Tensor& tensor : gpu.constants().tensors()) {
    std::copy_n(reinterpret_cast<const char*>(tensor.data()), tensor.bytes(),
                weights.data() + gpu.constants().offset_of(tensor));
  }
  std::error_code error;
  std::filesystem::create_directories(directory, error);
  if (error) {
    throw UserError(cat("cannot create the folder ", quote(directory), ": ", error.message()),
                    "give --emit-source a folder that you can write to");
  }
  for (const auto& [name, contents] : files) write_file(cat(directory, '/', name), contents);
}

}  // namespace tw
