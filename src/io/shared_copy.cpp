#include "io/shared_copy.h"

#include <dirent.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include <array>
#include <cerrno>
#include <chrono>
#include <thread>

#include "base/process.h"
#include "base/text.h"

namespace tw {
namespace {

/// Negative unless only this user can reach it: copies hold code that this process will run.
Descriptor open_folder_of_copies() {
  const std::string path = folder_of_copies();
  mkdir(path.c_str(), 0700);
  Descriptor folder(open(path.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
  struct stat status = {};
  const bool is_ours = fstat(folder.get(), &status) == 0 && status.st_uid == geteuid() &&
                       (status.st_mode & (S_IRWXG | S_IRWXO)) == 0;
  return is_ours ? std::move(folder) : Descriptor(-1);
}

constexpr std::string_view kCopyEnding = ".copy";

/// Negative if there is none, or if it cannot be locked at once.
Descriptor open_locked(const Descriptor& folder, const char* name, int lock) {
  Descriptor file(openat(folder.get(), name, O_RDONLY | O_CLOEXEC));
  return flock(file.get(), lock | LOCK_NB) == 0 ? std::move(file) : Descriptor(-1);
}

void remove_unused_copies(const Descriptor& folder) {
  const std::unique_ptr<DIR, int (*)(DIR*)> listing(opendir(folder.path().c_str()), closedir);
  while (const dirent* const item = listing ? readdir(listing.get()) : nullptr) {
    if (!std::string_view(item->d_name).ends_with(kCopyEnding)) continue;
    const Descriptor unused = open_locked(folder, item->d_name, LOCK_EX);
    if (unused.get() >= 0) unlinkat(folder.get(), item->d_name, 0);
  }
}

bool copy_content(int from, int64_t bytes, const Descriptor& to) {
  // Passing the limit on a file's size would end the process with a signal.
  rlimit largest_file = {};
  getrlimit(RLIMIT_FSIZE, &largest_file);
  if (static_cast<rlim_t>(bytes) > largest_file.rlim_cur) return false;
  for (off_t done = 0; done < bytes;) {
    const ssize_t count = sendfile(to.get(), from, &done, bytes - done);
    if (count == 0 || (count < 0 && errno != EINTR)) return false;
  }
  return true;
}

std::chrono::nanoseconds since_epoch(timespec time) {
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

}  // namespace

std::string folder_of_copies() {
  // Unlike /tmp, this is seldom held in memory.
  return cat(environment_or("TMPDIR", "/var/tmp"), "/tilewright-", geteuid());
}

bool is_in_memory(int descriptor) {
  struct statfs system = {};
  return fstatfs(descriptor, &system) == 0 &&
         (system.f_type == TMPFS_MAGIC || system.f_type == RAMFS_MAGIC);
}

std::string identity_of_file(int descriptor) {
  struct stat status = {};
  fstat(descriptor, &status);
  // Files are dated by a clock that ticks every 10 ms at worst. Once it has, a write must show.
  constexpr std::chrono::milliseconds kTwoTicks(20);
  const auto age =
      std::chrono::system_clock::now().time_since_epoch() - since_epoch(status.st_ctim);
  if (std::chrono::abs(age) < kTwoTicks) std::this_thread::sleep_for(kTwoTicks - age);
  // Images of file systems can have fixed dates. A .twm file starts with its checksum.
  std::array<char, 4096> start{};
  const ssize_t count = std::max<ssize_t>(pread(descriptor, start.data(), start.size(), 0), 0);
  return cat(status.st_dev, '-', status.st_ino, '-', status.st_size, '-',
             since_epoch(status.st_mtim).count(), '-', since_epoch(status.st_ctim).count(), '-',
             std::hash<std::string_view>()({start.data(), static_cast<size_t>(count)}));
}

std::unique_ptr<SharedCopy> SharedCopy::of(int descriptor, int64_t bytes) {
  if (is_in_memory(descriptor)) return nullptr;
  const Descriptor folder = open_folder_of_copies();
  if (folder.get() < 0) return nullptr;
  // This comes first, since a copy from before a power failure may be incomplete.
  remove_unused_copies(folder);
  const std::string identity = identity_of_file(descriptor);
  const std::string name = cat(identity, kCopyEnding);
  Descriptor known = open_locked(folder, name.c_str(), LOCK_SH);
  if (known.get() >= 0) return std::make_unique<SharedCopy>(std::move(known));

  Descriptor draft(openat(folder.get(), ".", O_TMPFILE | O_RDWR | O_CLOEXEC, 0400));
  if (flock(draft.get(), LOCK_SH) != 0 || !copy_content(descriptor, bytes, draft)) return nullptr;
  if (identity_of_file(descriptor) == identity) {
    // If another process was quicker this fails, and its copy is the one that is opened.
    linkat(AT_FDCWD, draft.path().c_str(), folder.get(), name.c_str(), AT_SYMLINK_FOLLOW);
    known = open_locked(folder, name.c_str(), LOCK_SH);
  }
  return std::make_unique<SharedCopy>(std::move(known.get() >= 0 ? known : draft));
}

SharedCopy::~SharedCopy() {
  file_ = Descriptor(-1);
  const Descriptor folder = open_folder_of_copies();
  if (folder.get() >= 0) remove_unused_copies(folder);
}

}  // namespace tw
