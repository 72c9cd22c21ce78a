#pragma once

#include <functional>
#include <memory>
#include <string>

#include "import/request.h"
#include "io/mapped_file.h"

namespace tw {

/// Reads a model file or a SavedModel folder. The format is told by content, never by name.
/// Throws a UserError that says what the file is instead, where that can be told.
[[nodiscard]] std::unique_ptr<ModelSource> open_model(
    const std::string& path, const std::function<MappedFile(const std::string&)>& read = map_file);
[[nodiscard]] std::unique_ptr<ModelSource> open_model(MappedFile file);

}  // namespace tw
