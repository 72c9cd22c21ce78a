#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

namespace tw {

/// A file's bytes as they were when it was opened, whatever is done to it later. Copies share them.
struct MappedFile {
  std::string path;
  std::string_view bytes;
  std::shared_ptr<const void> owner;  ///< Keeps `bytes` alive; pass it to Tensor::borrow.

  /// False for what `file_in_memory` gives, which has no folder to find other files in.
  [[nodiscard]] bool has_folder() const;
};

/// A copy of `bytes`, as a file that is not on any disk.
[[nodiscard]] MappedFile file_in_memory(std::string_view bytes);

/// Reads a file into memory, or maps a very large one. Throws UserError if it cannot be read.
[[nodiscard]] MappedFile map_file(const std::string& path);

/// The same for a regular file whose pages processes should share: all but a small one is mapped.
/// That is the file itself under a lease, or else a SharedCopy.
[[nodiscard]] MappedFile share_file(const std::string& path);

/// What `share_file` gives, or nothing if that would take a SharedCopy.
[[nodiscard]] std::optional<MappedFile> share_file_in_place(const std::string& path);

}  // namespace tw
