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

/// Gives what `map_file` gives, for a model. `map_file` copies the file into memory, while this
/// maps the cache's copy if there is one. Weights that a cached program holds in packed form are
/// then never paged in.
[[nodiscard]] MappedFile read_through_cache(const std::string& path);

/// The file from `read_through_cache` that these bytes lie in, or null.
[[nodiscard]] std::shared_ptr<const DigestedFile> digested_file_holding(std::string_view bytes);

}  // namespace tw
