#pragma once

#include <memory>
#include <string>
#include <string_view>

namespace tw {

/// A file's bytes, read-only. Copies share them.
struct MappedFile {
  std::string path;
  std::string_view bytes;
  std::shared_ptr<const void> owner;  ///< Keeps `bytes` alive; pass it to Tensor::borrow.
};

/// Throws UserError if `path` cannot be read.
[[nodiscard]] MappedFile map_file(const std::string& path);

}  // namespace tw
