#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "io/descriptor.h"
#include "io/mapped_file.h"

namespace tw {

/// Where a mapping moves when its file is about to be written.
enum class CopyPlace : uint8_t { Memory, Disk };

/// Maps a file so that the bytes never change, although nothing is copied unless the file is
/// written.
///
/// It takes a read lease; see fcntl(2). Linux then holds up whoever opens the file for writing or
/// truncates it, and signals a thread of ours. That moves the mapping to a SharedCopy, or to
/// memory, and lets the writer go on. A child of fork gets leases and a thread of its own.
///
/// Nothing if no lease is to be had: the file is another user's, is open for writing, or is on a
/// file system that other machines can write to.
[[nodiscard]] std::optional<MappedFile> map_under_lease(const Descriptor& file,
                                                        const std::string& path, CopyPlace place);

/// Linux holds up a writer for only so long, by default 45 s. A process that is stopped all that
/// time, or has no room for the copy, is left with bytes that have changed.
class LeaseCheck {
 public:
  LeaseCheck();

  /// Throws UserError if that has happened to any file since this object was made. Takes
  /// nanoseconds.
  void check() const;

 private:
  int64_t earlier_losses_;
};

}  // namespace tw
