#include "backends/source/project.h"

#include <algorithm>
#include <array>
#include <cstdio>
#include <filesystem>

#include "base/error.h"
#include "io/write_file.h"

namespace tw {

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

void add_data_files(std::vector<ProjectFile>& files, std::span<const int64_t> table,
                    const DeviceConstants& constants) {
  files.push_back({"table.bin", {reinterpret_cast<const char*>(table.data()), table.size_bytes()}});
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
