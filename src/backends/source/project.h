#pragma once

#include <span>
#include <string>
#include <vector>

#include "backends/source/device_data.h"
#include "base/function_ref.h"
#include "runtime/program_code.h"

namespace tw {

// What the standalone projects of all devices share.

struct ProjectFile {
  std::string name;
  std::string contents;
};

/// A tensor that a project reads from a file, or writes to one.
struct ProjectPort {
  int slot = 0;
  std::string description;
};
struct ProjectPorts {
  std::vector<ProjectPort> inputs;
  std::vector<ProjectPort> outputs;
};

/// A request as one segment, which a standalone project can run, or else what stands in the way.
struct WholeRequest {
  const Step* step = nullptr;
  Sizes sizes;
  std::string obstacle;

  /// Throws the UserError that names the obstacle.
  void require_no_obstacle() const;
};

[[nodiscard]] WholeRequest whole_request(const Program& program, const ExportRequest& request);

/// The model's inputs and outputs. Throws UserError if one is text.
[[nodiscard]] ProjectPorts project_ports(const Program& program, const ExportRequest& request);

/// The start of `plan.h`: `kInputs` and `kOutputs`. `place` gives the fields that follow a port's
/// description, from its slot and whether it is an output.
[[nodiscard]] std::string print_ports(const ProjectPorts& ports,
                                      FunctionRef<std::string(int, bool)> place);
/// `kChecks`: the node that each check belongs to.
[[nodiscard]] std::string print_checks(std::span<const Expr> checks);

/// A user's text as a C string. Octal escapes leave nothing that could end it, or a comment.
[[nodiscard]] std::string c_string(std::string_view text);

[[nodiscard]] ProjectFile table_file(std::string name, std::span<const int64_t> table);

/// Adds `table.bin` and `weights.bin`.
void add_data_files(std::vector<ProjectFile>& files, std::span<const int64_t> table,
                    const DeviceConstants& constants);

/// Creates the folders that are missing. Throws UserError.
void write_project(std::span<const ProjectFile> files, const std::string& directory);

}  // namespace tw
