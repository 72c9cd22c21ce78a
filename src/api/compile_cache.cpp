#include "api/compile_cache.h"

#include <sys/stat.h>

#include <mutex>

#include "api/twm_source.h"
#include "runtime/compiled_model.h"
#include "saved/cache_folder.h"
#include "saved/encoder.h"
#include "saved/program_bytes.h"
#include "saved/release_name.h"
#include "targets/cpu/cpu_target.h"

namespace tw {
namespace {

/// A model file in memory, whose digest stands for any part of it.
struct DigestedFile {
  Blob content;
  std::string digest;
  bool is_cached = false;
};

/// The files that `read_through_cache` gave, while they are in use.
class DigestedFiles {
 public:
  void add(const std::shared_ptr<const DigestedFile>& file) {
    const std::scoped_lock lock(mutex_);
    std::erase_if(files_, [](const auto& known) { return known.expired(); });
    files_.push_back(file);
  }

  /// Null if the bytes lie in none.
  std::shared_ptr<const DigestedFile> holding(std::string_view bytes) {
    const std::scoped_lock lock(mutex_);
    for (const auto& known : files_) {
      std::shared_ptr<const DigestedFile> file = known.lock();
      if (file && std::less_equal()(file->content.bytes.begin(), bytes.begin()) &&
          std::less_equal()(bytes.end(), file->content.bytes.end())) {
        return file;
      }
    }
    return nullptr;
  }

 private:
  std::mutex mutex_;
  std::vector<std::weak_ptr<const DigestedFile>> files_;
};

DigestedFiles& digested_files() {
  static auto* const files = new DigestedFiles;  // Never freed: threads may outlive `main`.
  return *files;
}

/// What the compiler is given. An entry holds the weights that it made from that, and then the
/// program. Weights that the program shares with the graph are taken from the graph.
struct Compilation {
  Compilation(const Graph& graph, const CompileOptions& options) {
    const std::string text = encode_graph(graph, weights);
    Blobs hashed = weights;
    Encoder encode(hashed);
    encode(std::string(release_name()), cpu_target(options.target), code_options(options), text);
    for (size_t i = 0; i < weights.list.size(); ++i) {
      // Hashing these again would bring their pages into memory.
      const std::string_view bytes = weights.list[i].bytes;
      const std::shared_ptr<const DigestedFile> file = digested_files().holding(bytes);
      if (!file) continue;
      encode(i, file->digest, bytes.data() - file->content.bytes.data(), bytes.size());
      hashed.list[i] = {};
      if (!file->is_cached) uncached_file = file;
    }
    hashed.list.push_back(blob_of(std::move(encode.bytes)));
    key = hashed.digest();
  }

  Blobs weights;
  std::string key;
  std::shared_ptr<const DigestedFile> uncached_file;
};

}  // namespace

std::unique_ptr<Executable> compile_through_cache(const Graph& graph,
                                                  const CompileOptions& options) {
  const std::optional<CacheFolder> cache = CacheFolder::open();
  // Whoever asks for the compiler's IR wants the compiler to run.
  if (!cache || !options.dump_directory.empty()) return compile(graph, options);

  auto [blobs, key, uncached_file] = Compilation(graph, options);
  if (uncached_file) cache->write(uncached_file->digest, {uncached_file->content});
  if (const std::vector<Blob> stored = cache->read(key); !stored.empty()) {
    blobs.list.insert(blobs.list.end(), stored.begin(), stored.end());
    return load_program(decode_program(stored.back().bytes, blobs, options.threads));
  }
  std::unique_ptr<Executable> executable = compile(graph, options);
  const auto given = std::ssize(blobs.list);
  blobs.list.push_back(blob_of(encode_program(*program_of(*executable), blobs)));
  cache->write(key, {blobs.list.begin() + given, blobs.list.end()});
  return executable;
}

MappedFile read_through_cache(const std::string& path) {
  constexpr int64_t kSmallestCachedFile = int64_t{1} << 20;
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
  digested_files().add(file);
  return {path, file->content.bytes, file};
}

}  // namespace tw
