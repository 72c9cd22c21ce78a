#pragma once

#include <string>

#include "io/mapped_file.h"

namespace tw::tf {

/// Converts a GraphDef, MetaGraphDef or SavedModel in text format to what `read_meta_graph` reads.
[[nodiscard]] std::string text_to_wire_format(const MappedFile& file);

}  // namespace tw::tf
