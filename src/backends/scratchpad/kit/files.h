#pragma once

#include <span>
#include <string_view>

namespace tw {

struct KitFile {
  std::string_view path;  ///< From this folder.
  std::string_view contents;
};

/// The files under this folder: descriptions of chips, and source that emitted projects are given.
[[nodiscard]] std::span<const KitFile> kit_files();

}  // namespace tw
