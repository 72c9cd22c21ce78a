#pragma once

#include <span>
#include <string>
#include <vector>

#include "backends/source/device_constants.h"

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

/// A user's text as a C string. Octal escapes leave nothing that could end it, or a comment.
[[nodiscard]] std::string c_string(std::string_view text);

/// Adds `table.bin` and `weights.bin`.
void add_data_files(std::vector<ProjectFile>& files, std::span<const int64_t> table,
                    const DeviceConstants& constants);

/// Creates the folders that are missing. Throws UserError.
void write_project(std::span<const ProjectFile> files, const std::string& directory);

}  // namespace tw
