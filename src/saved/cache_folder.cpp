#include "saved/cache_folder.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <ctime>

#include "base/error.h"
#include "base/process.h"
#include "io/setting.h"
#include "io/shared_copy.h"

namespace tw {
namespace {

constexpr int64_t kDefaultCacheMegabytes = 2048;
constexpr std::string_view kEntryEnding = ".entry";

int64_t cache_limit_bytes() {
  constexpr const char* kVariable = "TILEWRIGHT_CACHE_MB";
  const std::string given = environment_or(kVariable, cat(kDefaultCacheMegabytes));
  const Setting megabytes{.kind = Setting::Kind::Word, .key = kVariable, .text = given};
  return megabytes.as_integer(0, int64_t{1} << 30) << 20;
}

bool is_only_ours(const struct stat& folder) {
  return S_ISDIR(folder.st_mode) && folder.st_uid == geteuid() &&
         (folder.st_mode & (S_IWGRP | S_IWOTH)) == 0;
}

}  // namespace

std::optional<CacheFolder> CacheFolder::open() {
  const int64_t limit = cache_limit_bytes();
  if (limit == 0) return std::nullopt;
  std::string folder = environment_or("XDG_CACHE_HOME", "");
  if (!folder.starts_with('/')) {
    const std::string home = environment_or("HOME", "");
    if (!home.starts_with('/')) return std::nullopt;
    folder = home + "/.cache";
  }
  folder += "/tilewright/programs/";
  for (size_t slash = 0; (slash = folder.find('/', slash + 1)) != std::string::npos;)
    mkdir(folder.substr(0, slash).c_str(), 0700);
  struct stat status = {};
  if (stat(folder.c_str(), &status) != 0 || !is_only_ours(status)) return std::nullopt;
  return CacheFolder(std::move(folder), limit);
}

std::optional<CacheFolder> CacheFolder::open_for_copies() {
  std::optional<CacheFolder> usual = open();
  const int64_t limit = cache_limit_bytes();
  if (limit == 0 || (usual && access(usual->path_.c_str(), W_OK) == 0)) return usual;
  const std::string folder = folder_of_copies();
  mkdir(folder.c_str(), 0700);
  // Anyone could have put a link there, and could turn it elsewhere after the check.
  struct stat status = {};
  if (lstat(folder.c_str(), &status) != 0 || !is_only_ours(status)) return std::nullopt;
  return CacheFolder(folder + '/', limit);
}

std::vector<Blob> CacheFolder::read(const std::string& key) const {
  const std::string path = cat(path_, key, kEntryEnding);
  std::vector<Blob> blobs;
  try {
    blobs = read_blob_file(share_file(path));
  } catch (const UserError&) {
    return {};
  }
  // The checksum does not cover a file's name, so the key is its last blob too.
  if (blobs.empty() || blobs.back().bytes != key) return {};
  blobs.pop_back();
  utimensat(AT_FDCWD, path.c_str(), nullptr, 0);
  return blobs;
}

void CacheFolder::write(const std::string& key, std::vector<Blob> blobs) const {
  constexpr int64_t kMostFramingOfBlob = 128;
  blobs.push_back(blob_of(key));
  int64_t size = 0;
  for (const Blob& blob : blobs) size += std::ssize(blob.bytes) + kMostFramingOfBlob;
  // Passing the limit on a file's size would end the process with a signal.
  rlimit largest_file = {};
  getrlimit(RLIMIT_FSIZE, &largest_file);
  if (size > limit_bytes_ || static_cast<rlim_t>(size) > largest_file.rlim_cur) return;
  trim(limit_bytes_ - size);
  try {
    write_blob_file(cat(path_, key, kEntryEnding), blobs);
  } catch (const UserError&) {
    return;  // The disk is full or read-only.
  }
}

/// Leaves at most `room` bytes of entries, and removes what killed writers left behind. A process
/// that has an entry mapped keeps it.
void CacheFolder::trim(int64_t room) const {
  constexpr int kMostEntries = 1000;
  constexpr time_t kLongestWriteSeconds = 600;
  std::multimap<std::pair<time_t, int64_t>, std::pair<std::string, int64_t>, std::greater<>> files;
  const std::unique_ptr<DIR, int (*)(DIR*)> directory(opendir(path_.c_str()), closedir);
  while (const dirent* const item = directory ? readdir(directory.get()) : nullptr) {
    const std::string path = path_ + item->d_name;
    struct stat status = {};
    if (lstat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) continue;
    if (path.ends_with(kEntryEnding)) {
      files.insert({{status.st_mtim.tv_sec, status.st_mtim.tv_nsec}, {path, status.st_size}});
    } else if (std::string_view(item->d_name).starts_with(".tilewright-") &&
               std::time(nullptr) - status.st_mtime > kLongestWriteSeconds) {
      unlink(path.c_str());
    }
  }
  int count = 0;
  for (const auto& [last_use, file] : files) {
    room -= file.second;
    if (room < 0 || ++count >= kMostEntries) unlink(file.first.c_str());
  }
}

}  // namespace tw
