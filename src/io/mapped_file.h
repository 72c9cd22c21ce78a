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

  /// False for what `file_in_memory` gives, which has no folder to find other files in.
  [[nodiscard]] bool has_folder() const;
};

/// A copy of `bytes`, as a file that is not on any disk.
[[nodiscard]] MappedFile file_in_memory(std::string_view bytes);

/// Throws UserError if `path` cannot be read.
[[nodiscard]] MappedFile map_file(const std::string& path);

/// The same for a regular file whose pages processes should share.
[[nodiscard]] MappedFile share_file(const std::string& path);

}  // namespace tw
