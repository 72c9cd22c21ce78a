#pragma once

#include <memory>
#include <string>

#include "io/descriptor.h"

namespace tw {

/// The path of this user's folder of copies, which need not exist yet.
[[nodiscard]] std::string folder_of_copies();

/// Whether the file is on tmpfs, perhaps to keep it off the disk.
[[nodiscard]] bool is_in_memory(int descriptor);

/// Text that is fit for a file's name, and differs for another file or once this one is written.
[[nodiscard]] std::string identity_of_file(int descriptor);

/// A copy of a file that nothing writes to, so that it is safe to map.
///
/// It lies in `tilewright-UID` under TMPDIR, or else /var/tmp, so one user's processes find the
/// same copy and share its pages. Each holds a shared `flock` on it. A copy with no lock is removed
/// by the next process that makes or drops one, which also clears up after processes that were
/// killed.
class SharedCopy {
 public:
  /// Null if there is no room or no such folder, or if the file `is_in_memory`. The copy is torn if
  /// the file is written meanwhile, and is then not shared.
  [[nodiscard]] static std::unique_ptr<SharedCopy> of(int descriptor, int64_t bytes);

  explicit SharedCopy(Descriptor file) : file_(std::move(file)) {}
  SharedCopy(const SharedCopy&) = delete;
  SharedCopy& operator=(const SharedCopy&) = delete;
  /// A mapping holds the lock too, so unmap the copy first.
  ~SharedCopy();

  [[nodiscard]] int descriptor() const { return file_.get(); }

 private:
  Descriptor file_;
};

}  // namespace tw
