#pragma once

#include "io/mapped_file.h"
#include "saved/blobs.h"

namespace tw {

/// A model file in memory, whose digest stands for any part of it.
struct DigestedFile {
  Blob content;
  std::string digest;
  bool is_cached = false;
};

/// Gives what `map_file` gives, for a model. That copies a file into memory, and this maps the
/// cache's own copy, so weights that a cached program holds
/// in packed form take no memory a second time.
[[nodiscard]] MappedFile read_through_cache(const std::string& path);

/// The file from `read_through_cache` that these bytes lie in, or null.
[[nodiscard]] std::shared_ptr<const DigestedFile> digested_file_holding(std::string_view bytes);

}  // namespace tw
