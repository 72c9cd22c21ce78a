#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "io/mapped_file.h"

namespace tw {

[[nodiscard]] bool looks_like_zip(std::string_view bytes);

/// The members of a ZIP archive, stored or deflated, with or without the 64-bit extension. Each
/// one's path is its name in the archive. Throws UserError if the archive is cut short or damaged.
[[nodiscard]] std::vector<MappedFile> read_zip(const MappedFile& file);

/// Builds an archive of stored members. Equal members give equal bytes.
class ZipWriter {
 public:
  void add(std::string_view name, std::string_view bytes);
  [[nodiscard]] std::string finish();

 private:
  std::string members_;
  std::string directory_;
  uint64_t count_ = 0;
};

}  // namespace tw
