#include "backends/source/project.h"

#include <algorithm>
#include <array>
#include <cstdio>
#include <filesystem>

#include "base/error.h"
#include "io/write_file.h"

namespace tw {

void WholeRequest::require_no_obstacle() const {
  if (obstacle.empty()) return;
  throw UserError(cat("a standalone project cannot run ", obstacle),
                  "leave it out with --output or --input, or give other sizes with --inputs");
}

WholeRequest whole_request(const Program& program, const ExportRequest& request) {
  if (request.has_variables) return {.obstacle = "the update of its variables"};
  WholeRequest whole{.sizes = request.sizes};
  for (const Step& step : program.main.steps) {
    if (std::holds_alternative<SegmentStep>(step.action)) {
      whole.step = &step;
    } else if (const auto* require = std::get_if<RequireStep>(&step.action)) {
      if (whole.sizes(require->condition) == 0)
        return {.obstacle = cat(step.name, " with these sizes (", require->cause, ')')};
    } else {
      return {.obstacle = step.name};
    }
  }
  if (whole.step == nullptr) whole.obstacle = "a model with no outputs";
  return whole;
}

ProjectPorts project_ports(const Program& program, const ExportRequest& request) {
  const Routine& main = program.main;
  const auto port = [&](const std::string& name, int index) {
    const Slot& slot = main.slots[index];
    if (slot.dtype == DType::String) {
      throw UserError(cat(quote(name), " is text, which a standalone project cannot hold"),
                      "feed or fetch a numeric tensor in its place");
    }
    return ProjectPort{index, cat(quote(name), ' ', slot.dtype, request.sizes(slot.shape))};
  };
  ProjectPorts ports;
  for (size_t i = 0; i < main.inputs.size(); ++i)
    ports.inputs.push_back(port(request.input_names[i], main.inputs[i]));
  for (size_t i = 0; i < main.outputs.size(); ++i)
    ports.outputs.push_back(port(request.output_names[i], main.outputs[i]));
  return ports;
}

std::string print_ports(const ProjectPorts& ports, FunctionRef<std::string(int, bool)> place) {
  std::string text = "// The plan, for one set of sizes.\n\n";
  for (const bool is_output : {false, true}) {
    text += cat("const std::vector<Port> ", is_output ? "kOutputs" : "kInputs", " = {\n");
    for (const auto& [slot, description] : is_output ? ports.outputs : ports.inputs)
      text += cat("    {", c_string(description), ", ", place(slot, is_output), "},\n");
    text += "};\n";
  }
  return text;
}

std::string print_checks(std::span<const Expr> checks) {
  std::string text = "const std::vector<const char*> kChecks = {\n";
  for (const Expr check : checks) text += cat("    ", c_string(check.name()), ",\n");
  return text + "};\n";
}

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

ProjectFile table_file(std::string name, std::span<const int64_t> table) {
  return {std::move(name), {reinterpret_cast<const char*>(table.data()), table.size_bytes()}};
}

void add_data_files(std::vector<ProjectFile>& files, std::span<const int64_t> table,
                    const DeviceConstants& constants) {
  files.push_back(table_file("table.bin", table));
  std::string& weights = files.emplace_back(ProjectFile{"weights.bin"}).contents;
  weights.resize(constants.bytes());
  for (const Tensor& tensor : constants.tensors()) {
    std::copy_n(reinterpret_cast<const char*>(tensor.data()), tensor.bytes(),
                weights.data() + constants.offset_of(tensor));
  }
}

void write_project(std::span<const ProjectFile> files, const std::string& directory) {
  for (const auto& [name, contents] : files) {
    const std::filesystem::path path = cat(directory, '/', name);
    std::error_code error;
    std::filesystem::create_directories(path.parent_path(), error);
    if (error) {
      throw UserError(cat("cannot create the folder ", quote(directory), ": ", error.message()),
                      "give --emit-source a folder that you can write to");
    }
    write_file(path, contents);
  }
}

}  // namespace tw
