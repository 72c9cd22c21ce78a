#include "saved/cached_models.h"

#include <sys/stat.h>

#include <mutex>

#include "saved/cache_folder.h"

namespace tw {
namespace {

/// The files that `read_through_cache` gave, while they are in use.
struct DigestedFiles {
  std::mutex mutex;
  std::vector<std::weak_ptr<const DigestedFile>> list;
};

DigestedFiles& digested_files() {
  static auto* const files = new DigestedFiles;  // Never freed: threads may outlive `main`.
  return *files;
}

}  // namespace

MappedFile read_through_cache(const std::string& path) {
  constexpr int64_t kSmallestCachedFile = int64_t{1} << 20;  // A guess.
  struct stat status = {};
  if (stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode) ||
      status.st_size < kSmallestCachedFile) {
    return map_file(path);
  }
  const std::optional<CacheFolder> cache = CacheFolder::open();
  // A copy must not crowd out the programs.
  if (!cache || status.st_size > cache->limit_bytes() / 4) return map_file(path);

  const auto file = std::make_shared<DigestedFile>();
  file->digest = digest_of_file(path);
  const std::vector<Blob> stored = cache->read(file->digest);
  file->is_cached = !stored.empty();
  if (file->is_cached) {
    file->content = stored.front();
  } else {
    // The file may have changed in between, so the digest is taken of these very bytes.
    const MappedFile read = map_file(path);
    file->content = {read.bytes, read.owner};
    file->digest = digest_of(read.bytes);
  }
  auto& [mutex, list] = digested_files();
  const std::scoped_lock lock(mutex);
  std::erase_if(list, [](const auto& known) { return known.expired(); });
  list.push_back(file);
  return {path, file->content.bytes, file};
}

std::shared_ptr<const DigestedFile> digested_file_holding(std::string_view bytes) {
  auto& [mutex, list] = digested_files();
  const std::scoped_lock lock(mutex);
  for (const auto& known : list) {
    std::shared_ptr<const DigestedFile> file = known.lock();
    if (file && std::less_equal()(file->content.bytes.begin(), bytes.begin()) &&
        std::less_equal()(bytes.end(), file->content.bytes.end()))
      return file;
  }
  return nullptr;
}

}  // namespace tw
