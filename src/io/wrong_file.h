#pragma once

#include "io/mapped_file.h"

namespace tw {

/// Throws a UserError that explains the usual results of a failed download or checkout: an empty
/// file, a Git LFS pointer, a web page, or something still compressed.
void refuse_stand_ins(const MappedFile& file);

/// Whether the start of a file is free of the control characters that every binary format has.
[[nodiscard]] bool looks_like_text(std::string_view bytes);

}  // namespace tw
