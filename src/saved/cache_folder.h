#pragma once

#include <optional>
#include <string>
#include <vector>

#include "saved/blobs.h"

namespace tw {

/// The user's folder of blob files, each under a key, bounded in size.
///
/// Ensures: whatever is wrong with the folder or an entry only makes a miss. Entries appear whole,
///          by renaming, never change, and are checked when read, so processes need no lock.
class CacheFolder {
 public:
  /// Nothing if the cache is turned off, or if there is no folder that only this user can write to:
  /// entries hold code that this process will run. Throws UserError for a bad TILEWRIGHT_CACHE_MB.
  [[nodiscard]] static std::optional<CacheFolder> open();

  /// The same, but with no home to write to it is the `folder_of_copies`.
  [[nodiscard]] static std::optional<CacheFolder> open_for_copies();

  /// Empty for a miss.
  [[nodiscard]] std::vector<Blob> read(const std::string& key) const;

  /// Makes room by removing the entries that were used longest ago. Does nothing if it cannot.
  void write(const std::string& key, std::vector<Blob> blobs) const;

  [[nodiscard]] int64_t limit_bytes() const { return limit_bytes_; }

 private:
  CacheFolder(std::string path, int64_t limit_bytes)
      : path_(std::move(path)), limit_bytes_(limit_bytes) {}

  void trim(int64_t room) const;

  std::string path_;
  int64_t limit_bytes_;
};

}  // namespace tw
