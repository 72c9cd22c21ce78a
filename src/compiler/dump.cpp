#include "compiler/dump.h"

#include <filesystem>

#include "base/error.h"
#include "io/write_file.h"

namespace tw {

Dump::Dump(std::string directory) : directory_(std::move(directory)) {
  std::error_code error;
  if (enabled()) std::filesystem::create_directories(directory_, error);
  if (error) {
    throw UserError(cat("cannot create the folder ", quote(directory_), ": ", error.message()),
                    "give --dump-ir a folder that you can write to");
  }
}

void Dump::stage(std::string_view name, std::string_view text) {
  file(cat(stages_ < 10 ? "0" : "", stages_, '-', name), text);
  ++stages_;
}

void Dump::file(std::string_view name, std::string_view text) const {
  if (enabled()) write_file(cat(directory_, '/', name, ".txt"), text);
}

}  // namespace tw
