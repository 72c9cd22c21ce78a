#pragma once

#include <memory>
#include <string>
#include <vector>

#include "import/request.h"
#include "io/mapped_file.h"

namespace tw::tf {

/// Reads a GraphDef, a MetaGraph or a SavedModel's `saved_model.pb`, told apart by their fields.
/// Variables and assets are looked for beside the file. Throws UserError if it is damaged.
[[nodiscard]] std::unique_ptr<ModelSource> open_binary(MappedFile file);

/// The same three in protobuf's text format.
[[nodiscard]] std::unique_ptr<ModelSource> open_text(const MappedFile& file);

/// Every operator that can be imported, in alphabetical order.
[[nodiscard]] std::vector<std::string> supported_operators();

}  // namespace tw::tf
