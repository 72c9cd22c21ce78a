#include "io/write_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "base/error.h"
#include "io/descriptor.h"

namespace tw {
namespace {

[[noreturn]] void fail_writing(const std::string& path, int code) {
  throw UserError(cat("cannot write ", quote(path), ": ", std::strerror(code)),
                  code == ENOSPC || code == EFBIG || code == EDQUOT
                      ? "free some space, or choose another place"
                      : "name a file in a folder that exists and that you may write to");
}

bool write_all(const Descriptor& file, std::span<const std::string_view> pieces) {
  for (std::string_view bytes : pieces) {
    while (!bytes.empty()) {
      const ssize_t count = write(file.get(), bytes.data(), bytes.size());
      if (count < 0 && errno != EINTR) return false;
      if (count > 0) bytes.remove_prefix(count);
    }
  }
  return true;
}

/// Follows symbolic links, so that replacing the file keeps them.
std::string real_location(const std::string& path) {
  std::array<char, PATH_MAX> resolved{};
  return realpath(path.c_str(), resolved.data()) != nullptr ? resolved.data() : path;
}

/// With its final slash.
std::string folder_holding(const std::string& path) {
  const size_t slash = path.rfind('/');
  return slash == std::string::npos ? "./" : path.substr(0, slash + 1);
}

}  // namespace

void check_writable(const std::string& path) {
  if (path.empty()) fail_writing(path, ENOENT);
  struct stat status = {};
  if (stat(path.c_str(), &status) == 0) {
    if (S_ISDIR(status.st_mode)) fail_writing(path, EISDIR);
    if (access(path.c_str(), W_OK) != 0) fail_writing(path, errno);
    if (!S_ISREG(status.st_mode)) return;
  }
  if (access(folder_holding(real_location(path)).c_str(), W_OK) != 0) fail_writing(path, errno);
}

void write_file(const std::string& path, std::string_view bytes) {
  write_file(path, std::span(&bytes, 1));
}

void write_file(const std::string& path, std::span<const std::string_view> pieces) {
  check_writable(path);
  struct stat status = {};
  const bool exists = stat(path.c_str(), &status) == 0;
  if (exists && !S_ISREG(status.st_mode)) {
    const Descriptor stream(open(path.c_str(), O_WRONLY | O_CLOEXEC));
    if (stream.get() < 0 || !write_all(stream, pieces)) fail_writing(path, errno);
    return;
  }

  static std::atomic<int> drafts = 0;
  const std::string target = real_location(path);
  const std::string draft = cat(folder_holding(target), ".tilewright-", getpid(), '-', drafts++);
  const Descriptor file(open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
  if (file.get() < 0) fail_writing(path, errno);
  if (exists) fchmod(file.get(), status.st_mode & 0777);
  if (!write_all(file, pieces) || std::rename(draft.c_str(), target.c_str()) != 0) {
    const int code = errno;
    unlink(draft.c_str());
    fail_writing(path, code);
  }
}

}  // namespace tw
